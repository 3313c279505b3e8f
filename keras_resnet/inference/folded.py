"""Runs a Keras classifier as lean TensorFlow operations: BatchNorm folded, weights fixed, nothing random.

It works on any functional or sequential model, nested ones included, and for any image size that the
layers allow. Prediction and every export use it, so they compute the same thing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from keras_resnet.models.tuned import kernels, layers as tuned

# Layers without weights that work in whichever float type they are given.
_ANY_TYPE = (layers.Add, layers.ReLU, layers.ZeroPadding2D, layers.MaxPooling2D, layers.Identity)


@dataclass(frozen=True)
class _Convolution:
    """A convolution that waits to see whether BatchNorm follows it."""

    run: Callable[[np.ndarray, np.ndarray], tf.Tensor]
    kernel: np.ndarray
    bias: np.ndarray

    @cached_property
    def value(self) -> tf.Tensor:
        return self.run(self.kernel, self.bias)


def _tensors(values: Any) -> Any:
    return keras.tree.map_structure(lambda x: x.value if isinstance(x, _Convolution) else x, values)


def _numpy(weight: Any, absent: float = 0) -> Any:
    with tf.init_scope():
        return np.float32(absent) if weight is None else weight.numpy().astype(np.float32, copy=False)


def _constant(value: np.ndarray, dtype: str) -> tf.Tensor:
    """Made outside the graph that is being traced, since each copy of a graph would copy the weights in it."""
    with tf.init_scope():
        return tf.cast(value, dtype)


def _bias(layer: keras.Layer) -> Any:
    return _numpy(layer.bias) + np.zeros(layer.kernel.shape[-1], np.float32)


@dataclass(frozen=True)
class Folded:
    """Calling it with images gives the model's float32 output."""

    model: keras.Model
    dtype: str = "float32"  # of the convolutions
    for_lite: bool = False  # uses only operations that XNNPACK takes
    watch: Callable[[keras.Operation, Any], None] | None = None  # sees the input of what is not folded

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        with tuned.in_float32(self.model):
            return tf.cast(_tensors(self._apply(self.model, tf.cast(images, tf.float32))), tf.float32)

    def _apply(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else None
        kind = tuned.stock_class(operation)  # exact, since a user's subclass may compute something else
        if isinstance(operation, keras.Sequential):
            for layer in operation.layers:
                x = self._apply(layer, x)
            return x
        if isinstance(operation, keras.Function):
            return operation._run_through_graph(keras.tree.flatten(x), lambda op: partial(self._apply, op))
        if kind is layers.Conv2D and operation.data_format == "channels_last":
            pending = _Convolution(
                partial(self._convolve, operation, _tensors(x)), _numpy(operation.kernel), _bias(operation)
            )
            return pending if operation.activation is keras.activations.linear else operation.activation(pending.value)
        if kind is layers.BatchNormalization and operation.axis in (-1, operation.input_spec.ndim - 1):
            return self._batch_norm(operation, x)

        args, kwargs = _tensors((args, kwargs))
        x = args[0] if args else None
        if self.watch:
            self.watch(operation, x)
        if kind is layers.Dense and x.shape.rank == 2:
            y = tf.matmul(tf.cast(x, tf.float32), _constant(_numpy(operation.kernel), "float32"))
            return operation.activation(tf.nn.bias_add(y, _bias(operation)))
        if self.for_lite and kind is layers.MaxPooling2D and operation.pool_size == (1, 1):
            ones = np.ones((1, 1, x.shape[-1], 1), np.float32)
            return tf.nn.depthwise_conv2d(x, ones, (1, *operation.strides, 1), "VALID")
        if kind is layers.Add and len({term.dtype for term in x}) > 1:
            return operation.call([tf.cast(term, self.dtype) for term in x])
        if kind in _ANY_TYPE or (kind is layers.Activation and operation.activation is keras.activations.relu):
            return operation.call(x)
        if isinstance(operation, keras.Layer):
            return operation(*args, **{**kwargs, "training": False})
        return operation(*keras.tree.map_structure(_widened, args), **kwargs)

    def _convolve(self, layer: layers.Conv2D, x: tf.Tensor, kernel: np.ndarray, bias: np.ndarray) -> tf.Tensor:
        x, weights = tf.cast(x, self.dtype), _constant(kernel, self.dtype)
        if layer.groups == 1 or self.for_lite:
            y = tf.nn.conv2d(x, weights, layer.strides, layer.padding.upper(), dilations=layer.dilation_rate)
        else:
            y = kernels.convolve(x, weights, layer.strides, layer.padding, layer.dilation_rate)
        return tf.nn.bias_add(y, _constant(bias, self.dtype))

    def _batch_norm(self, layer: layers.BatchNormalization, x: Any) -> Any:
        scale = _numpy(layer.gamma, 1) / np.sqrt(_numpy(layer.moving_variance) + layer.epsilon)
        shift = _numpy(layer.beta) - _numpy(layer.moving_mean) * scale
        if isinstance(x, _Convolution):
            return replace(x, kernel=x.kernel * scale, bias=x.bias * scale + shift)
        return tf.cast(tf.cast(x, tf.float32) * scale + shift, x.dtype)


def _widened(value: Any) -> Any:
    return tf.cast(value, tf.float32) if getattr(value, "dtype", None) == tf.bfloat16 else value


def compiled(model: keras.Model, dtype: str = "float32") -> Callable[[np.ndarray], np.ndarray]:
    """A function from images `[batch, height, width, 3]` to the output of `model`, whose weights must not change."""
    folded = Folded(model, dtype)

    @cache
    def traced(height: int | None, width: int | None) -> Callable[[tf.Tensor], tf.Tensor]:
        return tf.function(lambda x: folded(x), [tf.TensorSpec((None, height, width, 3), tf.uint8)], autograph=False)

    def run(images: np.ndarray) -> np.ndarray:
        size = images.shape[1:3]
        return traced(*size if size == model.input_shape[1:3] else (None, None))(images).numpy()

    return run
