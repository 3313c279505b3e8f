"""Batches as pure functions of the seed and the step, so that a run repeats, resumes and splits exactly."""

import math
import threading
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from PIL import Image

from keras_resnet.data.dataset import Split
from keras_resnet.data.feed import augmentation
from keras_resnet.data.feed.augmentation import Augmentation
from keras_resnet.images import decoding as images
from keras_resnet.images.decoding import Crop
from keras_resnet.support.parallel import chunks, ordered_map

MEMORY_BYTES = 1 << 30  # decoded images are kept between epochs if they fit in this


class CentreCrops:
    """The evaluation pixels of a split by image number, decoded once where they fit in memory."""

    def __init__(self, split: Split, crop: Crop, keep: bool = True) -> None:
        self.split, self.crop = split, crop
        kept = len(split) if keep and len(split) * crop.size**2 * 3 <= MEMORY_BYTES else 0
        self._pixels = np.empty((kept, crop.size, crop.size, 3), np.uint8)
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


class TrainingBatches:
    """Every epoch is a fresh permutation of the whole split, whatever the order of its shards.

    With `fill`, the last batch of an epoch is topped up from its first images, so all batches have one shape.
    """

    def __init__(
        self,
        split: Split,
        classes: int,
        batch_size: int,
        crop: Crop,
        settings: Augmentation,
        seed: int,
        fill: bool = True,
    ) -> None:
        self.split, self.classes, self.batch_size, self.size = split, classes, batch_size, crop.size
        self.settings, self.seed, self.fill = settings, seed, fill
        self.steps_per_epoch = math.ceil(len(split) / batch_size)
        self.labels = split.labels
        self._whole = CentreCrops(split, crop) if settings.crop == "shift" else None
        self._order = lru_cache(2)(lambda epoch: self._random(0, epoch).permutation(len(split)))
        self._mirrored = self._random(1, 0).random(len(split)) < 0.5
        self._lock = threading.Lock()

    def _random(self, purpose: int, step: int, part: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose, step, part])

    def plan(self, step: int, part: int = 0, parts: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The image numbers, crop boxes and flips of one of the `parts` equal parts of a batch."""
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
            boxes = augmentation.crop_boxes(self.settings, index["height"], index["width"], random)
        own = slice(part * len(rows) // parts, (part + 1) * len(rows) // parts)
        return rows[own], boxes[own], flips[own]

    def cut(self, row: int, box: np.ndarray) -> np.ndarray:
        top, left, height, width = box.tolist()
        image = images.decode(self.split.read(row))
        return np.asarray(
            image.resize((self.size, self.size), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
        )

    def finish(self, pixels: np.ndarray, rows: np.ndarray, step: int, part: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Augments cropped and flipped images, and adds their class probabilities `[batch, classes]`."""
        random = self._random(3, step, part)
        pixels = augmentation.vary(self.settings, pixels, random)
        return augmentation.mix(self.settings, pixels, self.labels[rows], self.classes, random)

    def batch(self, step: int, part: int = 0, parts: int = 1) -> tuple[np.ndarray, np.ndarray]:
        rows, boxes, flips = self.plan(step, part, parts)
        if self._whole:
            pixels = augmentation.shifted(self._whole[rows], self.settings.shift, boxes)
        else:
            pixels = np.stack(list(map(self.cut, rows, boxes)))
        pixels[flips] = pixels.view("V3")[flips, :, ::-1].view(np.uint8)  # whole pixels move faster than bytes
        return self.finish(pixels, rows, step, part)
