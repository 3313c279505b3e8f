"""Migrations from what release 1.0 stored, which knew images by their names and sizes and not by identities."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.split import INDEX_ROW as TODAYS_ROW, Split
from keras_resnet.data.store import grouping
from keras_resnet.images import decoding
from keras_resnet.images.identity import IDENTITY_SIDE, identity, pixel_digest
from keras_resnet.support import files
from keras_resnet.support.console import progress
from keras_resnet.support.parallel import ordered_map

INDEX_ROW = np.dtype(TODAYS_ROW.descr[:7])
_MAX_HELD_OUT = 50_000


def upgraded(dataset: Dataset, held_out: Sequence[str]) -> Dataset:
    """A prepared dataset with today's index. The identities are those of its copies, and are found once."""
    path = files.cache_folder() / "identities" / f"{dataset.digest}-{dataset.side}.bin"
    count = sum(dataset.sizes.values())
    if not path.is_file() or path.stat().st_size != 8 * count:
        stored = (split.read(row) for split in dataset.splits.values() for row in range(len(split)))
        found = ordered_map(lambda data: identity(decoding.upright(decoding.open_image(data), IDENTITY_SIDE)), stored)
        with files.staged(path) as draft:
            draft.write_bytes(np.fromiter(progress("Identifying", count, iterable=found), "<u8").data)
    identities = np.fromfile(path, "<u8")
    groups, splits, start = grouping.components(count, grouping.pairs_of_equals(identities)), {}, 0
    for name, split in dataset.splits.items():
        index, own = np.zeros(len(split), TODAYS_ROW), slice(start, start := start + len(split))
        index[list(INDEX_ROW.names or ())] = split.index
        index["identity"], index["group"], index["source_size"] = identities[own], groups[own], index["size"]
        splits[name] = replace(split, index=index)
    return replace(dataset, splits=splits, held_out=bool(held_out), version1_keys=held_out)


def _key(name: str, class_id: str, size: int) -> str:
    return hashlib.sha256(os.fsencode(f"{class_id}/{name.rpartition('/')[2]}/{size}")).hexdigest()[:12]


def trained_on(dataset: Dataset, held_out: Sequence[str]) -> np.ndarray | None:
    """The identities that a model with these held-out keys was trained on, if this is its source.

    Where more images have a key than were held out with it, none of them is certain to be unseen.
    """
    if dataset.version1_keys == held_out:
        return dataset.splits["train"].identities
    if "train" not in dataset.splits or dataset.split().tag_sets is not None:
        return None
    pool = dataset.splits["train"].joined(dataset.splits["validation"]) if dataset.held_out else dataset.splits["train"]
    rows = zip(pool.names, pool.labels, pool.index["source_size"], strict=True)
    keys = [_key(name, dataset.class_ids[label], size) for name, label, size in rows]
    wanted, found = Counter(held_out), Counter(keys)
    if (wanted & found).total() <= len(held_out) / 2:
        return None
    return np.asarray(pool.identities[[found[key] > wanted[key] for key in keys]])


def as_divided_then(dataset: Dataset, originals: Dataset, side: int, fraction: float) -> Dataset:
    """`dataset`, from which nothing is held out, with the splits, the order and the digest that release 1.0 gave it.

    `originals` are its source's images where they lie, and `side` is the one that they were prepared at; 0 for records.
    """
    content, splits = hashlib.sha256(json.dumps(dataset.class_ids).encode()), {}
    digests = {name: _digests(split, originals.splits[name], side) for name, split in dataset.splits.items()}
    parts = dict(dataset.splits)
    divides = bool(fraction) and "validation" not in parts
    if divides:
        held, train, found = _held_out(parts["train"], digests["train"], fraction), parts["train"], digests["train"]
        parts |= {"train": train.subset(~held), "validation": train.subset(held)}
        digests |= {"train": found[~held], "validation": found[held]}
    for name in (name for name in ("train", "validation", "test") if len(parts.get(name, ()))):
        split, found = parts[name], digests[name]
        names, labels = split.names, split.labels.tolist()
        order = sorted(range(len(split)), key=lambda i: (_rank(found[i]), dataset.class_ids[labels[i]], names[i]))
        splits[name] = split.subset(np.array(order))
        for i in order:
            content.update(b"%s%d%s" % (name.encode(), labels[i], found[i]))
    held_out = divides and "validation" in splits
    return replace(dataset, splits=splits, digest=content.hexdigest(), held_out=held_out, levels=None, reopen=None)


def _digests(split: Split, originals: Split, side: int) -> np.ndarray:
    row_of = {name: row for row, name in enumerate(originals.names)}

    def digest(name: str) -> bytes:
        image = decoding.upright(decoding.open_image(originals.read(row_of[name])), 2 * side or 64)
        return pixel_digest(decoding.as_rgb(image))

    return np.array(list(progress("Identifying", len(split), iterable=ordered_map(digest, split.names))), object)


def _rank(digest: bytes) -> bytes:
    return hashlib.sha256(b"0/" + digest).digest()[:12]


def _held_out(train: Split, digests: np.ndarray, fraction: float) -> np.ndarray:
    """The lowest ranks of each class, among the pictures that are in one class."""
    classes: dict[bytes, set[int]] = {}
    for digest, label in zip(digests, train.labels.tolist(), strict=True):
        classes.setdefault(digest, set()).add(label)
    pictures: dict[int, list[bytes]] = {}
    for digest in sorted((digest for digest in classes if len(classes[digest]) == 1), key=_rank):
        pictures.setdefault(min(classes[digest]), []).append(digest)
    fraction = min(fraction, _MAX_HELD_OUT / max(sum(map(len, pictures.values())), 1))
    held = {d for own in pictures.values() for d in own[: min(max(round(len(own) * fraction), 1), len(own) - 1)]}
    return np.array([digest in held for digest in digests])
