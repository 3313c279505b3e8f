"""Turns a catalog into a `Dataset`: checks every image, joins groups, and holds out a validation split."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from keras_resnet.data.blobs import place_of, short_hash
from keras_resnet.data.dataset import Dataset
from keras_resnet.data.remarks import Remarks
from keras_resnet.data.sources.catalog import SPLITS, Catalog
from keras_resnet.data.sources.labels import Labelling
from keras_resnet.data.split import INDEX_ROW, Names, Split
from keras_resnet.data.store import drawings, grouping, splitting
from keras_resnet.data.store.near_copies import SKETCH_BYTES
from keras_resnet.data.store.shelf import Shelf
from keras_resnet.data.store.splitting import HoldOut
from keras_resnet.images.levels import levels_for
from keras_resnet.support.errors import UserError, some

MAX_UNREADABLE = 0.2
_TRAIN, _VALIDATION = 0, 1  # positions in `SPLITS`
_ROW = np.dtype([("split", "u1"), ("label", "<u4"), ("group", "<u8"), ("size", "<u8"), ("stamp", "<u8")])


@dataclass(frozen=True)
class Listed:
    """A source's labelled images, before any is opened. `rows` has a `_ROW` for each, in the catalog's order."""

    catalog: Catalog
    rows: np.ndarray
    class_ids: tuple[str, ...]
    tag_sets: list[tuple[int, ...]] | None

    @classmethod
    def of(cls, catalog: Catalog, labelling: Labelling) -> "Listed":
        class_ids = catalog.declared_classes or tuple(sorted({tag for tags in labelling.tags.values() for tag in tags}))
        number = {class_id: i for i, class_id in enumerate(class_ids)}
        sets = {label: tuple(sorted(number[tag] for tag in tags)) for label, tags in labelling.tags.items()}
        tag_sets = sorted(set(sets.values())) if labelling.multi_label else None
        place = {tags: i for i, tags in enumerate(tag_sets or ())}
        labels = {label: place[tags] if tag_sets else tags[0] for label, tags in sets.items()}
        rows = (
            (SPLITS.index(split), labels[label], short_hash(group.encode()) if group else 0, size, stamp)
            for split, label, group, size, stamp in catalog.columns()
        )
        return cls(catalog, np.fromiter(rows, _ROW), class_ids, tag_sets)

    @property
    def sizes(self) -> dict[str, int]:
        return {name: count for name, count in zip(SPLITS, np.bincount(self.rows["split"]).tolist()) if count}  # noqa: B905

    def images(self, numbers: np.ndarray) -> Split:
        """With their labels, each in a group of its own, and as yet no place."""
        index = np.zeros(len(numbers), INDEX_ROW)
        index["label"], index["source_size"] = self.rows["label"][numbers], self.rows["size"][numbers]
        index["group"] = numbers
        names = np.empty(len(self.rows), Names)
        for i, name in enumerate(self.catalog.names()):
            names[i] = name
        return Split(index, [], names[numbers], len(self.class_ids), self.tag_sets)

    def place_originals(self, images: Split, numbers: np.ndarray, rows: np.ndarray) -> Split:
        """Points these `rows` of `images` at the source's own bytes."""
        shards = {path: i for i, path in enumerate(images.shards)}
        places = images.index[["shard", "offset", "size"]]
        for row in rows:
            blob = self.catalog.blob(numbers[row])
            places[row] = shards.setdefault(blob.path, len(shards)), blob.offset, blob.size
        return replace(images, shards=list(shards))

    def dataset(self, splits: dict[str, Split], remarks: Remarks, **facts: object) -> Dataset:
        catalog = self.catalog
        known = {"reading": tuple(catalog.reading), "remarks": remarks.listed(), **facts}
        return Dataset(place_of(os.fsencode(catalog.title)), catalog.title, self.class_ids, splits, **known)  # type: ignore[arg-type]


