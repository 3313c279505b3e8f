"""What a network costs, counted on its real graph."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import keras

from keras_resnet import __version__
from keras_resnet.models.applications import create_model
from keras_resnet.models.spec import LISTED
from keras_resnet.models.tuned.layers import all_layers
from keras_resnet.support import files
from keras_resnet.support.console import progress


class Cost(NamedTuple):
    parameters: int  # trainable ones, as torchvision and the paper count them
    multiply_adds: int  # of the convolutions and dense layers, for one image
    image_size: int


def shapes_only(name: str, **options: Any) -> keras.Model:
    """A model whose weights are never allocated.

    Keras lists such weights for each thread, and allocates them all at that thread's next stateless call.
    """

    def build() -> keras.Model:
        with keras.StatelessScope(initialize_variables=False):
            return create_model(name, weights=None, **options)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(build).result()


def cost(model: keras.Model | str) -> Cost:
    """The cost of a model with a fixed input size, or of the architecture with this name."""
    if isinstance(model, str):
        return cost(shapes_only(model))
    multiply_adds = sum(
        math.prod(layer.kernel.shape) * math.prod(layer.output.shape[1:-1])
        for layer in all_layers(model)
        if isinstance(layer, keras.layers.Conv2D | keras.layers.Dense)
    )
    return Cost(sum(math.prod(w.shape) for w in model.trainable_weights), multiply_adds, model.input_shape[1])


def listed_costs() -> dict[str, Cost]:
    """Of each listed architecture. Building them all takes a while, so the counts are cached."""
    path = files.cache_folder() / f"costs-{__version__}.json"
    known = json.loads(path.read_bytes()) if path.is_file() else {}
    if missing := [name for name in LISTED if name not in known]:
        known |= {name: cost(name) for name in progress("Counting", len(missing), "networks", iterable=missing)}
        files.write_text(path, json.dumps(known))
    return {name: Cost(*known[name]) for name in LISTED}
