"""What can be known of a source before any image is prepared. A run is planned from it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.store.assembling import Listed
from keras_resnet.images import decoding
from keras_resnet.support.errors import UserError

_SAMPLE = 101  # images whose headers are read


@dataclass(frozen=True)
class Summary:
    images: int  # to train on, before any is held out
    divided: bool  # whether it has a validation split already
    class_names: Sequence[str]
    shorter_side: int  # of the median training image
    aspect: float  # its width over its height

    def to_train_on(self, validation_fraction: float) -> int:
        return self.images if self.divided else math.ceil(self.images * (1 - validation_fraction))


def _summary(sizes: dict[str, int], classes: Sequence[str], shapes: np.ndarray, title: str) -> Summary:
    """`shapes` is `[count, 2]`, of (width, height)."""
    if "train" not in sizes:
        raise UserError(f"{title} has no training split, only {' and '.join(sizes)}")
    side, aspect = int(np.median(shapes.min(1))), float(np.median(shapes[:, 0] / shapes[:, 1]))
    return Summary(sizes["train"], "validation" in sizes, classes, side, aspect)


def of_dataset(data: Dataset) -> Summary:
    index = next(iter(data.splits.values())).index
    shapes = np.stack([index["width"], index["height"]], 1)
    return _summary(data.sizes, data.class_ids, shapes, data.title)


def of_listed(listed: Listed) -> Summary:
    training, shapes = np.flatnonzero(listed.rows["split"] == 0), []
    for number in training[:: len(training) // _SAMPLE + 1]:
        with suppress(decoding.UnreadableImage, OSError):
            image = decoding.open_image(listed.catalog.blob(number).read())
            shapes.append(image.size[::-1] if decoding.orientation(image) > 4 else image.size)
    return _summary(listed.sizes, listed.class_ids, np.array(shapes or [(1, 1)]), listed.catalog.title)
