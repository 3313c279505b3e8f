"""The settings that a user gives: their one spelling, and whether a stored run has the same."""

import os
from pathlib import Path
from typing import Any

from keras_resnet.images.crop import as_size
from keras_resnet.training import recipes
from keras_resnet.training.origins import WORDS
from keras_resnet.training.recipes import Recipe

Settings = dict[str, Any]


def cleaned(settings: Settings) -> Settings:
    """None means the default, except for `weights`, where it means what it does in Keras. Paths become absolute."""
    if "weights" in settings:
        settings = {**settings, "weights": settings["weights"] or "none"}
    settings = {name: value for name, value in settings.items() if value is not None}
    for name in settings.keys() & {"model", "weights"}:
        text = os.fspath(settings[name]) if isinstance(settings[name], os.PathLike) else str(settings[name])
        is_path = text not in WORDS and (name == "weights" or "." in text) and Path(text).expanduser().exists()
        settings[name] = (
            str(Path(text).expanduser().resolve()) if is_path else "none" if text.lower() == "none" else text
        )
    if "image_size" in settings:
        settings["image_size"] = as_size(settings["image_size"], 8)
    recipes.check_settings(settings)
    return settings


def given_to(record: dict[str, Any]) -> Settings:
    """What a stored run was told. Run format 1 kept only the names."""
    given = record["given"]
    return cleaned(given if isinstance(given, dict) else {name: record["recipe"][name] for name in given})


def changes(record: dict[str, Any], settings: Settings, defaults: Recipe | None) -> list[str]:
    """How `settings` differ from those of a stored run. `defaults` is their recipe today, where they leave some out."""
    before, recipe = given_to(record), Recipe(**record["recipe"])
    now = {name: getattr(defaults, name) for name in before.keys() - settings.keys()} | settings
    if now.get("model") == recipe.weights:  # a checkpoint's name, which stands for both
        del now["model"]
    return [
        f"{name} was {getattr(recipe, name)!r} and is now {value!r}"
        for name, value in now.items()
        if value != before.get(name) and value != getattr(recipe, name)
    ]
