"""Stock Keras layers with faster TensorFlow kernels behind them.

Each keeps the name, module, weights and configuration of its stock class. A saved model therefore holds
stock layers only and opens without this package; `restore_tuned_path` makes it fast again.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

# Statistics with this momentum never move. It marks a frozen layer in terms that a stock file can hold.
FROZEN_MOMENTUM = 1.0
_TENSORFLOW = keras.backend.backend() == "tensorflow"

if _TENSORFLOW:
    from keras_resnet.models.tuned import kernels


class BatchNormalization(keras.layers.BatchNormalization):
    __module__ = "keras.layers"

    @property
    def trainable(self) -> bool:
        return bool(self._trainable)

    @trainable.setter
    def trainable(self, value: bool) -> None:
        keras.layers.Layer.trainable.fset(self, value and self.momentum != FROZEN_MOMENTUM)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        training = bool(training and self.trainable)
        ordinary = self.scale and self.center and not getattr(self, "renorm", False) and mask is None
        if _TENSORFLOW and ordinary and kernels.can_fuse(inputs, self.axis, training and self.synchronized):
            return kernels.batch_norm(self, inputs, training)
        return super().call(inputs, training=training, mask=mask)


class Conv2D(keras.layers.Conv2D):
    __module__ = "keras.layers"

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        if _TENSORFLOW and self.data_format == "channels_last":
            return kernels.convolve(inputs, kernel, self.strides, self.padding, self.dilation_rate)
        return super().convolution_op(inputs, kernel)


class MaxPooling2D(keras.layers.MaxPooling2D):
    __module__ = "keras.layers"

    def call(self, inputs: Any) -> Any:
        return kernels.never_empty(super().call, inputs) if _TENSORFLOW else super().call(inputs)


_TUNED = {kind.__base__: kind for kind in (BatchNormalization, Conv2D, MaxPooling2D)}


def stock_class(layer: object) -> type | None:
    """The class that a tuned layer stands in for; of anything else, its own."""
    return type(layer).__base__ if type(layer) in _TUNED.values() else type(layer)


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The layers of `model`, those of nested models included."""
    return list(model._flatten_layers(include_self=False))


def allow_depth(layers: int) -> None:
    """Keras walks a graph by recursion, which for a thousand layers passes Python's usual limit."""
    if layers > 700:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 2 * layers + 1000))


def restore_tuned_path(model: keras.Model) -> None:
    for layer in all_layers(model):
        if type(layer) in _TUNED:
            object.__setattr__(layer, "__class__", _TUNED[type(layer)])


def freeze_batch_norm(model: keras.Model) -> None:
    """Fixes every BatchNorm layer's statistics and weights for good; `trainable = True` does not undo it."""
    restore_tuned_path(model)
    for layer in all_layers(model):
        if isinstance(layer, BatchNormalization):
            layer.momentum = FROZEN_MOMENTUM
            layer.trainable = False


@contextmanager
def precision(policy: str) -> Iterator[None]:
    """Layers that are made inside get this dtype policy."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


@contextmanager
def in_float32(model: keras.Model) -> Iterator[None]:
    """A mixed-precision `model` computes in float32 inside, and is as it was afterwards."""
    mixed = {layer: layer.dtype_policy for layer in [model, *all_layers(model)] if layer.compute_dtype != "float32"}
    try:
        for layer in mixed:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in mixed.items():
            layer.dtype_policy = policy
