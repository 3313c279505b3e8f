"""A dataset: classes, and splits in which each image has its identity, labels and group."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_resnet.data import remarks
from keras_resnet.data.buckets import Url
from keras_resnet.data.feed.augmentation import Augmentation
from keras_resnet.data.feed.batches import TrainingBatches
from keras_resnet.data.sources import splits as split_words
from keras_resnet.data.split import Split
from keras_resnet.images.crop import THUMBNAIL, Crop, Size
from keras_resnet.images.levels import Levels
from keras_resnet.support import imagenet
from keras_resnet.support.errors import UserError, check_choice, check_range
from keras_resnet.tasks import MULTI_LABEL, SINGLE_LABEL, Task

if TYPE_CHECKING:
    import tensorflow as tf


@dataclass(frozen=True, eq=False)
class Dataset:
    """Classes are numbered by their position in `class_ids`, in every split."""

    location: Path | Url  # where its description lies, or its source if it was not prepared
    title: str  # what messages call it
    class_ids: tuple[str, ...]
    splits: dict[str, Split]
    side: int | None = None  # the shorter side to which training images were reduced, if any was
    levels: Levels | None = None  # of its deep greyscale images
    held_out: bool = False  # whether we chose the validation split, from the source's training images
    digest: str = ""  # of the images, labels and splits
    reading: Sequence[str] = ()  # how the source was understood
    remarks: "remarks.Listed" = field(default_factory=dict, repr=False)
    version1_keys: Sequence[str] | None = field(default=None, repr=False)  # see `store.version1`
    reopen: Callable[[int], "Dataset"] | None = field(default=None, repr=False)  # the same splits, at another side

    @property
    def class_names(self) -> list[str]:
        return list(imagenet.display_names(self.class_ids))

    @property
    def task(self) -> Task:
        return SINGLE_LABEL if self.split().tag_sets is None else MULTI_LABEL

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(split) for name, split in self.splits.items()}

    def split(self, name: str | None = None) -> Split:
        return self.splits[self.split_name(name)]

    def split_name(self, name: str | None = None) -> str:
        """`name` if there is such a split; by default validation, else test, else the only one."""
        if name is None:
            return next(name for name in ("validation", "test", "train") if name in self.splits)
        name = split_words.mentioned(name) or name
        check_choice(f"the split of {self.title}", name, self.splits)
        return name

    def near_training(self, name: str) -> np.ndarray:
        """For each image of this split, whether a training image is a near-copy of it, or of its group."""
        if name == "train" or "train" not in self.splits:
            return np.zeros(len(self.splits[name]), bool)
        return np.isin(self.splits[name].groups, self.splits["train"].groups)

    def with_side(self, wanted: int, least: int) -> "Dataset":
        """This dataset with training images of the shorter side `wanted`, or at `least` that where it is fixed."""
        if self.side is None or self.side >= wanted:
            return self
        if self.reopen:
            return self.reopen(wanted)
        if self.side < least:
            raise UserError(
                f"{self.title} stores images at a shorter side of {self.side}, too small for these settings; "
                f"prepare it again with --side {wanted}"
            )
        return self

    def train_batches(
        self, batch_size: int = 64, image_size: Size = 224, seed: int = 0, fit: str = "centre", **augmentation: Any
    ) -> "tf.data.Dataset":
        """One epoch of (uint8 images `[batch, height, width, 3]`, labels), shuffled and augmented anew on each pass.

        `augmentation` holds fields of `Augmentation`. Labels are class numbers, or with several labels, mixup or
        CutMix `[batch, classes]`.
        """
        from keras_resnet.data.feed import pipeline

        check_range("batch_size", batch_size, 1, 1 << 20, whole=True)
        crop = replace(Crop.default(image_size), fit=fit, levels=self.levels)
        settings = Augmentation(**{"crop": "shift" if max(crop.shape) <= THUMBNAIL else "resized", **augmentation})
        split = self.with_side(*settings.sides(crop.size)).split("train")
        batches = TrainingBatches(split, batch_size, crop, settings, seed, fill=False, in_pieces=split.is_far)
        return pipeline.train_batches(batches)

    def eval_batches(
        self,
        batch_size: int = 64,
        image_size: Size = 224,
        split: str | None = None,
        crop: Crop | None = None,
        fit: str = "centre",
    ) -> "tf.data.Dataset":
        """Every image of the evaluation split once, as (uint8 crops, labels)."""
        from keras_resnet.data.feed import pipeline

        check_range("batch_size", batch_size, 1, 1 << 20, whole=True)
        crop = crop or replace(Crop.default(image_size), fit=fit)
        crop, name = replace(crop, levels=crop.levels or self.levels), self.split_name(split)
        if split is None and name == "train":
            raise UserError(f"{self.title} has no validation or test split; pass split='train' to score that")
        return pipeline.eval_batches(self.with_side(max(crop.frame), max(crop.shape)).splits[name], batch_size, crop)

    def describe(self, examples: int = 5) -> Iterator[str]:
        """Lines on how the source was read, the size of each split, and what was passed over or occurs twice."""
        yield from self.reading
        yield (
            f"{len(self.class_ids):,} {'classes' if self.task == SINGLE_LABEL else 'tags'}; "
            + ", ".join(f"{n:,} {name}" for name, n in self.sizes.items())
            + (" (validation held out from training)" if self.held_out else "")
        )
        if self.levels:
            yield "Deep greyscale: {:g} is black and {:g} white, in every image".format(*self.levels)
        groups = np.unique(np.concatenate([split.groups for split in self.splits.values()]), return_counts=True)[1]
        if joined := int(groups[groups > 1].sum()):
            yield f"Near-copies and groups: {joined:,} images, in {np.sum(groups > 1):,} groups that we never divide"
        for name in self.splits:
            if near := int(self.near_training(name).sum()):
                yield f"{near:,} of the {name} images have a near-copy, or one of their group, in training"
        yield from remarks.lines(self.remarks, examples)

    def class_counts(self) -> dict[str, dict[str, int]]:
        counts = {name: split.counts() for name, split in self.splits.items()}
        return {class_id: {name: int(n[i]) for name, n in counts.items()} for i, class_id in enumerate(self.class_ids)}
