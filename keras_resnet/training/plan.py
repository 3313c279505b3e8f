"""The whole plan of a run, as a pure function of the settings, a summary of the data, and the hardware."""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from keras_resnet.data.feed.batches import steps_per_epoch
from keras_resnet.data.opening import DEFAULT_SIDE
from keras_resnet.data.split import Split
from keras_resnet.data.summary import Summary
from keras_resnet.images.crop import THUMBNAIL, Crop, Size, shape_of
from keras_resnet.models.spec import ModelSpec
from keras_resnet.support.errors import UserError
from keras_resnet.training import recipes
from keras_resnet.training.lengths import for_length
from keras_resnet.training.origins import Origin, is_checkpoint, is_stored_model, spec_of_version1
from keras_resnet.training.recipes import Recipe, Values

_IMAGES_PER_DEVICE = 64  # at 224 pixels, above which gradients are accumulated
_WIDE = 1.6  # the aspect from which a centre crop loses more than a third of an image
_MEASURED = ("fit", "flip", "flip_vertical", "min_area")


@dataclass(frozen=True)
class Hardware:
    devices: int
    name: str
    precision: str  # the fastest
    reason: str


@dataclass(frozen=True)
class Plan:
    """`undecided` names the settings that fine-tuning will choose by trying them; `reasons` say why for the chosen."""

    recipe: Recipe
    spec: ModelSpec
    crop: Crop
    undecided: Sequence[str] = ()
    reasons: dict[str, str] = field(default_factory=dict)

    @property
    def sides(self) -> tuple[int, int]:
        """The shorter side to store training images at, and the least that will do."""
        wanted, least = self.recipe.sides(self.recipe.image_size)
        return max(wanted, DEFAULT_SIDE), least

    def decided(self, choices: Values, reasons: dict[str, str]) -> "Plan":
        recipe = replace(self.recipe, **choices)
        undecided = [name for name in self.undecided if name not in choices]
        return Plan(recipe, self.spec, replace(self.crop, fit=recipe.fit), undecided, self.reasons | reasons)

    def as_json(self) -> Values:
        return asdict(self)

    @classmethod
    def from_run(cls, record: Values, crop_of_version1: Crop | None) -> "Plan":
        recipe = Recipe(**record["recipe"])
        if "spec" not in record:
            crop = replace(crop_of_version1 or Crop.default(recipe.image_size), size=recipe.image_size)
            reasons = {"precision": record["environment"]["precision_reason"]}
            return cls(recipe, spec_of_version1(record["recipe"]), crop, reasons=reasons)
        spec, crop = ModelSpec.from_json(record["spec"]), Crop(**record["crop"])
        return cls(recipe, spec, crop, record["undecided"], record["reasons"])


def make_plan(settings: Values, origin: Origin, data: Summary, hardware: Hardware) -> Plan:
    """Its length is for about the right number of images, until `with_split` is told how many there are."""
    images = data.to_train_on(settings.get("validation_fraction", Recipe.validation_fraction))
    name, size = _recipe_name(settings, origin, images), settings.get("image_size") or _image_size(origin, data)
    reasons = {"precision": "as asked" if "precision" in settings else hardware.reason}
    view = _view(settings, origin, data, name, reasons)
    values: Values = {"recipe": name, "precision": hardware.precision, "calibrate": True}
    values |= recipes.usual(name, size, view.get("fit", "centre")) | view
    if origin.weights != "none" or not origin.spec.has_shortcuts:
        values.pop("zero_init", None)
    reference = {key: values[key] for key in ("learning_rate", "batch_size")}
    if name == "finetune":
        values |= _effort(images, size)
    values |= _batch(values, settings, images, hardware.devices, size)
    values |= _rate(values, settings, reference)
    values |= settings | {"model": origin.spec.name, "weights": origin.weights, "image_size": size}
    recipe, spec = Recipe(**values), origin.spec
    if recipe.grow and spec.family == "rival":
        raise UserError(f"{spec.name} takes images of one size only; received grow={recipe.grow}")

    crop = replace(origin.crop or Crop.default(size), size=size, fit=recipe.fit)
    undecided = [key for key in _MEASURED if name == "finetune" and key not in settings and key not in reasons]
    if name == "finetune" and is_checkpoint(origin.weights):  # ImageNet's habit of losing the border is not the data's
        spec, crop = replace(spec, pools_maximum=True), replace(crop, fraction=1.0)
    return with_images(Plan(recipe, spec, crop, undecided, reasons), settings, images)


def _recipe_name(settings: Values, origin: Origin, images: int) -> str:
    pretrained = origin.weights != "none"
    name: str = settings.get("recipe") or ("finetune" if pretrained else "modern" if images >= 200_000 else "fast")
    if name == "finetune" and not pretrained:
        raise UserError("the finetune recipe needs pretrained weights; received weights='none'")
    if name != "finetune" and settings.get("unfreeze", "all") != "all":
        raise UserError(f"unfreeze is a setting of the finetune recipe; received recipe={name!r}")
    return name


