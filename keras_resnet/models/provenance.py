"""What a model remembers of its pretrained weights.

It is written in two layer names, because those survive `model.save` and nesting in a user's own model. Only
the names of classes other than ImageNet's need `Classifier.save`.
"""

import re

import keras
import numpy as np

from keras_resnet.images.crop import Crop, as_size, size_text
from keras_resnet.models.tuned.layers import all_layers
from keras_resnet.support import imagenet

LOGITS = "logits"
IMAGENET_LOGITS = "imagenet_logits"
_CLASS_IDS = "_keras_resnet_class_ids"


def normalization_name(crop: Crop | None) -> str:
    if crop is None:
        return "normalize"
    name = f"normalize_{size_text(crop.size)}_{crop.fraction}_{crop.interpolation}"
    return name if crop.fit == "centre" else f"{name}_{crop.fit}"


def recorded_crop(model: keras.Model) -> Crop | None:
    for layer in all_layers(model):
        if match := re.fullmatch(r"normalize_([\dx]+)_([\d.]+)_(bilinear|bicubic)(?:_(stretch|pad))?", layer.name):
            return Crop(as_size(match[1]), float(match[2]), match[3], match[4] or "centre")
    return None


def has_imagenet_head(model: keras.Model) -> bool:
    return model.output_shape[-1] == 1000 and any(layer.name == IMAGENET_LOGITS for layer in all_layers(model))


def record_classes(model: keras.Model, class_ids: tuple[str, ...] | None) -> None:
    vars(model)[_CLASS_IDS] = class_ids


def recorded_classes(model: keras.Model) -> tuple[str, ...] | None:
    """Those of the pretrained head that the model ends in."""
    if has_imagenet_head(model):
        return tuple(imagenet.classes())
    return vars(model).get(_CLASS_IDS)


def normalization_layer(model: keras.Model) -> keras.layers.Normalization:
    return next(layer for layer in reversed(model.layers) if layer.name.startswith("normalize"))


def record_crop(model: keras.Model, crop: Crop) -> None:
    normalization_layer(model).name = normalization_name(crop)


def set_normalization(model: keras.Model, mean: np.ndarray, deviation: np.ndarray) -> None:
    """Makes the model subtract `mean` from each channel and divide by `deviation`."""
    layer = normalization_layer(model)
    layer.set_weights([mean, np.square(deviation), np.array(0)])
    layer.finalize_state()
