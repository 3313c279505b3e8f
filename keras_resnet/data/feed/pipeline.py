"""Hands batches to TensorFlow, through tf.data, which makes several at a time and sends them ahead to a GPU."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.data.feed.batches import EvaluationCrops, TrainingBatches
from keras_resnet.data.split import Split
from keras_resnet.images.crop import Crop
from keras_resnet.support.parallel import threads

Batch = tuple[np.ndarray, np.ndarray]
unconverted = tf.autograph.experimental.do_not_convert


def train_batches(batches: TrainingBatches) -> tf.data.Dataset:
    count, passes = batches.steps_per_epoch, itertools.count()

    def steps_of_next_pass(_: tf.Tensor) -> tf.data.Dataset:
        start = tf.numpy_function(lambda: np.int64(next(passes) * count), [], tf.int64)
        return tf.data.Dataset.range(count).map(unconverted(lambda i: tf.reshape(start, []) + i))

    steps = tf.data.Dataset.range(1).flat_map(unconverted(steps_of_next_pass))
    stream = feed(steps, batches.batch, (None, *batches.crop.shape, 3), batches.split.classes)
    if not (batches.settings.mixup or batches.settings.cutmix or batches.split.tag_sets):
        stream = stream.map(unconverted(lambda images, targets: (images, tf.argmax(targets, 1))))
    return stream.apply(tf.data.experimental.assert_cardinality(count)).prefetch(2)


def eval_batches(split: Split, batch_size: int, crop: Crop) -> tf.data.Dataset:
    crops = EvaluationCrops(split, crop)

    def load(rows: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.numpy_function(crops.__getitem__, [rows], tf.uint8, stateful=False)
        return tf.ensure_shape(pixels, (None, *crop.shape, 3)), labels

    rows = tf.data.Dataset.from_tensor_slices((np.arange(len(split)), split.labels)).batch(batch_size)
    return _mapped(rows, load).prefetch(2)


def feed(
    numbers: tf.data.Dataset, batch_of: Callable[[int], Batch], shape: tuple[int | None, ...], classes: int
) -> tf.data.Dataset:
    """(uint8 images of this `shape`, targets) for each of `numbers`."""

    def load(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        images, targets = tf.numpy_function(lambda i: batch_of(int(i)), [number], [tf.uint8, tf.float32])
        return tf.ensure_shape(images, shape), tf.ensure_shape(targets, (shape[0], classes))

    return _mapped(numbers, load)


def _mapped(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """On a fixed number of threads, since tf.data's own tuning starts with one, and a short epoch ends first."""
    options = tf.data.Options()
    options.threading.private_threadpool_size = threads() + 1
    options.autotune.enabled = False
    return dataset.map(unconverted(function), threads(), deterministic=True).with_options(options)
