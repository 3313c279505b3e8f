"""Class-activation heat maps (Grad-CAM, which is Zhou et al.'s CAM where the head is one dense layer)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import matplotlib
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_resnet.inference.classifier import Classifier
from keras_resnet.inference.folded import Folded
from keras_resnet.inference.prediction import read_file
from keras_resnet.support import files
from keras_resnet.support.errors import UserError

_HEADS = (keras.layers.GlobalAveragePooling2D, keras.layers.GlobalMaxPooling2D, keras.layers.Flatten)


def heat_function(classifier: Classifier) -> Callable[[np.ndarray], np.ndarray]:
    """From one crop to the evidence for its best class at each place of the last feature map, from 0 to 1."""

    @tf.function(autograph=False)
    def evidence(pixels: tf.Tensor) -> tf.Tensor:
        maps: list[tf.Tensor] = []

        def watch(operation: keras.Operation, x: Any) -> None:
            if isinstance(operation, _HEADS) and x.shape.rank == 4 and x.shape[1] > 1:
                maps.append(x)

        probabilities = Folded(classifier.model, watch=watch)(pixels[None])[0]
        if not maps:
            raise UserError("heat maps need a model that pools or flattens a feature map")
        # The log-odds, unlike the probability, still have a gradient when the model is sure.
        best, others = tf.split(tf.sort(probabilities, direction="DESCENDING"), [1, -1])
        (gradient,) = tf.gradients(tf.math.log(best) - tf.math.log(tf.reduce_sum(others) + 1e-30), maps[-1])
        return tf.reduce_sum(maps[-1] * tf.reduce_mean(gradient, (1, 2), keepdims=True), -1)[0]

    def heat(pixels: np.ndarray) -> np.ndarray:
        positive = np.maximum(evidence(pixels).numpy(), 0)
        return positive / (positive.max() or 1)

    return heat


def overlay(pixels: np.ndarray, heat: np.ndarray) -> Image.Image:
    size = (max(len(pixels), 224),) * 2
    smooth = np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BICUBIC)).clip(0, 1)
    colours = Image.fromarray(matplotlib.colormaps["turbo"](smooth, bytes=True)[..., :3])
    return Image.blend(Image.fromarray(pixels).resize(size), colours, 0.45)


def write_heatmaps(classifier: Classifier, paths: list[str], out: Path) -> None:
    """A PNG for each readable image, in the new folder `out`."""
    heat, taken = heat_function(classifier), set[str]()
    with files.staged(out) as draft:
        draft.mkdir()
        for number, path in enumerate(paths, 1):
            pixels = classifier.crop.pixels(read_file(path))
            name = Path(path).stem[:200]
            while name.casefold() in taken:
                name = f"{name}-{number}"
            taken.add(name.casefold())
            overlay(pixels, heat(pixels)).save(draft / f"{name}.png")
