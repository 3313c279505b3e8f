"""The ways to get a `Dataset`: prepare it into a folder, open it through the cache, or look at the originals."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from keras_resnet.data import summary
from keras_resnet.data.dataset import Dataset
from keras_resnet.data.sources import reading
from keras_resnet.data.sources.catalog import SPLITS, new_catalog
from keras_resnet.data.sources.options import SourceOptions
from keras_resnet.data.store import assembling, version1
from keras_resnet.data.store.assembling import Listed
from keras_resnet.data.store.cache import Home
from keras_resnet.data.store.prepared import DESCRIPTION, is_prepared, read_dataset, write_dataset
from keras_resnet.data.store.shelf import Shelf
from keras_resnet.data.store.splitting import HoldOut, Sides
from keras_resnet.data.summary import Summary
from keras_resnet.support import files
from keras_resnet.support.console import say
from keras_resnet.support.errors import UserError, check_range

Source = Any  # a path, a `Dataset`, `(images, labels)` or a DataFrame
DEFAULT_SIDE = 320


def prepare(
    source: Source,
    out: files.PathLike,
    side: int = DEFAULT_SIDE,
    validation_fraction: float = 0.1,
    seed: int = 0,
    **options: Any,
) -> Dataset:
    """Checks every image of `source` and writes sharded TFRecords to the new folder `out`.

    Args:
        side: larger training images are reduced to this shorter side, and evaluation images to twice that.
        validation_fraction: the share of the images to hold out, where the source has no validation split.
        seed: chooses that share.
        options: those of `SourceOptions`, such as `label_column` and `exclude`.
    """
    folder, hold_out = Path(out).expanduser(), HoldOut(validation_fraction, seed)
    check_range("side", side, 8, 8192, whole=True)
    with (
        files.staged_folder(folder, last=DESCRIPTION) as draft,
        examine(source, SourceOptions.of(options), scratch=draft.parent) as examined,
    ):
        if not isinstance(examined, _Raw):
            raise UserError(f"{examined.title} is prepared already; use it as it is, or prepare its source again")
        write_dataset(examined.assemble(Shelf(draft.parent, keep_originals=False), side, hold_out), draft, True)
    return read_dataset(folder)


def open_dataset(
    source: Source, side: int = DEFAULT_SIDE, validation_fraction: float = 0.1, seed: int = 0, **options: Any
) -> Dataset:
    """Opens a prepared dataset, or anything that `prepare` reads, whose arguments these are. It says what it read.

    Images are prepared into a cache, each once. Existing TFRecords are checked and indexed, and then read in place.
    """
    check_range("side", side, 8, 8192, whole=True)
    with examine(source, SourceOptions.of(options)) as examined:
        if isinstance(examined, _Prepared):
            return examined.dataset
        dataset = examined.prepared(side, side, HoldOut(validation_fraction, seed))
    for line in dataset.describe():
        say(line)
    return dataset


@contextmanager
def examine(
    source: Source, options: SourceOptions, scratch: Path | None = None, training_records: bool = True
) -> Iterator["Examined"]:
    """A source, of which only what is asked for is read. What `originals` and `surveyed` give holds only inside."""
    located = source if isinstance(source, Dataset) else reading.locate(source)
    if isinstance(located, Dataset) or is_prepared(located):
        if options.names_a_column or options.exclude:
            raise UserError("columns and exclusions are settled when a dataset is prepared; this one is already")
        yield _Prepared(located if isinstance(located, Dataset) else read_dataset(located))
        return
    with ExitStack() as stack:
        yield _Raw(located, options, scratch, training_records, stack)


class _Prepared:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.title = dataset, dataset.title

    def summary(self) -> Summary:
        return summary.of_dataset(self.dataset)

    def prepared(self, side: int, least: int, hold_out: HoldOut) -> Dataset:
        """Its split stays, unless an earlier model was trained on images that we held out."""
        dataset, seen = self.dataset.with_side(side, least), (hold_out.sides or Sides()).training
        if dataset.held_out and seen.holds(dataset.splits["validation"].identities).any():
            return assembling.divided_again(dataset, hold_out)
        return dataset

    def prepared_by_version1(self, side: int, fraction: float) -> Dataset:
        return self.dataset

    def originals(self) -> Dataset:
        return self.dataset

    def surveyed(self, only: Collection[str] = SPLITS) -> Dataset:
        return self.dataset


class _Raw:
    def __init__(
        self, source: Any, options: SourceOptions, scratch: Path | None, training_records: bool, stack: ExitStack
    ) -> None:
        self.source, self.options, self.title = source, options, reading.title_of(source)
        self._scratch, self._training_records, self._stack = scratch, training_records, stack

    @cached_property
    def _listed(self) -> Listed:
        scratch = self._scratch or files.cache_folder()
        scratch.mkdir(parents=True, exist_ok=True)
        catalog = self._stack.enter_context(new_catalog(self.title, self.options, scratch))
        return Listed.of(catalog, reading.read_source(catalog, self.source, not self._training_records))

    @cached_property
    def _fingerprint(self) -> int | None:
        return reading.fingerprint(self.source, self.options)

    @property
    def _lasting_fingerprint(self) -> int | None:
        return None if self._listed.catalog.reaches_outside else self._fingerprint

    @cached_property
    def _home(self) -> Home:
        """Images in memory are known by their first."""
        return Home.of(self.source if reading.is_stored(self.source) else int(self._listed.rows["stamp"][0]))

    def summary(self) -> Summary:
        if known := self._home.note(self.options, self._fingerprint):
            return Summary(**known)
        assembling.refuse_unlearnable(self._listed)
        found = summary.of_listed(self._listed)
        self._home.write_note(self.options, self._lasting_fingerprint, asdict(found))
        return found

    def assemble(self, shelf: Shelf, side: int, hold_out: HoldOut) -> Dataset:
        """Images keep the side that they had the last time, unless `hold_out` settles that."""
        assembling.refuse_unlearnable(self._listed)
        rule = replace(hold_out, sides=hold_out.sides or self._home.sides(self.options, hold_out))
        dataset = assembling.assemble(self._listed, shelf, side, rule)
        if dataset.held_out and hold_out.sides is None:
            self._home.write_sides(self.options, hold_out, dataset)
        return dataset

    def prepared(self, side: int, least: int, hold_out: HoldOut) -> Dataset:
        home, sides = self._home, vars(hold_out.sides or Sides()).values()
        settled = hold_out.sides and hashlib.sha256(b"/".join(images.keys.tobytes() for images in sides)).digest()
        key = self.options, side, float(hold_out.fraction), hold_out.seed, settled
        with home.locked():
            if (dataset := home.dataset(key, self._fingerprint)) is None:
                shelf = Shelf(home.folder, keep_originals=True)
                dataset = self.assemble(shelf, 0 if self._listed.catalog.stays_in_place else side, hold_out)
                shelf.save(self._listed.rows["stamp"])
                dataset = replace(dataset, location=home.write_dataset(key, self._lasting_fingerprint, dataset))
        again = partial(_reopened, self.source, self.options, replace(hold_out, sides=Sides.of(dataset.splits)))
        return replace(dataset, title=self.title, reopen=again)

    def prepared_by_version1(self, side: int, fraction: float) -> Dataset:
        side_then = 0 if self._listed.catalog.stays_in_place else side
        return version1.as_divided_then(self.prepared(side, side, HoldOut(0)), self.originals(), side_then, fraction)

    def originals(self) -> Dataset:
        """The images where they lie, none of them opened. Nothing is held out."""
        return assembling.unchecked(self._listed)

    def surveyed(self, only: Collection[str] = SPLITS) -> Dataset:
        """The same of these splits, with identities, groups and levels. What the cache knows is not found again."""
        with self._home.locked():
            shelf = Shelf(self._home.folder, keep_originals=True)
            dataset = assembling.assemble(self._listed, shelf, None, HoldOut(0), only)
            shelf.save(None)
        return dataset


Examined = _Prepared | _Raw


def _reopened(source: Any, options: SourceOptions, hold_out: HoldOut, side: int) -> Dataset:
    with examine(source, options) as examined:
        return examined.prepared(side, side, hold_out)
