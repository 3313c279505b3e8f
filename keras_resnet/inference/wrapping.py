"""Brings a user's own model to the one convention: RGB in 0-255 goes in, and probabilities come out."""

import json
import re

import keras
import numpy as np
from keras import layers

from keras_resnet.images.crop import Size, shape_of, synthetic_images
from keras_resnet.models import provenance
from keras_resnet.models.tuned.layers import all_layers
from keras_resnet.support.errors import UserError, check_choice
from keras_resnet.tasks import MULTI_LABEL, SINGLE_LABEL, Task

_GREY = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 1, 3, 1)


def as_classifier(
    model: keras.Model, size: Size, pixel_max: float | None, multi_label: bool | None
) -> tuple[keras.Model, Task]:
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
    x = images = keras.Input((*shape_of(size), 3), name="pixels")
    if pixel_max == 1:
        x = layers.Rescaling(1 / 255, name="to_unit_range", dtype="float32")(x)
    if channels == 1:
        grey = layers.Conv2D(1, 1, use_bias=False, trainable=False, name="to_grey", dtype="float32")
        x = grey(x)
        grey.set_weights([_GREY])
    activation = _last_activation(model)
    task = {keras.activations.softmax: SINGLE_LABEL, keras.activations.sigmoid: MULTI_LABEL}.get(activation)
    if task and x is images and output.shape[-1] > 1:
        return model, task
    x = model(x)
    if output.shape[-1] == 1:  # Keras's binary convention: the score of the second class
        both = layers.Dense(2, trainable=False, name="both_classes", dtype="float32")
        x = both(x)
        both.set_weights([np.array([[-1, 1] if task else [0, 1]]), np.array([1, 0] if task else [0, 0])])
        x, task = x if task else layers.Softmax(name="probabilities", dtype="float32")(x), SINGLE_LABEL
    elif task is None and _sums_to_one(keras.Model(images, x), size):  # such as an average of softmaxes
        task = SINGLE_LABEL
    elif task is None:
        task = _task_of_logits(model, multi_label)
        x = layers.Activation(task.activation, name="probabilities", dtype="float32")(x)
    return keras.Model(images, x, name=f"{model.name}_classifier"), task


def pooled(backbone: keras.Model) -> keras.Model:
    """A model that ends in a feature map, with that averaged."""
    return keras.Model(backbone.inputs[0], layers.GlobalAveragePooling2D(dtype="float32")(backbone.outputs[0]))


def _sums_to_one(model: keras.Model, size: Size) -> bool:
    sample = keras.ops.convert_to_numpy(keras.ops.cast(model(synthetic_images(2, size)), "float32"))
    return bool(sample.min() >= 0 and np.allclose(sample.sum(1), 1, atol=0.02))


def _is_binary(loss: object) -> bool | None:
    """Whether a loss, by its name, is one for independent tags. None if the name does not tell."""
    name = str(loss).lower()
    return True if re.search("binary|bce|sigmoid", name) else False if re.search("categorical|softmax", name) else None


def saved_with_binary_loss(config: bytes) -> bool | None:
    """From a .keras file's configuration, so that a loss of the user's own need not be loaded."""
    loss = (json.loads(config).get("compile_config") or {}).get("loss")
    return _is_binary(loss)


def _task_of_logits(model: keras.Model, multi_label: bool | None) -> Task:
    loss = getattr(model, "loss", None)
    if multi_label is None and loss:
        multi_label = _is_binary([getattr(one, "name", None) or one for one in keras.tree.flatten(loss)])
    if multi_label is None and provenance.recorded_classes(model):
        multi_label = False
    if multi_label is None and (loss or _may_have_been_trained(model)):
        raise UserError(
            "the model ends in logits, and has no loss that says whether they are of one class or of independent "
            "tags; pass multi_label=False (--multi-label false) for a softmax, or multi_label=True for sigmoids"
        )
    return MULTI_LABEL if multi_label else SINGLE_LABEL


def _may_have_been_trained(model: keras.Model) -> bool:
    """Training moves the last bias from zero. A model that has learnt nothing has no meaning to get wrong."""
    biases = [layer.bias for layer in all_layers(model) if getattr(layer, "bias", None) is not None]
    return not biases or bool(np.any(biases[-1].numpy()))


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


def _saw_small_pixels(model: keras.Model, size: Size) -> bool:
    """Whether the first BatchNorm remembers far less variance than 0-255 images give it: 0-1 has 65,025 times less."""
    first = next((layer for layer in all_layers(model) if isinstance(layer, layers.BatchNormalization)), None)
    if first is None or (provenance.recorded_crop(model) and not first.trainable) or provenance.recorded_classes(model):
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
