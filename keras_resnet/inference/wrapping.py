"""Brings a user's own model to the one convention: RGB in 0-255 goes in, and probabilities come out."""

import keras
import numpy as np
from keras import layers

from keras_resnet.images.decoding import synthetic_images
from keras_resnet.models import provenance
from keras_resnet.models.tuned.layers import all_layers
from keras_resnet.support.errors import UserError, check_choice

_GREY = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 1, 3, 1)


def as_classifier(model: keras.Model, size: int, pixel_max: float | None) -> keras.Model:
    """`model` itself where it follows the convention, else a model round it that shares its weights."""
    check_choice("pixel_max", pixel_max, (None, 1, 255))
    channels, output = model.inputs[0].shape[-1], model.outputs[0]
    check_choice("the number of the model's input channels", channels, (1, 3))
    if len(output.shape) != 2:
        raise UserError(f"the model must put out one score for each class; its output has the shape {output.shape}")
    if pixel_max is None and _saw_small_pixels(model, size):
        raise UserError(
            "this model was trained on much smaller values than pixels in 0-255; if they were in 0-1, pass "
            "pixel_max=1 (--pixel-max 1), and otherwise make the scaling a layer of the model"
        )
    activation = _last_activation(model)
    if activation is keras.activations.sigmoid and output.shape[-1] > 1:
        raise UserError("the model ends in several sigmoids; only single-label classifiers are supported")
    if activation is keras.activations.softmax and channels == 3 and pixel_max != 1:
        return model

    x = images = keras.Input((size, size, 3), name="pixels")
    if pixel_max == 1:
        x = layers.Rescaling(1 / 255, name="to_unit_range", dtype="float32")(x)
    if channels == 1:
        grey = layers.Conv2D(1, 1, use_bias=False, trainable=False, name="to_grey", dtype="float32")
        x = grey(x)
        grey.set_weights([_GREY])
    x = model(x)
    if output.shape[-1] == 1:  # Keras's binary convention: the score of the second class
        binary = activation is keras.activations.sigmoid
        both = layers.Dense(2, trainable=False, name="both_classes", dtype="float32")
        x = both(x)
        both.set_weights([np.array([[-1, 1] if binary else [0, 1]]), np.array([1, 0] if binary else [0, 0])])
        activation = keras.activations.softmax if binary else None
    elif activation is not keras.activations.softmax:
        sample = keras.ops.convert_to_numpy(
            keras.ops.cast(keras.Model(images, x)(synthetic_images(2, size)), "float32")
        )
        if sample.min() >= 0 and np.allclose(sample.sum(1), 1, atol=0.02):  # such as an average of softmaxes
            activation = keras.activations.softmax
    if activation is not keras.activations.softmax:
        x = layers.Softmax(name="probabilities", dtype="float32")(x)
    return keras.Model(images, x, name=f"{model.name}_classifier")


def _last_activation(model: keras.Model) -> object:
    for layer in reversed(model.operations if isinstance(model, keras.Function) else model.layers):
        if isinstance(layer, keras.Model):
            return _last_activation(layer)
        activation = (
            keras.activations.softmax if isinstance(layer, layers.Softmax) else getattr(layer, "activation", None)
        )
        if not (isinstance(layer, layers.Activation) and activation is keras.activations.linear):
            return activation
    return None


def _saw_small_pixels(model: keras.Model, size: int) -> bool:
    """Whether the first BatchNorm remembers far less variance than 0-255 images give it: 0-1 has 65,025 times less."""
    first = next((layer for layer in all_layers(model) if isinstance(layer, layers.BatchNormalization)), None)
    if (
        first is None
        or (provenance.recorded_crop(model) and not first.trainable)
        or provenance.has_imagenet_head(model)
    ):
        return False
    remembered = first.moving_variance.numpy()
    if np.all(remembered == 1):  # never trained
        return False
    seen = []

    def record(inputs: object, **_: object) -> object:
        seen.append(keras.ops.convert_to_numpy(keras.ops.cast(inputs, "float32")))
        return inputs

    object.__setattr__(first, "call", record)
    try:
        model(synthetic_images(2, size)[..., : model.inputs[0].shape[-1]].astype(np.float32))
    finally:
        object.__delattr__(first, "call")
    return bool(seen) and bool(seen[0].reshape(-1, len(remembered)).var(0).sum() > 1000 * remembered.sum())
