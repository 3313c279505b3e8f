"""The network that a run starts from."""

import itertools
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.feed.batches import CentreCrops
from keras_resnet.images.decoding import THUMBNAIL, Crop
from keras_resnet.inference import locations
from keras_resnet.inference.classifier import Classifier
from keras_resnet.models import provenance
from keras_resnet.models.applications import KERAS_FILES, create_model, find_weights
from keras_resnet.models.architectures import architecture
from keras_resnet.models.pretrained import checkpoints
from keras_resnet.support.errors import UserError
from keras_resnet.training.recipes import Recipe

_WORDS = ("imagenet", "none")  # never paths, although many people have a folder called imagenet
_FROM_SCRATCH = 500_000  # images, from which pretrained weights are no longer the default


def _is_stored_model(weights: str) -> bool:
    return weights not in _WORDS and (weights.endswith(".keras") or Path(weights).is_dir())


def model_settings(settings: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """The model, weights and image size: the user's where given, else those that suit the data."""
    index = data.split("train").index
    side = int(np.median(np.minimum(index["height"], index["width"])))
    model, weights = settings.get("model"), settings.get("weights")
    weights = weights and ("none" if str(weights).lower() == "none" else str(weights))
    size = None
    if weights and weights not in _WORDS and Path(weights).expanduser().exists():
        weights = str(Path(weights).expanduser().resolve())
    if weights and _is_stored_model(weights):
        earlier = Classifier.load(weights)
        model, size = model or earlier.model.name, earlier.crop.size
    elif model is None and weights and not weights.endswith(KERAS_FILES) and ("." in weights or "/" in weights):
        model = checkpoints.fetch(weights).architecture
    if model is None:
        small = min(side, settings.get("image_size", side)) <= THUMBNAIL
        model = (
            "resnet20" if small and weights in (None, "none") and settings.get("recipe") != "finetune" else "resnet50"
        )
    if "." in model or "/" in model:
        (model, _), weights = find_weights(model, weights or "imagenet"), model
    if weights is None:
        altered = any(settings.get(option) for option in ("shortcut", "span"))
        suits = settings.get("recipe", "finetune") == "finetune" and len(index) < _FROM_SCRATCH and not altered
        weights = "imagenet" if suits and checkpoints.checkpoints_of(model) else "none"
    if weights != "none" and not _is_stored_model(weights) and not weights.endswith(KERAS_FILES):
        size = find_weights(model, weights)[1].crop.size
    elif size is None:
        size = architecture(model).image_size
        if size <= THUMBNAIL and side <= THUMBNAIL:
            size = max(side, 8)
    return {"image_size": size, **settings, "model": model, "weights": weights}


def initial_classifier(recipe: Recipe, data: Dataset) -> Classifier:
    """The same network each time for the same recipe, under the caller's precision and strategy."""
    stored = _is_stored_model(recipe.weights)
    state = random.getstate()
    random.seed(recipe.seed)  # where Keras draws the seed of each initializer and dropout layer
    try:
        network = create_model(
            recipe.model,
            weights=None if stored or recipe.weights == "none" else recipe.weights,
            input_shape=(recipe.image_size, recipe.image_size, 3),
            classes=len(data.class_ids),
            shortcut=recipe.shortcut,
            span=recipe.span,
            stochastic_depth=recipe.stochastic_depth,
            zero_init=recipe.zero_init,
        )
    finally:
        random.setstate(state)
    crop = provenance.recorded_crop(network)
    if stored:
        crop = _continue_from(network, recipe.weights, data)
    crop = replace(crop, size=recipe.image_size) if crop else Crop.default(recipe.image_size)
    if recipe.weights == "none":
        _scale_branches(network, recipe.branch_scale)
        split = data.split("train")  # stored in a random order, so its first images are a fair sample
        sample = CentreCrops(split, replace(crop, size=32))[
            np.arange(min(len(split), 1024 if crop.size <= THUMBNAIL else 128))
        ]
        provenance.set_normalization(network, sample.mean((0, 1, 2)), np.maximum(sample.std((0, 1, 2)), 1))
    return Classifier(network, data.class_ids, crop, data.held_out)


def _scale_branches(network: keras.Model, scale: float) -> None:
    """Scales the last BatchNorm of each residual branch. Pre-activation branches end without one."""
    names = {layer.name: layer for layer in network.layers}
    for block in (name.removesuffix("_add") for name in names if name.endswith("_add")):
        if f"{block}_out" in names:
            last = next(names[f"{block}_bn{i}"] for i in itertools.count(1) if f"{block}_bn{i + 1}" not in names)
            last.gamma.assign(last.gamma * scale)


def head_of(network: keras.Model) -> keras.layers.Dense:
    return network.layers[-2]


def _continue_from(network: keras.Model, source: str, data: Dataset) -> Crop:
    """Copies the weights of an earlier model; those of its head too, if it had the same classes."""
    earlier = Classifier.load(source)
    theirs, ours = ([layer for layer in model.layers if layer.weights] for model in (earlier.model, network))
    if earlier.class_ids != data.class_ids:
        theirs, ours = theirs[:-1], ours[:-1]
    if [[w.shape for w in layer.weights] for layer in theirs] != [[w.shape for w in layer.weights] for layer in ours]:
        raise UserError(f"{locations.find_model(source)[1]} holds another network than {network.name}")
    for given, layer in zip(theirs, ours, strict=True):
        layer.set_weights(given.get_weights())
    ours[0].finalize_state()
    return earlier.crop
