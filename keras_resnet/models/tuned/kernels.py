"""The TensorFlow operations behind the tuned layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.models.tuned import winograd
from keras_resnet.support import hardware

Pair = tuple[int, int]
_DENSE_CHANNELS = 64
_WIDE_CHANNELS = 256


def can_fuse(x: tf.Tensor, axis: int, synchronized: bool) -> bool:
    across_replicas = synchronized and tf.distribute.get_strategy().num_replicas_in_sync > 1
    return x.shape.rank == 4 and axis in (-1, 3) and x.dtype != tf.float64 and not across_replicas


def batch_norm(layer: Any, x: tf.Tensor, training: bool) -> tf.Tensor:
    """What the stock layer computes, as one operation that keeps its statistics in float32."""
    gamma, beta, moving_mean, moving_variance = (
        tf.convert_to_tensor(weight.value)
        for weight in (layer.gamma, layer.beta, layer.moving_mean, layer.moving_variance)
    )
    fused = partial(tf.raw_ops.FusedBatchNormV3, x=x, scale=gamma, offset=beta, mean=moving_mean, epsilon=layer.epsilon)
    if not training:
        return fused(variance=moving_variance, is_training=False)[0]
    # The operation tracks the unbiased variance, and Keras the biased one.
    size = x.shape.num_elements()
    if size is None:
        count = tf.cast(tf.size(x, tf.int64), tf.float32) / x.shape[-1]
        bias = tf.where(count > 1, 1 - 1 / count, 1.0)
    else:
        count = size / x.shape[-1]
        bias = 1 - 1 / count if count > 1 else 1.0
    y, mean, variance, *_ = fused(variance=moving_variance / bias, exponential_avg_factor=1 - layer.momentum)
    variance *= bias
    if not size:  # a replica may get no images, whose statistics are NaN
        mean, variance = tf.where(count > 0, mean, moving_mean), tf.where(count > 0, variance, moving_variance)
    layer.moving_mean.assign(mean)
    layer.moving_variance.assign(variance)
    return y


def convolve(x: tf.Tensor, kernel: Any, strides: Pair, padding: str, dilation: Pair) -> tf.Tensor:
    kernel = tf.convert_to_tensor(kernel, x.dtype)
    if tf.config.get_visible_devices("GPU"):
        return tf.nn.convolution(x, kernel, strides, padding.upper(), dilations=dilation)
    dense = partial(_dense, strides=strides, padding=padding.upper(), dilation=dilation)
    return never_empty(partial(never_alone, lambda filled: grouped(dense, filled, kernel)), x)


def never_alone(convolution: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    """Takes one image twice where that is faster."""
    if x.shape[0] == 1 and hardware.one_image_is_slow():
        return convolution(tf.concat([x, x], 0))[:1]
    return convolution(x)


def never_empty(operation: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    """A replica may get no images, on which oneDNN's convolution returns the wrong shape and its pooling crashes."""
    if x.shape[0] is not None or tf.distribute.get_strategy().num_replicas_in_sync == 1:
        return operation(x)
    count = tf.shape(x)[0]
    y = operation(tf.ensure_shape(tf.pad(x, [[0, tf.maximum(1 - count, 0)], [0, 0], [0, 0], [0, 0]]), x.shape))
    return tf.ensure_shape(y[:count], y.shape)


