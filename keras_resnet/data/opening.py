"""The ways to get a `Dataset`: prepare it into a folder, open it through the cache, or peek at the originals."""

import hashlib
import os
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import filelock
import numpy as np

from keras_resnet import __version__
from keras_resnet.data.dataset import INDEX_ROW, Dataset, Split, is_prepared, read_dataset
from keras_resnet.data.sources import listing, reading as sources
from keras_resnet.data.sources.catalog import Catalog, image_key, new_catalog
from keras_resnet.data.store.preparing import write_dataset
from keras_resnet.support import files
from keras_resnet.support.errors import UserError, check_range

Source = files.PathLike | Dataset
DEFAULT_SIDE = 320
_STALE_SECONDS = 7 * 24 * 3600  # a run may still be reading the copy of a source that has since changed


def prepare(
    source: files.PathLike,
    out: files.PathLike,
    side: int = DEFAULT_SIDE,
    validation_fraction: float = 0.1,
    seed: int = 0,
) -> Dataset:
    """Checks every image of `source` and writes sharded TFRecords to the new folder `out`.

    Args:
        side: larger training images are reduced to this shorter side, and evaluation images to twice that.
        validation_fraction: the share of each class to hold out, where the source has no validation split.
        seed: chooses that share.
    """
    folder = Path(out).expanduser()
    files.require_empty(folder)
    location = sources.locate(source)
    if is_prepared(location):
        raise UserError(f"{location} is prepared already; use it as it is, or prepare its source again")
    _write(location, folder, side, validation_fraction, seed, records_in_place=False)
    return read_dataset(folder)


def open_dataset(source: Source, side: int = DEFAULT_SIDE, validation_fraction: float = 0.1, seed: int = 0) -> Dataset:
    """Opens a prepared dataset, or anything that `prepare` reads, whose arguments these are.

    Images are prepared into a cache, again whenever a file of the source changes. Existing TFRecords are
    checked and indexed once, and then read in place.
    """
    if isinstance(source, Dataset):
        return source
    location = sources.locate(source)
    if is_prepared(location):
        return read_dataset(location)
    settings = repr((os.fsencode(location), side, float(validation_fraction), seed, __version__))
    home = files.cache_folder() / "datasets" / hashlib.sha256(settings.encode()).hexdigest()[:16]
    folder = home / listing.fingerprint(location)
    home.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(home / ".lock"):
        if not folder.exists():
            _write(location, folder, side, validation_fraction, seed, records_in_place=True)
        os.utime(folder)
        for other in home.glob("[!.]*"):
            if time.time() - other.stat().st_mtime > _STALE_SECONDS:
                shutil.rmtree(other)
    return replace(
        read_dataset(folder), reopen=partial(open_dataset, location, validation_fraction=validation_fraction, seed=seed)
    )


def _write(location: Path, out: Path, side: int, validation_fraction: float, seed: int, records_in_place: bool) -> None:
    check_range("side", side, 8, 8192, whole=True)
    check_range("validation_fraction", validation_fraction, 0, 0.9)
    check_range("seed", seed, 0, 2**31 - 1, whole=True)
    with files.staged(out) as draft, new_catalog(location, draft.parent) as catalog:
        sources.read_source(catalog)
        in_place = records_in_place and catalog.from_records and location.is_dir()
        write_dataset(catalog, draft, None if in_place else side, validation_fraction, seed)


@contextmanager
def peek(source: Source, held_out: Collection[str] = (), need_training: bool = False) -> Iterator[Dataset]:
    """The source's images where they lie, unchecked and unreduced. Nothing is prepared.

    If the source has no validation split and is the one that a run held `held_out` back from, those images
    become its validation split.
    """
    location = source if isinstance(source, Dataset) else sources.locate(source)
    if isinstance(location, Dataset) or is_prepared(location):
        yield open_dataset(location)
        return
    with new_catalog(location, None) as catalog:
        sources.read_source(catalog, skip_training_records=not need_training)
        if held_out and "validation" not in catalog.counts():
            _restore_held_out(catalog, frozenset(held_out))
        class_ids = catalog.declared_classes or catalog.class_ids()
        splits = {split: _listed_split(catalog, split, class_ids) for split in catalog.counts()}
        yield Dataset(location, class_ids, splits, remarks=catalog.remarks.as_json())


def _restore_held_out(catalog: Catalog, held_out: frozenset[str]) -> None:
    catalog.db.create_function("held_out", 3, lambda *image: image_key(*image) in held_out)
    where = "WHERE split = 'train' AND held_out(name, class, size)"
    (found,) = catalog.db.execute(f"SELECT COUNT(*) FROM images {where}").fetchone()
    if found > len(held_out) / 2:
        catalog.db.execute(f"UPDATE images SET split = 'validation' {where}")


def _listed_split(catalog: Catalog, split: str, class_ids: tuple[str, ...]) -> Split:
    labels = {class_id: i for i, class_id in enumerate(class_ids)}
    shards: dict[bytes, int] = {}
    names = []

    def row(name: str, class_id: str, path: bytes, offset: int, size: int) -> tuple[int, ...]:
        names.append(name)
        return shards.setdefault(path, len(shards)), offset, size, labels[class_id], 0, 0, False

    rows = catalog.db.execute("SELECT name, class, path, offset, size FROM images WHERE split = ? ORDER BY 1", (split,))
    index = np.fromiter((row(*values) for values in rows), INDEX_ROW)
    return Split(index, list(shards), lambda: names)
