"""What a model remembers of its pretrained weights.

It is written in two layer names, because those survive `model.save` and nesting in a user's own model.
"""

import re

import keras
import numpy as np

from keras_resnet.images.decoding import Crop
from keras_resnet.models.tuned.layers import all_layers

LOGITS = "logits"
IMAGENET_LOGITS = "imagenet_logits"


def normalization_name(crop: Crop | None) -> str:
    return f"normalize_{crop.size}_{crop.fraction}_{crop.interpolation}" if crop else "normalize"


def recorded_crop(model: keras.Model) -> Crop | None:
    for layer in all_layers(model):
        if match := re.fullmatch(r"normalize_(\d+)_([\d.]+)_(bilinear|bicubic)", layer.name):
            return Crop(int(match[1]), float(match[2]), match[3])
    return None


def has_imagenet_head(model: keras.Model) -> bool:
    return model.output_shape[-1] == 1000 and any(layer.name == IMAGENET_LOGITS for layer in all_layers(model))


def set_normalization(model: keras.Model, mean: np.ndarray, deviation: np.ndarray) -> None:
    """Makes the model subtract `mean` from each channel and divide by `deviation`."""
    layer = next(layer for layer in reversed(model.layers) if layer.name.startswith("normalize"))
    layer.set_weights([mean, np.square(deviation), np.array(0)])
    layer.finalize_state()
