"""Class-activation heat maps (Grad-CAM, which is Zhou et al.'s CAM where the head is one dense layer)."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import matplotlib
import numpy as np
import tensorflow as tf
from PIL import Image, PngImagePlugin

from keras_resnet.data.sources.listing import HEAT_MAP_MARK
from keras_resnet.inference.folded import Folded
from keras_resnet.inference.network import Network
from keras_resnet.inference.prediction import pixels_of
from keras_resnet.support import files
from keras_resnet.support.errors import UserError
from keras_resnet.tasks import MULTI_LABEL

_HEADS = (keras.layers.GlobalAveragePooling2D, keras.layers.GlobalMaxPooling2D, keras.layers.Flatten)


def heat_function(classifier: Network) -> Callable[[np.ndarray, int], np.ndarray]:
    """From one crop and a class to the evidence for that at each place of the last feature map, from 0 to 1."""

    @tf.function(autograph=False)
    def evidence(pixels: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        maps: list[tf.Tensor] = []
        logits: list[tf.Tensor] = []

        def watch(operation: keras.Operation, x: Any) -> None:
            if isinstance(operation, _HEADS) and x.shape.rank == 4 and max(x.shape[1:3]) > 1:
                maps.append(x)
            if getattr(operation, "activation", None) is keras.activations.sigmoid and not operation.weights:
                logits.append(x)

        probabilities = Folded(classifier.model, watch=watch)(pixels[None])[0]
        if not maps:
            raise UserError("heat maps need a model that pools or flattens a feature map")
        # The log-odds, unlike the probability, still have a gradient when the model is sure.
        own = probabilities[number]
        others = (
            1 - own
            if classifier.task == MULTI_LABEL
            else tf.reduce_sum(probabilities * (1 - tf.one_hot(number, probabilities.shape[0])))
        )
        odds = (
            logits[-1][0, number]
            if logits and classifier.task == MULTI_LABEL
            else tf.math.log(own) - tf.math.log(others + 1e-30)
        )
        (gradient,) = tf.gradients(odds, maps[-1])
        return tf.reduce_sum(maps[-1] * tf.reduce_mean(gradient, (1, 2), keepdims=True), -1)[0]

    def heat(pixels: np.ndarray, number: int) -> np.ndarray:
        positive = np.maximum(evidence(pixels, np.array(number, np.int32)).numpy(), 0)
        return positive / (positive.max() or 1)

    return heat


def overlay(pixels: np.ndarray, heat: np.ndarray) -> Image.Image:
    height, width, _ = pixels.shape
    zoom = max(224 / max(height, width), 1)
    size = round(width * zoom), round(height * zoom)
    smooth = np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BICUBIC)).clip(0, 1)
    colours = Image.fromarray(matplotlib.colormaps["turbo"](smooth, bytes=True)[..., :3])
    return Image.blend(Image.fromarray(pixels).resize(size), colours, 0.45)


def _subjects(classifier: Network, pixels: np.ndarray) -> Iterator[tuple[int, str]]:
    """The best class or each chosen tag, with what its file's name ends in."""
    probabilities = classifier.live_scorer()(pixels[None]).probabilities[0]
    chosen = np.flatnonzero(classifier.description.chosen(probabilities))
    for number in chosen if len(chosen) else [probabilities.argmax()]:
        tag = re.sub(r"[^\w-]+", "_", classifier.class_names[number])[:20]
        yield int(number), f".{tag}" if classifier.task == MULTI_LABEL else ""


def write_heatmaps(classifier: Network, paths: list[str], out: Path) -> None:
    """A PNG for each readable image, or for each of its tags, in the new folder `out`."""
    heat, taken, mark = heat_function(classifier), set[str](), PngImagePlugin.PngInfo()
    mark.add_text("Software", HEAT_MAP_MARK)
    with files.staged_folder(out) as draft:
        for position, path in enumerate(paths, 1):
            pixels = pixels_of(path, classifier.crop)
            for number, ending in _subjects(classifier, pixels):
                name = Path(path).stem.encode(errors="replace")[:150].decode(errors="ignore") + ending
                while name.casefold() in taken:
                    name = f"{name}-{position}"
                taken.add(name.casefold())
                overlay(pixels, heat(pixels, number)).save(draft / f"{name}.png", pnginfo=mark)
