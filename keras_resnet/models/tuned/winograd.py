"""3x3 convolutions for training in float32 on a CPU, with a third of the multiplications.

This is F(4x4, 3x3) of Lavin and Gray (arXiv 1509.09308), which cuDNN also uses. Each 6x6 tile and each kernel
is transformed so that the convolution becomes 36 matrix products. The relative error is a few parts in a million.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf


def _transforms() -> list[np.ndarray]:
    """For a tile, a kernel and an output: polynomials are evaluated at five points and infinity, and interpolated."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander([0, 1, -1, 2, -0.5], terms, increasing=True), np.eye(terms)[-1]])

    return [np.kron(m, m).astype(np.float32) for m in (np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T)]


_TILE, _KERNEL, _OUTPUT = _transforms()


def _mixed(matrix: np.ndarray, values: tf.Tensor, rows: int) -> tf.Tensor:
    """`matrix` applied along the first axis. Returns `[len(matrix), rows, last axis]`; `rows` may be -1."""
    return tf.reshape(
        tf.matmul(matrix, tf.reshape(values, (matrix.shape[1], -1))), (len(matrix), rows, values.shape[-1])
    )


def _tiles(x: tf.Tensor, border: int) -> tf.Tensor:
    """`[place in the tile, image, tile, channels]`, for tiles of 4x4 and a border round each."""
    _, height, width, channels = x.shape
    x = tf.pad(x, [(0, 0), (border, border + -height % 4), (border, border + -width % 4), (0, 0)])
    places = np.arange(x.shape[1] * x.shape[2], dtype=np.int32).reshape(x.shape[1:3])
    side = 4 + 2 * border
    windows = np.lib.stride_tricks.sliding_window_view(places, (side, side))[::4, ::4].reshape(-1, side * side)
    starts = tf.range(tf.shape(x)[0])[:, None] * places.size
    return tf.gather(tf.reshape(x, (-1, channels)), windows.T[:, None] + starts)


def _untiled(products: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    _, height, width, _ = like.shape
    count, across = tf.shape(like)[0], math.ceil(width / 4)
    tiles = math.ceil(height / 4) * across
    y, x = np.indices((height, width), np.int32)
    rows = (y % 4 * 4 + x % 4) * tiles * count + tf.range(count)[:, None, None] * tiles + (y // 4 * across + x // 4)
    return tf.gather(tf.reshape(_mixed(_OUTPUT, products, -1), (-1, products.shape[-1])), rows)


def pays(x: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int], padding: Any) -> bool:
    """The transforms cost more than they save on few channels or positions, and where the tiles are half empty."""
    if x.dtype != tf.float32 or kernel.shape[:2] != (3, 3) or max(strides) > 1 or padding != "SAME":
        return False
    count, height, width, _ = x.shape
    fills_tiles = all(side == 4 or side >= 7 for side in (height, width))
    return bool(min(kernel.shape[2:]) >= 128 and fills_tiles and (count or 16) * height * width >= 750)


@tf.custom_gradient
def convolution(x: tf.Tensor, kernel: tf.Tensor) -> Any:
    """With stride 1 and "same" padding."""
    channels = kernel.shape[2]
    tiles = _mixed(_TILE, _tiles(x, 1), -1)

    def gradients(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        of_products = _mixed(_OUTPUT.T, _tiles(dy, 0), -1)
        of_kernel = _mixed(_KERNEL.T, tf.matmul(tiles, of_products, transpose_a=True), channels)
        with tf.control_dependencies([dy]):  # or it is made in the forward pass, and held until here
            mirrored = _mixed(_KERNEL[:, ::-1], kernel, channels)
        of_x = _untiled(tf.matmul(_mixed(_TILE, _tiles(dy, 1), -1), mirrored, transpose_b=True), dy)
        return tf.ensure_shape(of_x, x.shape), tf.reshape(of_kernel, kernel.shape)

    y = _untiled(tf.matmul(tiles, _mixed(_KERNEL, kernel, channels)), x)
    return tf.ensure_shape(y, (*x.shape[:3], kernel.shape[3])), gradients