def _image_size(origin: Origin, data: Summary) -> Size:
    if origin.crop and is_checkpoint(origin.weights) and data.shorter_side <= THUMBNAIL:
        # Thumbnails gain more from further epochs than from being enlarged all the way.
        return min(128 if data.shorter_side <= 48 else 160, max(origin.crop.shape))
    if origin.crop:
        return origin.crop.size
    small = origin.spec.image_size <= THUMBNAIL and data.shorter_side <= THUMBNAIL
    return max(data.shorter_side, 8) if small else origin.spec.image_size


def _effort(images: int, size: Size) -> Values:
    """Fine-tuning takes more passes over few or small images, and larger batches of many."""
    epochs = 4 * (700 / images) ** 0.25 * min(max(224**2 / math.prod(shape_of(size)), 1), 3) ** 0.4
    batch = 16 if images < 4000 else 32 if images < 30_000 else 64
    return {"epochs": min(max(round(epochs), 2), 8), "batch_size": batch}


def _view(settings: Values, origin: Origin, data: Summary, recipe: str, reasons: dict[str, str]) -> Values:
    """What can be said of the fit and the flips without trying them."""
    values: Values = {}
    if "fit" in settings:
        values["fit"] = settings["fit"]
    elif origin.crop and is_stored_model(origin.weights):
        values["fit"], reasons["fit"] = origin.crop.fit, "the earlier model has it"
    elif recipe not in ("finetune", "paper") and not 1 / _WIDE < data.aspect / _aspect(settings) < _WIDE:
        values["fit"], reasons["fit"] = "stretch", "the images are so long that a centre crop would lose much of them"
    sided = [name for name in data.class_names if re.search(r"(?<![a-z])(left|right)(?![a-z])", name.lower())]
    if len(sided) > 1 and "flip" not in settings:
        values["flip"], reasons["flip"] = "none", f"a mirror would turn {sided[0]!r} into another class"
    return values


def _aspect(settings: Values) -> float:
    height, width = shape_of(settings.get("image_size", 1))
    return width / height


def _batch(values: Values, settings: Values, images: int, devices: int, size: Size) -> Values:
    unit = devices * settings.get("accumulate", 1)
    few = 2 ** int(math.log2(max(images // 8, 8)))  # leaves a small dataset several steps in each epoch
    batch = settings.get("batch_size") or math.ceil(min(values["batch_size"], few) / unit) * unit
    if batch % unit:
        raise UserError(f"batch_size must be a multiple of {unit}, the devices times accumulate; received {batch}")
    share, fits = batch // devices, max(_IMAGES_PER_DEVICE * 224**2 // math.prod(shape_of(size)), 8)
    parts = next(n for n in range(1, share + 1) if share % n == 0 and (share // n <= fits or n == share))
    return {"batch_size": batch, "accumulate": parts if share // parts >= 8 else 1}  # BatchNorm needs that many


def _rate(values: Values, settings: Values, reference: Values) -> Values:
    """`reference` has the recipe's rate, and the batch that it is for."""
    own: str = values.get("optimizer", "sgd")
    optimizer: str = settings.get("optimizer", own)
    changed: Values = {}
    if recipes.OPTIMIZERS[optimizer] != recipes.OPTIMIZERS[own]:  # the recipe's rate would mean something else
        reference = recipes.OPTIMIZERS[optimizer]
        changed = {key: reference.get(key, recipes.SETTINGS[key].default) for key in ("weight_decay", "sgd_rate_ratio")}
    # Linear for SGD (arXiv 1706.02677); the square root for optimisers that normalise their updates.
    factor = (values["batch_size"] / reference["batch_size"]) ** (1 if optimizer in ("sgd", "nesterov") else 0.5)
    return changed | {"learning_rate": round(reference["learning_rate"] * factor, 10)}


def with_split(plan: Plan, settings: Values, train: Split) -> Plan:
    """The plan with what only the prepared training images can tell."""
    if "shuffle" not in settings and train.is_far:
        plan = plan.decided({"shuffle": "pieces"}, {"shuffle": "the images lie across a network"})
    repeats = len(train) / len(np.unique(train.groups))
    if plan.recipe.recipe == "finetune" and "learning_rate" not in settings and repeats >= 2:
        reason = f"with {repeats:.1f} images in a group, the full rate would learn the groups by heart"
        plan = plan.decided({"learning_rate": plan.recipe.learning_rate / 2}, {"learning_rate": reason})
    return with_images(plan, settings, len(train))


def with_images(plan: Plan, settings: Values, images: int) -> Plan:
    """The plan with the steps, and what depends on them, for this many training images."""
    per_epoch = steps_per_epoch(images, plan.recipe.batch_size)
    steps = settings.get("steps") or plan.recipe.epochs * per_epoch
    recipe = replace(plan.recipe, steps=steps, epochs=math.ceil(steps / per_epoch))
    following = {
        name: value for name, value in for_length(recipe, plan.spec, per_epoch).items() if name not in settings
    }
    return replace(plan, recipe=replace(recipe, **following))
