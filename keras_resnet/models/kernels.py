"""The TensorFlow operations behind the tuned layers."""

from typing import Any

import numpy as np
import tensorflow as tf

_DENSE_CHANNELS = 64


def can_fuse(x: tf.Tensor, axis: int, synchronized: bool) -> bool:
    across_replicas = synchronized and tf.distribute.get_strategy().num_replicas_in_sync > 1
    return x.shape.rank == 4 and axis in (-1, 3) and x.dtype != tf.float64 and not across_replicas


def batch_norm(layer: Any, x: tf.Tensor, training: bool) -> tf.Tensor:
    """What the stock layer computes, as one operation that keeps its statistics in float32."""
    gamma, beta, moving_mean, moving_variance = (
        tf.convert_to_tensor(weight.value)
        for weight in (layer.gamma, layer.beta, layer.moving_mean, layer.moving_variance)
    )
    y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x,
        scale=gamma,
        offset=beta,
        mean=[] if training else moving_mean,
        variance=[] if training else moving_variance,
        epsilon=layer.epsilon,
        is_training=training,
    )
    if training:
        size = x.shape.num_elements()
        count = (tf.cast(tf.size(x, tf.int64), tf.float32) if size is None else size) / x.shape[-1]
        # The operation returns the unbiased variance, and Keras tracks the biased one.
        variance *= 1 - 1 / count if size else 1 - tf.math.divide_no_nan(1.0, count)
        if not size:  # a replica may get no images, whose statistics are NaN
            filled = tf.greater(count, 0)
            mean, variance = tf.where(filled, mean, moving_mean), tf.where(filled, variance, moving_variance)
        layer.moving_mean.assign(moving_mean + (mean - moving_mean) * (1 - layer.momentum))
        layer.moving_variance.assign(moving_variance + (variance - moving_variance) * (1 - layer.momentum))
    return y


def convolve(x: tf.Tensor, kernel: Any, strides: tuple[int, int], padding: str, dilation: tuple[int, int]) -> tf.Tensor:
    kernel = tf.convert_to_tensor(kernel, x.dtype)

    def dense(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        # For a dilated kernel, `convolution` takes a way that has gradients on every CPU.
        return tf.nn.convolution(x, kernel, strides, padding.upper(), dilations=dilation)

    groups = x.shape[-1] // kernel.shape[2]
    if groups == 1 or tf.config.get_visible_devices("GPU"):
        return dense(x, kernel)
    # TensorFlow's CPU kernels have no gradient for groups, and Keras's way round that, XLA, is many times
    # slower than a few dense convolutions, each over several groups with zeros between them.
    merged = max(
        n for n in range(1, groups + 1) if groups % n == 0 and (n == 1 or n * kernel.shape[2] <= _DENSE_CHANNELS)
    )
    pieces = groups // merged
    mask = np.kron(np.eye(merged), np.ones((kernel.shape[2], kernel.shape[3] // groups)))
    kernel = tf.tile(kernel, (1, 1, merged, 1)) * tf.constant(np.tile(mask, pieces), x.dtype)
    return tf.concat(list(map(dense, tf.split(x, pieces, -1), tf.split(kernel, pieces, -1))), -1)