def grouped(dense: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """TensorFlow's CPU kernels have no gradient for groups, and Keras's way round that, XLA, is many times
    slower than a few dense convolutions, each over several groups with zeros between them."""
    groups = x.shape[-1] // kernel.shape[2]
    if groups == 1:
        return dense(x, kernel)
    merged = max(
        n for n in range(1, groups + 1) if groups % n == 0 and (n == 1 or n * kernel.shape[2] <= _DENSE_CHANNELS)
    )
    pieces = groups // merged
    mask = np.kron(np.eye(merged), np.ones((kernel.shape[2], kernel.shape[3] // groups)))
    kernel = tf.tile(kernel, (1, 1, merged, 1)) * tf.constant(np.tile(mask, pieces), x.dtype)
    return tf.concat(list(map(dense, tf.split(x, pieces, -1), tf.split(kernel, pieces, -1))), -1)


def _dense(x: tf.Tensor, kernel: tf.Tensor, strides: Pair, padding: str, dilation: Pair) -> tf.Tensor:
    if tuple(dilation) != (1, 1):  # `convolution` then takes a way that has gradients on every CPU
        return tf.nn.convolution(x, kernel, strides, padding, dilations=dilation)
    options = {"strides": (1, *strides, 1), "padding": padding}
    # The other ways pay in float32 only, and are kept out of the graphs that get exported.
    if x.dtype == tf.float32 and None not in x.shape[1:] and _wants_gradient(kernel):
        strided, pointwise = max(strides) > 1, kernel.shape[:2] == (1, 1)
        if x.shape[3] >= 64 and (pointwise or (strided and padding == "VALID")):
            return _with_product_gradient(x, kernel, options)
        if padding == "SAME" and not strided and _is_cramped(x, kernel):
            return _with_product_gradient(tf.pad(x, _same_border(kernel)), kernel, options | {"padding": "VALID"})
        if winograd.pays(x, kernel, strides, padding):
            return winograd.convolution(x, kernel)
    return tf.raw_ops.Conv2D(input=x, filter=kernel, **options)


def _same_border(kernel: tf.Tensor) -> list[list[int]]:
    """What the padding "SAME" adds along each axis, where there is no stride."""
    return [[0, 0], *([(n - 1) // 2, n // 2] for n in kernel.shape[:2]), [0, 0]]


def _is_cramped(x: tf.Tensor, kernel: tf.Tensor) -> bool:
    """Without AVX-512, oneDNN takes 200 times as long for the gradient of a kernel that is larger than its input."""
    return bool(x.shape[1] < kernel.shape[0] or x.shape[2] < kernel.shape[1])


def _wants_gradient(kernel: tf.Tensor) -> bool:
    """Only a private interface tells. Without it the plain convolution runs, which is as right and a little slower."""
    try:
        from tensorflow.python.eager.record import should_record_backprop
    except ImportError:
        return False
    return bool(should_record_backprop([kernel]))


def _kernel_gradient(x: tf.Tensor, dy: tf.Tensor, shape: tf.TensorShape, strides: Pair) -> tf.Tensor:
    """Of an unpadded convolution, as one matrix product."""
    height, width, channels, filters = shape
    if max(height, width, *strides) > 1:
        places = np.arange(x.shape[1] * x.shape[2], dtype=np.int32).reshape(x.shape[1:3])
        wanted = np.lib.stride_tricks.sliding_window_view(places, (height, width))[:: strides[0], :: strides[1]]
        with tf.control_dependencies([dy]):  # or they are gathered in the forward pass, and held until here
            x = tf.gather(tf.reshape(x, (-1, places.size, channels)), wanted.ravel(), axis=1)
    patches = tf.reshape(x, (-1, height * width * channels))
    return tf.reshape(tf.matmul(patches, tf.reshape(dy, (-1, filters)), transpose_a=True), shape)


def _with_product_gradient(x: tf.Tensor, kernel: tf.Tensor, options: dict[str, Any]) -> tf.Tensor:
    """For unpadded layers. Where they are strided or 1x1, one matrix product beats oneDNN's kernel gradient."""

    @tf.custom_gradient
    def convolution(x: tf.Tensor, kernel: tf.Tensor) -> Any:
        def gradients(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            of_x = tf.raw_ops.Conv2DBackpropInput(input_sizes=tf.shape(x), filter=kernel, out_backprop=dy, **options)
            return of_x, _kernel_gradient(x, dy, kernel.shape, options["strides"][1:3])

        return tf.raw_ops.Conv2D(input=x, filter=kernel, **options), gradients

    return convolution(x, kernel)


def with_fast_gradients(x: tf.Tensor, kernel: tf.Tensor, strides: Pair, padding: Any, dilations: Pair) -> tf.Tensor:
    """`tf.nn.conv2d`, for a `padding` that is explicit or "SAME".

    oneDNN has no gradients for an explicit one, and Eigen's take sixty times as long in bfloat16, so they get a padded
    copy. On wide layers, a matrix product is up to five times as fast as oneDNN's kernel gradient.
    """
    plain = partial(tf.nn.conv2d, strides=strides, dilations=dilations)
    same, size = padding == "SAME", kernel.shape[:2]
    uneven = same and any(n % 2 == 0 or (n > 1 and stride > 1) for n, stride in zip(size, strides, strict=True))
    if uneven or max(dilations) > 1 or tf.config.get_visible_devices("GPU") or not _wants_gradient(kernel):
        return plain(x, kernel, padding=padding)
    if winograd.pays(x, kernel, strides, padding):
        return winograd.convolution(x, kernel)
    border = _same_border(kernel) if same else padding

    @tf.custom_gradient
    def convolution(x: tf.Tensor, kernel: tf.Tensor) -> Any:
        def gradients(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch([x, kernel])
                padded = tf.pad(x, border) if np.any(border) else x
                y = plain(x, kernel, padding="SAME") if same else plain(padded, kernel, padding="VALID")
            of_x, of_kernel = tape.gradient(y, (x, kernel), dy)
            as_product = kernel.shape[2] >= _WIDE_CHANNELS or _is_cramped(x, kernel)
            return of_x, _kernel_gradient(padded, dy, kernel.shape, strides) if as_product else of_kernel

        return plain(x, kernel, padding=padding), gradients

    return convolution(x, kernel)
