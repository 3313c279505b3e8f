"""Feeds batches through tf.data. TensorFlow decodes just the cropped part of each JPEG, outside the GIL."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.data.feed.augmentation import Augmentation
from keras_resnet.data.feed.batches import EvaluationCrops, TrainingBatches
from keras_resnet.data.split import Split
from keras_resnet.images.crop import Crop

_REDUCTIONS = (1, 2, 4, 8)  # what libjpeg can leave out while it decodes
_RAW = len(_REDUCTIONS)
_BATCH_TYPES = [tf.uint8, tf.float32]
unconverted = tf.autograph.experimental.do_not_convert


def train_batches(split: Split, batch_size: int, crop: Crop, settings: Augmentation, seed: int) -> tf.data.Dataset:
    batches = TrainingBatches(split, batch_size, crop, settings, seed, fill=False)
    count, passes = batches.steps_per_epoch, itertools.count()

    def steps_of_next_pass(_: tf.Tensor) -> tf.data.Dataset:
        start = tf.numpy_function(lambda: np.int64(next(passes) * count), [], tf.int64)
        return tf.data.Dataset.range(count).map(unconverted(lambda i: (tf.reshape(start, []) + i, np.int64(0))))

    stream = feed(batches, tf.data.Dataset.range(1).flat_map(unconverted(steps_of_next_pass)))
    if not (settings.mixup or settings.cutmix or split.tag_sets):
        stream = stream.map(unconverted(lambda images, targets: (images, tf.argmax(targets, 1))))
    return stream.apply(tf.data.experimental.assert_cardinality(count)).prefetch(2)


def eval_batches(split: Split, batch_size: int, crop: Crop) -> tf.data.Dataset:
    crops = EvaluationCrops(split, crop)

    def load(rows: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.numpy_function(crops.__getitem__, [rows], tf.uint8, stateful=False)
        return tf.ensure_shape(pixels, (None, *crop.shape, 3)), labels

    rows = tf.data.Dataset.from_tensor_slices((np.arange(len(split)), split.labels)).batch(batch_size)
    return _mapped(rows, load).prefetch(2)


def feed(batches: TrainingBatches, places: tf.data.Dataset, parts: int = 1) -> tf.data.Dataset:
    """(uint8 images, targets) for each (step, part) of `places`, a batch having `parts` parts."""
    shape, split, count = batches.crop.shape, batches.split, batches.batch_size // parts

    def shaped(pixels: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        known = count if batches.fill else None
        return tf.ensure_shape(pixels, (known, *shape, 3)), tf.ensure_shape(targets, (known, split.classes))

    def whole(step: tf.Tensor, part: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return shaped(*tf.numpy_function(lambda s, p: batches.batch(int(s), int(p), parts), [step, part], _BATCH_TYPES))

    def read(step: tf.Tensor, part: tf.Tensor) -> tuple[tf.Tensor, ...]:
        types = [tf.string, tf.int32, tf.int32, tf.int32, tf.int64]
        columns = tf.numpy_function(lambda s, p: _read(batches, int(s), int(p), parts), [step, part], types)
        return tuple(map(tf.ensure_shape, columns, [[None], [None, 4], [None], [None], [None, 3]]))

    def decode(data: tf.Tensor, box: tf.Tensor, way: tf.Tensor, flip: tf.Tensor, origin: tf.Tensor) -> Any:
        return _decode(data, box, way, flip, shape), origin

    def finish(pixels: tf.Tensor, origins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if not (batches.settings.goes_beyond_cropping or split.tag_sets):  # which spares a trip through Python
            return shaped(pixels, tf.one_hot(tf.gather(split.labels, origins[:, 0]), split.classes))
        return shaped(
            *tf.numpy_function(lambda x, o: batches.finish(x, o[:, 0], *o[0, 1:]), [pixels, origins], _BATCH_TYPES)
        )

    if batches.settings.crop == "shift":
        return _mapped(places, whole)
    images = _mapped(_mapped(places, read).unbatch(), decode)
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1  # the images run side by side, so splitting one only costs
    return _mapped(images.batch(count), finish).with_options(options)


def _mapped(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    return dataset.map(unconverted(function), tf.data.AUTOTUNE, deterministic=True)


def _read(batches: TrainingBatches, step: int, part: int, parts: int) -> tuple[np.ndarray, ...]:
    """For each image, the arguments of `_decode`, and its (row, step, part). Pillow crops all but plain JPEGs."""
    rows, boxes, flips = batches.plan(step, part, parts)
    plain = batches.split.index["plain"][rows] & (batches.crop.fit != "pad")
    data = [
        batches.split.read(row) if is_plain else batches.cut(row, box).tobytes()
        for row, box, is_plain in zip(rows, boxes, plain, strict=True)
    ]
    # Decoding a large crop at a fraction of its size is faster, and keeps the resizing from aliasing.
    way = np.log2(np.maximum((boxes[:, 2:] / batches.crop.shape).min(1), 1)).astype(np.int32).clip(0, _RAW - 1)
    origins = np.stack(np.broadcast_arrays(rows, step, part), 1)
    turns = (flips @ (2, 1)).astype(np.int32)
    return np.array(data, object), boxes >> way[:, None], np.where(plain, way, np.int32(_RAW)), turns, origins


def _decode(data: tf.Tensor, box: tf.Tensor, way: tf.Tensor, flip: tf.Tensor, shape: tuple[int, int]) -> tf.Tensor:
    def jpeg(ratio: int) -> tf.Tensor:
        pixels = tf.io.decode_and_crop_jpeg(data, box, 3, ratio, fancy_upscaling=False, dct_method="INTEGER_FAST")
        resized = tf.raw_ops.ResizeBilinear(images=pixels[None], size=shape, half_pixel_centers=True)
        return tf.reshape(tf.cast(resized + 0.5, tf.uint8), (*shape, 3))

    ways = [partial(jpeg, ratio) for ratio in _REDUCTIONS]
    pixels = tf.switch_case(way, [*ways, lambda: tf.reshape(tf.io.decode_raw(data, tf.uint8), (*shape, 3))])
    turned = [partial(tf.identity, pixels), *(partial(tf.reverse, pixels, axes) for axes in ([1], [0], [0, 1]))]
    return tf.switch_case(flip, turned)
