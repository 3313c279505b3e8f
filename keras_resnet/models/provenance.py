"""What a model remembers of its pretrained weights.

It is written in two layer names, because those survive `model.save` and nesting in a user's own model.
"""

import re

import keras
import numpy as np

from keras_resnet.images.crop import Crop, as_size, size_text
from keras_resnet.models.tuned.layers import all_layers

LOGITS = "logits"
IMAGENET_LOGITS = "imagenet_logits"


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


def normalization_layer(model: keras.Model) -> keras.layers.Normalization:
    return next(layer for layer in reversed(model.layers) if layer.name.startswith("normalize"))


def record_crop(model: keras.Model, crop: Crop) -> None:
    normalization_layer(model).name = normalization_name(crop)


def set_normalization(model: keras.Model, mean: np.ndarray, deviation: np.ndarray) -> None:
    """Makes the model subtract `mean` from each channel and divide by `deviation`."""
    layer = normalization_layer(model)
    layer.set_weights([mean, np.square(deviation), np.array(0)])
    layer.finalize_state()
