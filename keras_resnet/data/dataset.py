"""A dataset: class ids and splits whose images can be read in any order."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_resnet.data.sources.catalog import Blob
from keras_resnet.data.sources.folders import split_named
from keras_resnet.images.decoding import Crop
from keras_resnet.support import files, imagenet
from keras_resnet.support.errors import UserError, check_choice

if TYPE_CHECKING:
    import tensorflow as tf

DESCRIPTION = "dataset.json"
INDEX_ROW = np.dtype(
    [
        ("shard", "<u4"),
        ("offset", "<u8"),
        ("size", "<u8"),
        ("label", "<u4"),
        ("height", "<u4"),
        ("width", "<u4"),
        ("plain", "?"),
    ]
)
_REMARKS = {
    "unreadable": "Skipped as unreadable",
    "unlabelled": "Skipped for want of a label",
    "ignored": "Ignored, as they are not images of this dataset",
    "duplicates": "Pictures that occur more than once",
    "leaked": "Pictures in both training and evaluation",
    "conflicting": "Pictures in more than one class",
}


@dataclass(frozen=True, eq=False)
class Split:
    """Images by number. `index` has an `INDEX_ROW` for each, which points into one of `shards`."""

    index: np.ndarray
    shards: Sequence[bytes]
    load_names: Callable[[], list[str]]

    def __len__(self) -> int:
        return len(self.index)

    @property
    def labels(self) -> np.ndarray:
        return self.index["label"].astype(np.int64)

    @cached_property
    def names(self) -> list[str]:
        return self.load_names()

    def read(self, i: int) -> bytes:
        shard, offset, size = self.index[i].item()[:3]
        return Blob(self.shards[shard], offset, size).read()

    def subset(self, rows: np.ndarray) -> "Split":
        return Split(self.index[rows], self.shards, lambda: [self.names[i] for i in rows])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labels are positions in `class_ids`, in every split."""

    location: Path
    class_ids: tuple[str, ...]
    splits: dict[str, Split]
    side: int | None = None  # the shorter side to which training images were reduced, if any was
    digest: str = ""  # of the pixels, labels and splits
    held_out: Sequence[str] = field(default=(), repr=False)  # the `image_key`s of a validation split made here
    remarks: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    reopen: Callable[[int], "Dataset"] | None = field(default=None, repr=False)  # prepares again, at another side

    @property
    def class_names(self) -> list[str]:
        return list(imagenet.display_names(self.class_ids))

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(split) for name, split in self.splits.items()}

    def split(self, name: str | None = None) -> Split:
        return self.splits[self.split_name(name)]

    def split_name(self, name: str | None = None) -> str:
        """`name` if there is such a split; by default validation, else test, else the only one."""
        if name is None:
            return next(name for name in ("validation", "test", "train") if name in self.splits)
        name = split_named(name) or name
        check_choice(f"the split of {self.location}", name, self.splits)
        return name

    def with_side(self, wanted: int, least: int) -> "Dataset":
        """This dataset with training images of the shorter side `wanted`, or at `least` that where it is fixed."""
        if self.side is None or self.side >= wanted:
            return self
        if self.reopen:
            return self.reopen(wanted)
        if self.side < least:
            raise UserError(
                f"{self.location} stores images at a shorter side of {self.side}, too small for these settings; "
                f"prepare it again with --side {wanted}"
            )
        return self

    def train_batches(
        self, batch_size: int = 64, image_size: int = 224, seed: int = 0, **augmentation: Any
    ) -> "tf.data.Dataset":
        """One epoch of (uint8 images `[batch, size, size, 3]`, labels), shuffled and augmented anew on each pass.

        `augmentation` holds fields of `Augmentation`. Labels are class numbers, or with mixup or CutMix
        probabilities `[batch, classes]`.
        """
        from keras_resnet.data.feed import pipeline

        return pipeline.train_batches(self, batch_size, image_size, seed, augmentation)

    def eval_batches(
        self, batch_size: int = 64, image_size: int = 224, split: str | None = None, crop: Crop | None = None
    ) -> "tf.data.Dataset":
        """Every image of the evaluation split once, as (uint8 centre crops, class numbers)."""
        from keras_resnet.data.feed import pipeline

        crop = crop or Crop.default(image_size)
        name = self.split_name(split)
        if split is None and name == "train":
            raise UserError(f"{self.location} has no validation or test split; pass split='train' to score that")
        return pipeline.eval_batches(self.with_side(crop.shorter_side, crop.size).splits[name], batch_size, crop)

    def describe(self, examples: int = 5) -> Iterator[str]:
        """Lines on the size of each split, and on what was skipped or occurs twice."""
        yield (
            f"{len(self.class_ids):,} classes; "
            + ", ".join(f"{n:,} {name}" for name, n in self.sizes.items())
            + (" (validation held out from training)" if self.held_out else "")
        )
        for kind, remark in self.remarks.items():
            yield f"{_REMARKS[kind]}: {remark['count']:,}"
            yield from (f"  {example}" for example in remark["examples"][:examples])
            if remark["count"] > examples:
                yield f"  and more; see {self.location / DESCRIPTION}"

    def class_counts(self) -> dict[str, dict[str, int]]:
        counts = {name: np.bincount(split.labels, minlength=len(self.class_ids)) for name, split in self.splits.items()}
        return {class_id: {name: int(n[i]) for name, n in counts.items()} for i, class_id in enumerate(self.class_ids)}


def is_prepared(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file() and (any(folder.glob("*.index")) or any(folder.glob("*.tfrecord")))


def read_dataset(folder: Path) -> Dataset:
    description = files.read_json("dataset", folder / DESCRIPTION)
    splits = {name: _read_split(folder, name, **split) for name, split in description.pop("splits").items()}
    return Dataset(folder, tuple(description.pop("class_ids")), splits, **description)


def _read_split(folder: Path, name: str, count: int, shards: list[str]) -> Split:
    index = np.fromfile(folder / f"{name}.index", INDEX_ROW)
    ends = np.zeros(len(shards), np.uint64)
    np.maximum.at(ends, index["shard"], index["offset"] + index["size"])
    paths = [folder / shard for shard in shards]
    short = [path.name for path, end in zip(paths, ends, strict=True) if not path.exists() or path.stat().st_size < end]
    if short or len(index) != count:
        raise UserError(f"{folder} is incomplete: {(short or [f'{name}.index'])[0]} is missing or cut short")

    def load_names() -> list[str]:
        return list(map(json.loads, (folder / f"{name}.names").read_bytes().splitlines()))

    return Split(index, list(map(os.fsencode, paths)), load_names)
