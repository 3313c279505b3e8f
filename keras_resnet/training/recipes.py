"""Training settings as data. A name gives the defaults, and any setting can be overridden."""

import math
import re
from dataclasses import dataclass, fields
from typing import Any

from keras_resnet.data.feed.augmentation import Augmentation, setting
from keras_resnet.images.decoding import THUMBNAIL
from keras_resnet.support.errors import UserError, check_choice, check_range

UNFREEZE = ("auto", "head", "last", "all")
_IMAGES_PER_DEVICE = 64  # at 224 pixels, above which gradients are accumulated


@dataclass(frozen=True, kw_only=True)
class Recipe(Augmentation):
    """Everything that decides a run's weights. `resolve` fills it in; the defaults here are plain SGD's."""

    recipe: str = setting("paper", "'paper', 'modern', 'fast' or 'finetune'; by default the one that suits the data")
    model: str = setting("resnet50", "a name from `keras-resnet models`; resnet50, or resnet20 for thumbnails")
    weights: str = setting("none", "'imagenet', 'none', a hub name, a run, or a weights file")
    shortcut: str | None = setting(None, "'A', 'B', 'C', 'D', 'gated' or 'none', in place of the model's own")
    span: int | None = setting(None, "how many layers a shortcut skips, in place of the model's own")
    stochastic_depth: float = setting(0.0, "how often the last block is dropped")
    zero_init: bool = setting(False, "start each residual branch at zero")
    branch_scale: float = setting(1.0, "without pretrained weights, how strong each residual branch starts")
    image_size: int = setting(224, "the side of the network's input")

    epochs: int = setting(1, "passes over the training images")
    steps: int = setting(1, "weight updates, in place of --epochs")
    batch_size: int = setting(256, "images in each update, over all devices")
    accumulate: int = setting(1, "the number of parts in which a device works through its share of a batch")
    optimizer: str = setting("sgd", "'sgd', 'nesterov', 'muon' or 'adamw'")
    learning_rate: float = setting(0.1, "the peak rate; by default it follows the batch size")
    sgd_rate_ratio: float = setting(1.0, "with muon, the rate of BatchNorm and the head over that of the kernels")
    momentum: float = setting(0.9, "the optimiser's momentum")
    weight_decay: float = setting(0.0, "L2 decay, which passes through the momentum; decoupled for adamw")
    decay_all: bool = setting(False, "decay BatchNorm and biases too")
    schedule: str = setting("cosine", "'cosine', 'linear', 'half' (cuts at 1/2 and 3/4) or 'thirds' (at 1/3 and 2/3)")
    warmup: float = setting(0.0, "the share of the steps over which the rate rises")
    label_smoothing: float = setting(0.0, "the probability that is spread over all classes")
    average: float = setting(0.0, "keep a moving average of the weights, over about this share of the steps")
    unfreeze: str = setting(
        "all", "what finetune trains: 'head', 'last' (stage), 'all', or 'auto' for as far as it pays"
    )

    sync_batch_norm: bool = setting(False, "take BatchNorm's statistics over all devices")
    precision: str = setting("float32", "'float32', 'mixed_bfloat16' or 'mixed_float16'; by default the fastest here")
    validation_fraction: float = setting(0.1, "the share to hold out where the data has no validation split")
    seed: int = setting(0, "fixes the initial weights, the order of the images and the augmentation")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, accepted in {
            "recipe": _PHOTOS,
            "optimizer": ("sgd", "nesterov", "muon", "adamw"),
            "schedule": ("cosine", "linear", "half", "thirds"),
            "precision": ("float32", "mixed_bfloat16", "mixed_float16"),
            "unfreeze": UNFREEZE,
            **dict.fromkeys(("zero_init", "decay_all", "sync_batch_norm"), (False, True)),
        }.items():
            check_choice(name, getattr(self, name), accepted)
        for name, highest in (("epochs", 10**9), ("steps", 10**9), ("batch_size", 1 << 20), ("accumulate", 1 << 16)):
            check_range(name, getattr(self, name), 1, highest, whole=True)
        check_range("image_size", self.image_size, 8, 4096, whole=True)
        check_range("seed", self.seed, 0, 2**31 - 1, whole=True)
        for name in ("learning_rate", "sgd_rate_ratio", "weight_decay", "branch_scale"):
            check_range(name, getattr(self, name), 0, 10**9)
        for name in ("momentum", "warmup", "label_smoothing", "average", "stochastic_depth", "validation_fraction"):
            check_range(name, getattr(self, name), 0, 0.999)

    @property
    def rough_dtype(self) -> str:
        """For work beside the training step. It has no loss scaling, which float16 would need."""
        return "bfloat16" if self.precision == "mixed_bfloat16" else "float32"


SETTINGS = {field.name: field for field in fields(Recipe)}

