"""Batches as pure functions of the seed and the step, so that a run repeats, resumes and splits exactly."""

import math
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from keras_resnet.data.feed import augmentation
from keras_resnet.data.feed.augmentation import Augmentation
from keras_resnet.data.split import Split
from keras_resnet.images import decoding
from keras_resnet.images.crop import Crop
from keras_resnet.support.parallel import chunks, ordered_map

MEMORY_BYTES = 1 << 30  # decoded images are kept between epochs if they fit in this


class EvaluationCrops:
    """The evaluation pixels of a split by image number, decoded once where they fit in memory."""

    def __init__(self, split: Split, crop: Crop, keep: bool = True) -> None:
        self.split, self.crop = split, crop
        kept = len(split) if keep and len(split) * crop.area * 3 <= MEMORY_BYTES else 0
        self._pixels = np.empty((kept, *crop.shape, 3), np.uint8)
        self._known = np.zeros(kept, bool)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if not len(self._known):
            return np.stack([self.crop.pixels(self.split.read(i)) for i in rows])
        for i in rows[~self._known[rows]]:
            self._pixels[i] = self.crop.pixels(self.split.read(i))
            self._known[i] = True
        return self._pixels[rows]

    def batches(self, rows: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
        return ordered_map(self.__getitem__, map(np.array, chunks(rows, batch_size)))


class Draw(NamedTuple):
    """The images of a batch, and what is done to each."""

    rows: np.ndarray
    boxes: np.ndarray  # (top, left, height, width), or for shifted crops the corner alone
    flips: np.ndarray  # `[count, 2]`: whether it is upside down, and whether it is mirrored


class TrainingBatches:
    """Every epoch is a fresh permutation of the whole split, whatever the order of its shards.

    With `fill`, the last batch of an epoch is topped up from its first images, so all batches have one shape.
    """

    def __init__(
        self, split: Split, batch_size: int, crop: Crop, settings: Augmentation, seed: int, fill: bool = True
    ) -> None:
        self.split, self.batch_size, self.crop = split, batch_size, crop
        self.settings, self.seed, self.fill = settings, seed, fill
        self.steps_per_epoch = math.ceil(len(split) / batch_size)
        self._whole = EvaluationCrops(split, crop) if settings.crop == "shift" else None
        self._order = lru_cache(2)(lambda epoch: self._random(0, epoch).permutation(len(split)))
        self._mirrored = self._random(1, 0).random(len(split)) < 0.5
        self._lock = threading.Lock()

    def _random(self, purpose: int, step: int, part: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose, step, part])

    def plan(self, step: int, part: int = 0, parts: int = 1) -> Draw:
        """That of one of the `parts` equal parts of a batch."""
        epoch, position = divmod(step, self.steps_per_epoch)
        with self._lock:
            order = self._order(epoch)
        places = np.arange(position * self.batch_size, (position + 1) * self.batch_size)
        rows = order.take(places, mode="wrap") if self.fill else order[places[0] : places[-1] + 1]
        random = self._random(2, step)
        if self.settings.flip == "alternate":
            flips = self._mirrored[rows] ^ bool(epoch % 2)
        else:
            flips = random.random(len(rows)) < (0.5 if self.settings.flip == "random" else 0)
        if self._whole:
            boxes = random.integers(0, 2 * self.settings.shift + 1, (len(rows), 2))
        else:
            index = self.split.index[rows]
            boxes = augmentation.crop_boxes(self.settings, index["height"], index["width"], random, self.crop)
        upside_down = random.random(len(rows)) < (0.5 if self.settings.flip_vertical else 0)
        own = slice(part * len(rows) // parts, (part + 1) * len(rows) // parts)
        return Draw(rows[own], boxes[own], np.stack([upside_down, flips], 1)[own])

    def cut(self, row: int, box: np.ndarray) -> np.ndarray:
        top, left, height, width = box.tolist()
        image, corners = (
            decoding.decode(self.split.read(row), self.crop.levels),
            (left, top, left + width, top + height),
        )
        if self.crop.fit == "pad":
            return self.crop.apply(image.crop(corners))
        return np.asarray(image.resize(self.crop.shape[::-1], Image.Resampling.BILINEAR, corners))

    def finish(self, pixels: np.ndarray, rows: np.ndarray, step: int, part: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Augments cropped and flipped images, and adds their targets `[batch, classes]`."""
        random = self._random(3, step, part)
        pixels = augmentation.vary(self.settings, pixels, random)
        return augmentation.mix(self.settings, pixels, self.split.targets(rows), random)

    def batch(self, step: int, part: int = 0, parts: int = 1) -> tuple[np.ndarray, np.ndarray]:
        rows, boxes, flips = self.plan(step, part, parts)
        if self._whole:
            pixels = augmentation.shifted(self._whole[rows], self.settings.shift, boxes)
        else:
            pixels = np.stack(list(map(self.cut, rows, boxes)))
        upside_down, mirrored = flips.T
        pixels[mirrored] = pixels.view("V3")[mirrored, :, ::-1].view(np.uint8)  # whole pixels move faster than bytes
        pixels[upside_down] = pixels[upside_down, ::-1]
        return self.finish(pixels, rows, step, part)
