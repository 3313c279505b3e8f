"""The settings that follow the length of a run.

A run is planned for about the right number of images, and again for the true one. So no rule reads what it sets.
"""

from keras_resnet.images.crop import THUMBNAIL, shape_of
from keras_resnet.models.spec import ModelSpec
from keras_resnet.training import recipes
from keras_resnet.training.recipes import Recipe, Values

_REPAYS_GRAPHS = 20_000  # images in a run, from which smaller ones save more than their graphs take to build
_REPAYS_AUGMENTATION = 50  # epochs. It costs accuracy at 20, and published runs gain by it from about 100


def for_length(recipe: Recipe, spec: ModelSpec, steps_per_epoch: int) -> Values:
    """`recipe` has its steps and epochs."""
    match recipe.recipe:
        case "paper":
            return {"warmup": _paper_warmup(recipe, spec, steps_per_epoch)}
        case "modern":
            return _modern_augmentation(recipe)
        case "fast":
            return _fast_crops(recipe) | {"grow": _fast_growth(recipe, spec)}
    return {}


def _paper_warmup(recipe: Recipe, spec: ModelSpec, steps_per_epoch: int) -> float:
    """Section 4.2 warms its 110 layers up for about 400 steps, and large batches need that too.

    So do shallower ResNets: their sums grow with depth, and at 56 layers the full rate costs several epochs.
    """
    deep = spec.family == "cifar" and spec.depth > (20 if spec.has_shortcuts else 109)
    large = recipe.batch_size > recipes.usual("paper", recipe.image_size)["batch_size"]
    return min(max(400, 5 * steps_per_epoch * large) / recipe.steps, 0.2) if deep or large else 0.0


def _modern_augmentation(recipe: Recipe) -> Values:
    if recipe.epochs >= _REPAYS_AUGMENTATION:
        return recipes.HEAVY_AUGMENTATION
    return {name: recipes.SETTINGS[name].default for name in recipes.HEAVY_AUGMENTATION}


def _fast_crops(recipe: Recipe) -> Values:
    """A short run has no time to overfit, and so takes milder ones."""
    usual = recipes.usual("fast", recipe.image_size, recipe.fit)
    if recipe.crop == "shift":
        return {"shift": 1 if recipe.epochs <= 4 else usual.get("shift", Recipe.shift)}
    if recipe.crop == "resized":
        return {"min_area": max(usual["min_area"], 0.5 if recipe.epochs <= 10 else 0)}
    return {}


def _fast_growth(recipe: Recipe, spec: ModelSpec) -> float:
    large = min(shape_of(recipe.image_size)) >= 2 * THUMBNAIL
    can_grow = recipe.weights == "none" and spec.family == "imagenet" and large
    return 0.3 if can_grow and recipe.steps * recipe.batch_size >= _REPAYS_GRAPHS else 0.0
