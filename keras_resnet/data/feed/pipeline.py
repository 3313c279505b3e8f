"""Hands batches to TensorFlow, through tf.data, which sends them ahead to a GPU."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
import tensorflow as tf

from keras_resnet.data.feed.batches import EvaluationCrops, TrainingBatches
from keras_resnet.data.feed.streams import Stream, stream
from keras_resnet.data.split import Split
from keras_resnet.images.crop import Crop

unconverted = tf.autograph.experimental.do_not_convert


def train_batches(batches: TrainingBatches) -> tf.data.Dataset:
    count, passes = batches.steps_per_epoch, itertools.count()

    def next_pass() -> Stream:
        start = next(passes) * count
        return stream(batches, range(start, start + count))

    data = feed(next_pass, count, (None, *batches.crop.shape, 3), batches.split.classes)
    if not (batches.settings.mixup or batches.settings.cutmix or batches.split.tag_sets):
        data = data.map(unconverted(lambda images, targets: (images, tf.argmax(targets, 1))))
    return data.apply(tf.data.experimental.assert_cardinality(count)).prefetch(2)


def eval_batches(split: Split, batch_size: int, crop: Crop) -> tf.data.Dataset:
    crops = EvaluationCrops(split, crop)

    def load(rows: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.numpy_function(crops.__getitem__, [rows], tf.uint8, stateful=False)
        return tf.ensure_shape(pixels, (None, *crop.shape, 3)), labels

    rows = tf.data.Dataset.from_tensor_slices((np.arange(len(split)), split.labels)).batch(batch_size)
    return rows.map(unconverted(load), tf.data.AUTOTUNE, deterministic=True).prefetch(2)


def feed(source: Callable[[], Stream], length: int, shape: tuple[int | None, ...], classes: int) -> tf.data.Dataset:
    """On each pass, the `length` pairs of uint8 images of this `shape` and targets that a new `source` gives.

    `from_generator` holds Python's lock for long over each element, so it only opens and closes the source.
    """
    opened: dict[int, Stream] = {}

    def one_pass() -> Iterator[int]:
        with closing(source()) as batches:
            opened[id(batches)] = batches
            try:
                yield id(batches)
            finally:
                del opened[id(batches)]

    def take(key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        images, targets = tf.numpy_function(lambda key: next(opened[int(key)]), [key], [tf.uint8, tf.float32])
        return tf.ensure_shape(images, shape), tf.ensure_shape(targets, (shape[0], classes))

    keys = tf.data.Dataset.from_generator(one_pass, output_signature=tf.TensorSpec((), tf.int64))
    repeated = keys.flat_map(unconverted(lambda key: tf.data.Dataset.from_tensors(key).repeat(length)))
    return repeated.map(unconverted(take))
