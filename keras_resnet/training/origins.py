"""Which network a run trains, and what its starting weights bring with them. It needs no Keras."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from keras_resnet.data.store.seen import Seen
from keras_resnet.data.summary import Summary
from keras_resnet.images.crop import THUMBNAIL, Crop, shape_of
from keras_resnet.inference import locations
from keras_resnet.inference.description import read_description, read_member
from keras_resnet.models.pretrained import checkpoints
from keras_resnet.models.spec import ModelSpec, parse
from keras_resnet.support import files
from keras_resnet.support.errors import UserError

WORDS = ("imagenet", "none")  # never paths, although many people have a folder called imagenet
KERAS_WEIGHTS = ".weights.h5"
_FROM_SCRATCH = 500_000  # images, from which pretrained weights are no longer the default
_TRANSFERS_BEST = "resnet50d"


@dataclass(frozen=True)
class Origin:
    spec: ModelSpec
    weights: str  # as `Recipe` has them
    crop: Crop | None = None  # that the weights are used to
    seen: Seen = field(default_factory=Seen)  # by an earlier run


def is_stored_model(weights: str) -> bool:
    return weights not in WORDS and (weights.endswith(".keras") or Path(weights).is_dir())


def is_checkpoint(weights: str) -> bool:
    """Whether these are timm's."""
    return weights != "none" and not is_stored_model(weights) and not weights.endswith(KERAS_WEIGHTS)


def find_origin(settings: dict[str, Any], data: Summary) -> Origin:
    """The user's model and weights where given, else those that suit the data."""
    model, weights = settings.get("model"), settings.get("weights")
    options: dict[str, Any] = {name: settings.get(name) for name in ("shortcut", "span")}
    if weights and is_stored_model(weights):
        return _earlier(weights, model, options)
    if model and checkpoints.names_a_checkpoint(model):
        (model, _), weights = checkpoints.find_weights(model, weights or "imagenet"), model
    elif model is None and weights and is_checkpoint(weights) and checkpoints.names_a_checkpoint(weights):
        model = checkpoints.fetch(weights).architecture
    if weights is None:
        model, weights = _default_weights(model, settings, data)
    if model is None:
        model = "resnet20" if weights == "none" and _are_thumbnails(settings, data) else "resnet50"
    if not is_checkpoint(weights):
        return Origin(parse(model, **options), weights)
    spec = parse(model, imagenet=True, **options)
    return Origin(spec, weights, checkpoints.find_weights(model, weights)[1].crop)


def _are_thumbnails(settings: dict[str, Any], data: Summary) -> bool:
    return min(data.shorter_side, max(shape_of(settings.get("image_size", data.shorter_side)))) <= THUMBNAIL


def _default_weights(model: str | None, settings: dict[str, Any], data: Summary) -> tuple[str | None, str]:
    asked = settings.get("recipe") == "finetune"
    altered = any(settings.get(option) for option in ("shortcut", "span"))
    if not asked and ("recipe" in settings or altered or data.images >= _FROM_SCRATCH):
        return model, "none"
    if not asked and model is None and max(shape_of(settings.get("image_size", 224))) <= THUMBNAIL:
        return model, "none"  # ImageNet's networks see next to nothing at such a size
    model = model or _TRANSFERS_BEST
    known = [checkpoint.name for checkpoint in checkpoints.checkpoints_of(model)]
    return model, checkpoints.FOR_TRANSFER.get(model, known[0]) if known else "none"


def _earlier(weights: str, model: str | None, options: dict[str, Any]) -> Origin:
    kind, path = locations.find_model(weights)
    if kind != "keras":
        raise UserError(f"{weights} is an export; training goes on from a run folder or a .keras file")
    description = read_description(path)
    spec = description.spec if description and description.spec else _spec_without_description(path, model)
    if model and model != spec.name:
        raise UserError(f"{path} holds {spec.name}, not {model}")
    origin = Origin(spec.with_options(**options), weights)
    return replace(origin, crop=description.crop, seen=description.seen) if description else origin


def _spec_without_description(path: Path, model: str | None) -> ModelSpec:
    """For a run of release 1.0, or a file of `model.save`. That the layers fit is checked when they are copied."""
    if files.is_ours("run", run := path.with_name(locations.RUN)):
        return spec_of_version1(files.read_json("run", run)["recipe"])
    try:
        config = json.loads(read_member(path, "config.json") or b"")["config"]
    except (ValueError, KeyError):
        raise UserError(f"Keras cannot open {path}: it is damaged or cut short, or no .keras file") from None
    names = {layer["config"].get("name") for layer in config.get("layers", ())}
    return replace(parse(model or config["name"], imagenet="stem_pool" in names), pools_maximum="pooled" in names)


def spec_of_version1(recipe: dict[str, Any]) -> ModelSpec:
    options = {name: recipe[name] for name in ("shortcut", "span")}
    return parse(recipe["model"], imagenet=is_checkpoint(recipe["weights"]), **options)
