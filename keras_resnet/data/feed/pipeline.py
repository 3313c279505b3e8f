"""Hands batches to TensorFlow, through tf.data, which sends them ahead to a GPU."""

import itertools
import sys
import threading
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_resnet.data.feed.batches import EvaluationCrops, TrainingBatches
from keras_resnet.data.feed.streams import Batch, Stream, stream
from keras_resnet.data.split import Split
from keras_resnet.images.crop import Crop

unconverted = tf.autograph.experimental.do_not_convert
Source = Callable[[int], Stream]  # gives the batches from this position on
_OPEN_STREAMS = 2


def train_batches(batches: TrainingBatches) -> tf.data.Dataset:
    """One stream runs on through all passes, so none but the first waits for it to start."""
    count, passes = batches.steps_per_epoch, itertools.count()

    def next_pass(_: tf.Tensor) -> tf.data.Dataset:
        start = tf.reshape(tf.numpy_function(lambda: np.int64(next(passes) * count), [], tf.int64), ())
        return tf.data.Dataset.range(start, start + count)

    steps = tf.data.Dataset.range(1).flat_map(unconverted(next_pass))
    shape, classes = (None, *batches.crop.shape, 3), batches.split.classes
    data = feed(lambda step: stream(batches, range(step, sys.maxsize)), steps, shape, classes)
    if not (batches.settings.mixup or batches.settings.cutmix or batches.split.tag_sets):
        data = data.map(unconverted(lambda images, targets: (images, tf.argmax(targets, 1))))
    return data.apply(tf.data.experimental.assert_cardinality(count)).prefetch(2)


def eval_batches(split: Split, batch_size: int, crop: Crop) -> tf.data.Dataset:
    crops = EvaluationCrops(split, crop)

    def load(rows: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.numpy_function(crops.__getitem__, [rows], tf.uint8, stateful=False)
        return tf.ensure_shape(pixels, (None, *crop.shape, 3)), labels

    rows = tf.data.Dataset.from_tensor_slices((np.arange(len(split)), split.labels)).batch(batch_size)
    return _untuned(rows.map(unconverted(load), tf.data.AUTOTUNE, deterministic=True).prefetch(2))


def feed(
    source: Source, positions: tf.data.Dataset, shape: tuple[int | None, ...], classes: int, last: int | None = None
) -> tf.data.Dataset:
    """For each of the `positions`, uint8 images of this `shape` and their targets. The `last` closes the source.

    `from_generator` would hold Python's lock for long over each element, and it changes the settings of the whole
    process's malloc.
    """
    reader = _Reader(source, last)

    def take(position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        images, targets = tf.numpy_function(reader.at, [position], [tf.uint8, tf.float32])
        return tf.ensure_shape(images, shape), tf.ensure_shape(targets, (shape[0], classes))

    return _untuned(positions.map(unconverted(take)))


def _untuned(data: tf.data.Dataset) -> tf.data.Dataset:
    """The autotuner's thread can miss the call to stop, and closing an iterator then waits for up to a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return data.with_options(options)


class _Reader:
    """Keeps the latest streams open, by the position that each gives next, until the `last` has been asked for."""

    def __init__(self, source: Source, last: int | None) -> None:
        self.source, self.last = source, last
        self._open: dict[int, Stream] = {}
        self._lock = threading.Lock()

    def at(self, position: int) -> Batch:
        with self._lock:
            batches = self._open.pop(int(position), None) or self.source(int(position))
            batch = next(batches)
            self._open[int(position) + 1] = batches
            while len(self._open) > (0 if position == self.last else _OPEN_STREAMS):
                self._open.pop(next(iter(self._open))).close()
            return batch