def unchecked(listed: Listed) -> Dataset:
    """The images where they lie. None is opened, so they have no identity and no size."""
    numbers = np.arange(len(listed.rows))
    images = listed.place_originals(listed.images(numbers), numbers, numbers)
    splits = {name: images.subset(listed.rows["split"] == SPLITS.index(name)) for name in listed.sizes}
    return listed.dataset(splits, listed.catalog.remarks)


def assemble(
    listed: Listed, shelf: Shelf, side: int | None, hold_out: HoldOut, only: Collection[str] = SPLITS
) -> Dataset:
    """With `side` 0 the images stay where they lie. With None they do too, and their sizes may be those of copies."""
    numbers = np.flatnonzero(np.isin(listed.rows["split"], [SPLITS.index(name) for name in only]))
    remarks = listed.catalog.remarks.copy()

    def check(wanted: np.ndarray, fine: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
        stamps, sizes = listed.rows["stamp"][wanted], listed.rows["size"][wanted]
        return shelf.check(stamps, sizes, lambda i: listed.catalog.blob(wanted[i]), side, fine & bool(side))

    images, split = listed.images(numbers), listed.rows["split"][numbers]
    entry, problems = check(numbers, split != _TRAIN)
    for row, problem in problems.items():
        remarks.add("unreadable", f"{images.name_array[row]}: {problem}")
    _refuse_losses(listed, images, split, entry >= 0, remarks)
    if problems:
        images, split, numbers, entry = images.subset(entry >= 0), *(a[entry >= 0] for a in (split, numbers, entry))
    images.index["identity"] = shelf.entries["identity"][entry]
    images.index["group"] = _groups(images, listed.rows["group"][numbers], entry, shelf)

    pool, held = np.flatnonzero(split == _TRAIN), np.zeros(0, np.int64)
    if hold_out.fraction and len(pool) and "validation" not in listed.sizes:
        held = pool[splitting.choose(images.subset(pool), hold_out)]
        split[held] = _VALIDATION
    if len(held) and side:  # they were copied for training, with less detail
        finer = check(numbers[held], np.ones(len(held), bool))[0]
        entry[held] = np.where(finer >= 0, finer, entry[held])
    images = _placed(listed, images, numbers, entry, shelf, bool(side))
    _note_copies(images, split, remarks)

    order = np.lexsort((images.index["label"], splitting.ranks(images.identities, hold_out.seed + 1)))
    splits = {SPLITS[i]: images.subset(order[split[order] == i]) for i in np.unique(split)}
    extremes = shelf.entries["extremes"][entry[split == split.min()]]
    deep = extremes[~np.isnan(extremes[:, 0])]
    return listed.dataset(
        splits,
        remarks,
        side=side if side and shelf.entries["reduced"][entry].any() else None,
        levels=levels_for(float(deep[:, 0].min()), float(deep[:, 1].max())) if len(deep) else None,
        held_out=bool(len(held)),
        digest=digest_of(listed.class_ids, splits),
    )


def digest_of(class_ids: tuple[str, ...], splits: dict[str, Split]) -> str:
    content = hashlib.sha256(json.dumps([class_ids, next(iter(splits.values())).tag_sets]).encode())
    for name, split in splits.items():
        content.update(name.encode() + split.identities.tobytes() + split.index["label"].tobytes())
    return content.hexdigest()


def refuse_unreadable(bad: int, good: int, examples: list[str], source: object) -> None:
    if bad > max(1, MAX_UNREADABLE * (good + bad)) or (bad and not good):
        raise UserError(f"{bad:,} of the {good + bad:,} images in {source} are unreadable: {some(examples, 3)}")


def _refuse_losses(listed: Listed, images: Split, split: np.ndarray, readable: np.ndarray, remarks: Remarks) -> None:
    bad = remarks.counts["unreadable"]
    refuse_unreadable(bad, int(readable.sum()), sorted(remarks.examples["unreadable"]), listed.catalog.title)
    if readable.all():
        return
    before, after = (images.subset(rows).counts() for rows in (split == _TRAIN, (split == _TRAIN) & readable))
    if lost := [listed.class_ids[i] for i in np.flatnonzero((before > 0) & (after == 0))]:
        raise UserError(f"no training image of the class {some(lost)} is readable")


def refuse_unlearnable(listed: Listed) -> None:
    """For a source that is to be trained on."""
    images, split = listed.images(np.arange(len(listed.rows))), listed.rows["split"]
    present = {name: images.subset(split == SPLITS.index(name)).counts() > 0 for name in listed.sizes}
    found = [listed.class_ids[i] for i in np.flatnonzero(np.any(list(present.values()), 0))]
    if len(found) < (2 if listed.tag_sets is None else 1):
        raise UserError(
            f"{listed.catalog.title} has only the class {some(found)}, and two are needed; put the images into one "
            "folder for each class, or add a table of file names and labels"
            + "".join(f" ({line})" for line in listed.catalog.remarks.examples["tables"][:3])
        )
    for name in present if "train" in present and not listed.catalog.declared_classes else ():
        if unknown := [listed.class_ids[i] for i in np.flatnonzero(present[name] & ~present["train"])]:
            raise UserError(f"the {name} split has classes that the training split lacks: {some(unknown)}")


def _groups(images: Split, named: np.ndarray, entry: np.ndarray, shelf: Shelf) -> np.ndarray:
    """`named` is the hash of each image's group in the user's table, or 0."""
    distinct = np.unique(images.identities, return_index=True)[1]
    labels = images.index["label"][distinct].astype(np.int64)
    links, sketches = shelf.links(entry[distinct]), shelf.sketches(entry[distinct])
    near = distinct[drawings.confirmed(grouping.near_copy_pairs(links, labels), links, sketches)]
    in_table = np.flatnonzero(named)[grouping.pairs_of_equals(named[named > 0])]
    return grouping.components(
        len(images), np.concatenate([grouping.pairs_of_equals(images.identities), near, in_table])
    )


def _placed(listed: Listed, images: Split, numbers: np.ndarray, entry: np.ndarray, shelf: Shelf, copied: bool) -> Split:
    index, entries = images.index, shelf.entries
    for field in ("height", "width", "plain", "size"):
        index[field] = entries[field][entry]
    index["shard"], index["offset"] = entries["pack"][entry], entries["offset"][entry] + SKETCH_BYTES
    originals = np.flatnonzero(index["size"] == 0) if copied else np.arange(len(index))
    return listed.place_originals(replace(images, shards=shelf.pack_paths), numbers, originals)


def _note_copies(images: Split, split: np.ndarray, remarks: Remarks) -> None:
    copies: dict[int, list[int]] = {}
    for row in np.unique(grouping.pairs_of_equals(images.identities)).tolist():
        copies.setdefault(int(images.identities[row]), []).append(row)
    for rows in copies.values():
        splits = Counter(split[rows].tolist())
        kinds = {
            "duplicates": True,
            "leaked": _TRAIN in splits and len(splits) > 1,
            "conflicting": len(set(images.index["label"][rows].tolist())) > 1,
        }
        for kind in filter(kinds.get, kinds):
            remarks.add(kind, " = ".join(images.name_array[rows[:5]].tolist()))


def divided_again(dataset: Dataset, hold_out: HoldOut) -> Dataset:
    """With another choice of the validation split that we held out, among the same stored images."""
    pool = dataset.splits["train"].joined(dataset.splits["validation"])
    held = splitting.choose(pool, hold_out)
    splits = dataset.splits | {"train": pool.subset(~held), "validation": pool.subset(held)}
    return with_splits(dataset, splits)


def with_splits(dataset: Dataset, splits: dict[str, Split]) -> Dataset:
    """Empty ones are left out."""
    splits = {name: split for name, split in splits.items() if len(split)}
    held_out = dataset.held_out and "validation" in splits
    return replace(dataset, splits=splits, held_out=held_out, digest=digest_of(dataset.class_ids, splits), reopen=None)
