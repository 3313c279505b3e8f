"""Runs a Keras classifier as lean TensorFlow operations: BatchNorm folded, weights fixed, nothing random.

It works on any functional or sequential model, nested ones included, and for any image size that the layers allow.
Prediction, fine-tuning and every export use it, so they compute the same thing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from keras_resnet.inference.answers import Answers, Scorer
from keras_resnet.models.tuned import kernels, layers as tuned
from keras_resnet.support import hardware

# Layers without weights that work in whichever float type they are given.
_ANY_TYPE = (layers.Add, layers.ReLU, layers.ZeroPadding2D, layers.MaxPooling2D, layers.Identity)
_NO_PADDING = ((0, 0), (0, 0))


@dataclass(frozen=True)
class _Convolution:
    """A convolution that waits to see whether BatchNorm follows it."""

    run: Callable[[Any, Any], tf.Tensor]
    kernel: Any
    bias: Any

    @cached_property
    def value(self) -> tf.Tensor:
        return self.run(self.kernel, self.bias)


@dataclass(frozen=True)
class _Padding:
    """A border of zeros that waits to see whether a convolution follows it."""

    inner: tf.Tensor
    widths: tuple[tuple[int, int], tuple[int, int]]

    @cached_property
    def value(self) -> tf.Tensor:
        return tf.pad(self.inner, [(0, 0), *self.widths, (0, 0)])


def _tensors(values: Any) -> Any:
    return keras.tree.map_structure(lambda x: x.value if isinstance(x, _Convolution | _Padding) else x, values)


def _as_operand(value: Any, dtype: str) -> tf.Tensor:
    """A constant is made outside the graph that is being traced, since each copy of a graph would copy it."""
    if tf.is_tensor(value):
        return tf.cast(value, dtype)
    with tf.init_scope():
        return tf.cast(value, dtype)


@dataclass(frozen=True)
class Folded:
    """Calling it with images gives the model's float32 output."""

    model: keras.Model
    dtype: str = "float32"  # of the convolutions
    for_lite: bool = False  # uses only operations that XNNPACK takes
    watch: Callable[[keras.Operation, Any], None] | None = None  # sees the input of what is not folded
    fold: bool = True  # otherwise the layers run themselves, with the weights of the moment
    learns: bool = False  # trainable weights stay variables, and so get gradients; BatchNorm's statistics stay fixed
    training: bool = False  # for dropout

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        with tuned.in_float32(self.model):
            return tf.cast(_tensors(self._apply(self.model, tf.cast(images, tf.float32))), tf.float32)

    def with_features(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The output, and the vectors that the last dense layer reads or, without one, the last layer."""
        of_dense: list[tf.Tensor] = []
        of_any: list[tf.Tensor] = []

        def watch(operation: keras.Operation, x: Any) -> None:
            if tf.is_tensor(x) and x.shape.rank == 2 and x.shape[1] != 1:
                (of_dense if isinstance(operation, layers.Dense) else of_any).append(x)

        output = replace(self, watch=watch)(images)
        return output, tf.cast((of_dense or of_any or [output[:, :0]])[-1], tf.float32)

    def _weight(self, weight: Any, absent: float = 0) -> Any:
        if weight is not None and self.learns and weight.trainable:
            return tf.convert_to_tensor(weight.value)
        with tf.init_scope():
            return np.float32(absent) if weight is None else weight.numpy().astype(np.float32, copy=False)

    def _bias(self, layer: keras.Layer) -> Any:
        return self._weight(layer.bias) + np.zeros(layer.kernel.shape[-1], np.float32)

    def _apply(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else None
        kind = tuned.stock_class(operation) if self.fold else None  # exact: a subclass may compute something else
        if isinstance(operation, keras.Sequential):
            for layer in operation.layers:
                x = self._apply(layer, x)
            return x
        if isinstance(operation, keras.Function):
            return operation._run_through_graph(keras.tree.flatten(x), lambda op: partial(self._apply, op))
        if kind is layers.ZeroPadding2D and operation.data_format == "channels_last" and not self.for_lite:
            return _Padding(_tensors(x), operation.padding)
        if kind is layers.Conv2D and operation.data_format == "channels_last":
            pending = _Convolution(
                partial(self._convolve, operation, x), self._weight(operation.kernel), self._bias(operation)
            )
            return pending if operation.activation is keras.activations.linear else operation.activation(pending.value)
        if kind is layers.BatchNormalization and operation.axis in (-1, operation.input_spec.ndim - 1):
            return self._batch_norm(operation, x)
        return self._unfolded(operation, kind, *_tensors((args, kwargs)))

    def _unfolded(self, operation: keras.Operation, kind: type | None, args: Any, kwargs: Any) -> Any:
        x: Any = args[0] if args else None
        if self.watch:
            self.watch(operation, x)
        if kind is layers.Dense and x.shape.rank == 2:
            y = tf.matmul(tf.cast(x, tf.float32), _as_operand(self._weight(operation.kernel), "float32"))
            return operation.activation(tf.nn.bias_add(y, self._bias(operation)))
        if self.for_lite and kind is layers.MaxPooling2D and operation.pool_size == (1, 1):
            ones = np.ones((1, 1, x.shape[-1], 1), np.float32)
            return tf.nn.depthwise_conv2d(x, ones, (1, *operation.strides, 1), "VALID")
        if self.for_lite and kind is layers.GlobalMaxPooling2D and not operation.keepdims:
            return tf.reshape(tf.nn.max_pool2d(x, x.shape[1:3], 1, "VALID"), (1, -1))
        if kind is layers.Add and len({term.dtype for term in x}) > 1:
            return operation.call([tf.cast(term, self.dtype) for term in x])
        if kind in _ANY_TYPE or (kind is layers.Activation and operation.activation is keras.activations.relu):
            return operation.call(x)
        if isinstance(operation, keras.Layer):
            return operation(*args, **{**kwargs, "training": self.training})
        return operation(*keras.tree.map_structure(_widened, args), **kwargs)

    def _convolve(self, layer: layers.Conv2D, x: Any, kernel: Any, bias: Any) -> tf.Tensor:
        """It never asks for "VALID" padding where oneDNN may run it.

        oneDNN's graph pass merges such a convolution with any padding that feeds it, once the shortcut's sum has been
        fused into it even with the shortcut's own. That corrupts the graph, and the process dies.
        """
        padding: Any = layer.padding.upper()
        if padding == "VALID" and not self.for_lite:
            x, widths = (x.inner, x.widths) if isinstance(x, _Padding) else (x, _NO_PADDING)
            pointwise = layer.kernel_size == (1, 1) and not np.any(widths)
            padding = "SAME" if pointwise else [[0, 0], *map(list, widths), [0, 0]]
        x, weights = tf.cast(_tensors(x), self.dtype), _as_operand(kernel, self.dtype)
        convolution = kernels.with_fast_gradients if self.learns else tf.nn.conv2d
        dense = partial(convolution, strides=layer.strides, padding=padding, dilations=layer.dilation_rate)
        y = (
            dense(x, weights)
            if self.for_lite
            else kernels.never_alone(partial(kernels.grouped, dense, kernel=weights), x)
        )
        return tf.nn.bias_add(y, _as_operand(bias, self.dtype))

    def _batch_norm(self, layer: layers.BatchNormalization, x: Any) -> Any:
        scale = self._weight(layer.gamma, 1) / np.sqrt(self._weight(layer.moving_variance) + layer.epsilon)
        shift = self._weight(layer.beta) - scale * self._weight(layer.moving_mean)
        if isinstance(x, _Convolution):
            return replace(x, kernel=x.kernel * scale, bias=x.bias * scale + shift)
        x = _tensors(x)
        return tf.cast(tf.cast(x, tf.float32) * scale + shift, x.dtype)


def _widened(value: Any) -> Any:
    return tf.cast(value, tf.float32) if getattr(value, "dtype", None) in (tf.bfloat16, tf.float16) else value


def compiled(model: keras.Model, dtype: str = "float32", fold: bool = True) -> Scorer:
    """With `fold`, the weights are those at the first call."""
    folded = Folded(model, dtype, fold=fold)

    @cache
    def traced(height: int | None, width: int | None) -> Callable[[tf.Tensor], Any]:
        spec = tf.TensorSpec((None, height, width, 3), tf.uint8)
        return tf.function(lambda x: folded.with_features(x), [spec], autograph=False)

    def run(images: np.ndarray) -> Answers:
        if len(images) == 1 and hardware.one_image_is_slow():  # the graph does not know the size of its batch
            return Answers(*(y[:1] for y in run(images.repeat(2, 0))))
        size = images.shape[1:3]
        return Answers(*(y.numpy() for y in traced(*size if size == model.input_shape[1:3] else (None, None))(images)))

    return run