# Each rate is for the batch size beside it.
_PHOTOS: dict[str, dict[str, Any]] = {
    # Section 3.4. Its cuts came "when the error plateaus", which in Figure 4 is near a third and two thirds.
    "paper": {"epochs": 120, "batch_size": 256, "learning_rate": 0.1, "weight_decay": 1e-4, "decay_all": True,
              "schedule": "thirds", "crop": "jitter", "colour": 0.1},
    "modern": {"epochs": 200, "batch_size": 256, "learning_rate": 0.1, "optimizer": "nesterov", "weight_decay": 5e-5,
               "warmup": 0.025, "label_smoothing": 0.1, "mixup": 0.2, "cutmix": 1.0, "trivial_augment": True,
               "erasing": 0.1, "average": 0.02, "zero_init": True},
    "fast": {"epochs": 30, "batch_size": 64, "learning_rate": 0.02, "optimizer": "muon", "sgd_rate_ratio": 2.5,
             "schedule": "linear", "warmup": 0.05, "label_smoothing": 0.1, "min_area": 0.35, "flip": "alternate",
             "momentum": 0.8, "branch_scale": 0.4},
    "finetune": {"epochs": 8, "batch_size": 32, "learning_rate": 1e-3, "optimizer": "adamw", "weight_decay": 0.01,
                 "warmup": 0.1, "min_area": 0.35, "unfreeze": "auto"},
}  # fmt: skip
_THUMBNAILS: dict[str, dict[str, Any]] = {
    # Section 4.2: 64,000 steps over CIFAR's 50,000 images.
    "paper": {"epochs": 164, "batch_size": 128, "schedule": "half", "colour": 0.0},
    "modern": {"batch_size": 128, "weight_decay": 2e-4},
    "fast": {"epochs": 20, "batch_size": 128, "learning_rate": 0.04, "shift": 2},
    "finetune": {},
}


def check_settings(settings: dict[str, Any]) -> None:
    """Finds mistakes before any data is read."""
    for name in settings:
        check_choice("a setting", name, SETTINGS)
    if "epochs" in settings and "steps" in settings:
        raise UserError("give epochs or steps, not both")
    Recipe(**settings)


def resolve(settings: dict[str, Any], images: int, replicas: int) -> Recipe:
    """The recipe for this many training images. `settings` holds the model, weights, image size and precision."""
    pretrained = settings["weights"] != "none"
    name = settings.get("recipe") or ("finetune" if pretrained else "modern" if images >= 200_000 else "fast")
    if name == "finetune" and not pretrained:
        raise UserError("the finetune recipe needs pretrained weights; received weights='none'")
    if name != "finetune" and settings.get("unfreeze", "all") != "all":
        raise UserError(f"unfreeze is a setting of the finetune recipe; received recipe={name!r}")
    size = settings["image_size"]
    values = {"recipe": name, **_PHOTOS[name]}
    if size <= THUMBNAIL:
        values |= {"crop": "shift", **_THUMBNAILS[name]}
    residual = has_shortcuts(settings["model"], settings.get("shortcut"))
    if pretrained or not residual:
        values.pop("zero_init", None)
    if values.get("unfreeze") == "auto" and settings.keys() & {"epochs", "steps"}:
        values["unfreeze"] = "all"  # who asks for epochs expects them to be run

    unit = replicas * settings.get("accumulate", 1)
    few = 2 ** int(math.log2(max(images // 8, 8)))  # leaves a small dataset several steps in each epoch
    batch = settings.get("batch_size") or math.ceil(min(values["batch_size"], few) / unit) * unit
    if batch % unit:
        raise UserError(f"batch_size must be a multiple of {unit}, the devices times accumulate; received {batch}")
    share, fits = batch // replicas, max(_IMAGES_PER_DEVICE * 224**2 // size**2, 8)
    values["accumulate"] = next(n for n in range(1, share + 1) if share % n == 0 and (share // n <= fits or n == share))
    if share // values["accumulate"] < 8:  # BatchNorm needs more images than that
        values["accumulate"] = 1

    optimizer = settings.get("optimizer", values.get("optimizer", "sgd"))
    if _FAMILY[optimizer] != _FAMILY[values.get("optimizer", "sgd")]:  # the recipe's rate would mean something else
        donor = _PHOTOS[_FAMILY[optimizer]]
        values |= {key: donor.get(key, SETTINGS[key].default) for key in ("weight_decay", "sgd_rate_ratio")}
        rate, reference = donor["learning_rate"], donor["batch_size"]
    else:
        rate, reference = values["learning_rate"], values["batch_size"]
    # Linear for SGD (arXiv 1706.02677); the square root for optimisers that normalise their updates.
    values["learning_rate"] = round(rate * (batch / reference) ** (1 if _FAMILY[optimizer] == "modern" else 0.5), 10)

    per_epoch = math.ceil(images / batch)
    values |= {"batch_size": batch, **settings}
    values.setdefault("steps", values["epochs"] * per_epoch)
    values["epochs"] = math.ceil(values["steps"] / per_epoch)
    if name == "fast" and "shift" not in settings and values["epochs"] <= 4:
        values["shift"] = 1  # too short a run to overfit
    deep = _depth(settings["model"]) >= (26 if residual else 110)
    if name == "paper" and "warmup" not in settings and (deep or batch > reference):
        # Section 4.2 warms its 110 layers up for about 400 steps, and large batches need that too. So do
        # shallower ResNets: their sums grow with depth, and at 56 layers the full rate costs several epochs.
        values["warmup"] = min(max(400, 5 * per_epoch * (batch > reference)) / values["steps"], 0.2)
    return Recipe(**values)


# The recipe whose rate suits each optimiser.
_FAMILY = {"sgd": "modern", "nesterov": "modern", "muon": "fast", "adamw": "finetune"}


def has_shortcuts(model: str, shortcut: str | None) -> bool:
    """Told from the name, because this module is imported without Keras."""
    return shortcut != "none" if shortcut else not re.search("plain|vgg|prelu", model)


def _depth(model: str) -> int:
    """The depth of a CIFAR network, else 0."""
    match = re.fullmatch(r"(cifar_)?(?:resnet|plain)(\d+)(v2)?", model)
    return int(match[2]) if match and (match[1] or int(match[2]) not in (10, 18, 34, 50, 101, 152, 200)) else 0
