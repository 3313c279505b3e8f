"""Training settings as data. A name gives the defaults, and any setting can be overridden."""

from dataclasses import dataclass, fields
from typing import Any

from keras_resnet.data.feed.augmentation import Augmentation, setting
from keras_resnet.images.crop import FITS, THUMBNAIL, Size, as_size, shape_of
from keras_resnet.support.errors import UserError, check_choice, check_range
from keras_resnet.support.hardware import PRECISIONS

Values = dict[str, Any]
UNFREEZE = ("auto", "head", "last", "late", "all")


@dataclass(frozen=True, kw_only=True)
class Recipe(Augmentation):
    """Everything that decides a run's weights. `plan.make_plan` fills it in.

    The defaults here are plain SGD's. A stored run lacks later settings, whose defaults so must change nothing.
    """

    recipe: str = setting("paper", "'paper', 'modern', 'fast' or 'finetune'; by default the one that suits the data")
    model: str = setting("resnet50", "a name from `keras-resnet models`; by default resnet50d with pretrained weights")
    weights: str = setting("none", "'imagenet', 'none', a hub name, a run, or a weights file")
    shortcut: str | None = setting(None, "'A', 'B', 'C', 'D', 'gated' or 'none', in place of the model's own")
    span: int | None = setting(None, "how many layers a shortcut skips, in place of the model's own")
    stochastic_depth: float = setting(0.0, "how often the last block is dropped")
    zero_init: bool = setting(False, "start each residual branch at zero")
    branch_scale: float = setting(1.0, "without pretrained weights, how strong each residual branch starts")
    structured_init: bool = setting(
        False, "from scratch, start the first filters at the images' patterns, later ones near the identity"
    )
    image_size: Size = setting(224, "the network's input, such as 224 or 192x320 (height by width)")
    grow: float = setting(0.0, "the share of the steps, from the start, that take smaller images and so less time")
    fit: str = setting(
        "centre", "how an image gets that shape: 'centre', 'stretch' or 'pad'; by default as suits the data"
    )
    balance: bool = setting(False, "make rare classes count as much as common ones")

    epochs: int = setting(1, "passes over the training images")
    steps: int = setting(1, "weight updates, in place of --epochs")
    batch_size: int = setting(256, "images in each update, over all devices")
    accumulate: int = setting(1, "the number of parts in which a device works through its share of a batch")
    optimizer: str = setting("sgd", "'sgd', 'nesterov', 'muon' or 'adamw'")
    learning_rate: float = setting(0.1, "the peak rate; by default it follows the batch size")
    sgd_rate_ratio: float = setting(1.0, "with muon, the rate of BatchNorm and the head over that of the kernels")
    muon_steps: int = setting(5, "how many Newton-Schulz steps make muon's updates orthogonal")
    momentum: float = setting(0.9, "the optimiser's momentum")
    weight_decay: float = setting(0.0, "L2 decay, which passes through the momentum; decoupled for adamw")
    decay_all: bool = setting(False, "decay BatchNorm and biases too")
    schedule: str = setting(
        "cosine", "'cosine', 'linear', 'trapezoid' (level, then linear), 'half' (cuts at 1/2 and 3/4) or 'thirds'"
    )
    warmup: float = setting(0.0, "the share of the steps over which the rate rises")
    label_smoothing: float = setting(0.0, "the probability that is spread over all classes")
    average: float = setting(0.0, "keep a moving average of the weights, over about this share of the steps")
    unfreeze: str = setting(
        "all", "what finetune trains: the 'head', the 'last' stage, the 'late' ones, 'all', or 'auto' for what pays"
    )
    frozen_batch_norm: bool = setting(False, "leave BatchNorm as the weights have it")
    stage_rate_ratio: float = setting(1.0, "the rate of each stage over that of the next")
    head_rate_ratio: float = setting(1.0, "the rate of the head over that of the last stage")
    calibrate: bool = setting(False, "scale the last logits so that the probabilities hold on the validation images")

    shuffle: str = setting("images", "'images', or 'pieces' of shards, the default in buckets and on network disks")
    sync_batch_norm: bool = setting(False, "take BatchNorm's statistics over all devices")
    precision: str = setting("float32", "'float32', 'mixed_bfloat16' or 'mixed_float16'; by default the fastest here")
    validation_fraction: float = setting(0.1, "the share to hold out where the data has no validation split")
    seed: int = setting(0, "fixes the initial weights, the order of the images and the augmentation")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, accepted in {
            "recipe": PHOTOS,
            "fit": FITS,
            "shuffle": ("images", "pieces"),
            "optimizer": ("sgd", "nesterov", "muon", "adamw"),
            "schedule": ("cosine", "linear", "trapezoid", "half", "thirds"),
            "precision": PRECISIONS,
            "unfreeze": UNFREEZE,
            **dict.fromkeys((name for name, field in SETTINGS.items() if field.type is bool), (False, True)),
        }.items():
            check_choice(name, getattr(self, name), accepted)
        for name, highest in (("epochs", 10**9), ("steps", 10**9), ("batch_size", 1 << 20), ("accumulate", 1 << 16)):
            check_range(name, getattr(self, name), 1, highest, whole=True)
        object.__setattr__(self, "image_size", as_size(self.image_size, 8))
        check_range("muon_steps", self.muon_steps, 1, 20, whole=True)
        check_range("seed", self.seed, 0, 2**31 - 1, whole=True)
        for name in (
            "learning_rate",
            "sgd_rate_ratio",
            "stage_rate_ratio",
            "head_rate_ratio",
            "weight_decay",
            "branch_scale",
        ):
            check_range(name, getattr(self, name), 0, 10**9)
        shares = ("momentum", "warmup", "grow", "label_smoothing", "average", "stochastic_depth", "validation_fraction")
        for name in shares:
            check_range(name, getattr(self, name), 0, 0.999)

    @property
    def rough_dtype(self) -> str:
        """For work beside the training step. It has no loss scaling, which float16 would need."""
        return "bfloat16" if self.precision == "mixed_bfloat16" else "float32"


SETTINGS = {field.name: field for field in fields(Recipe)}

HEAVY_AUGMENTATION: Values = {"mixup": 0.2, "cutmix": 1.0, "trivial_augment": True, "erasing": 0.1}
# Each rate is for the batch size beside it.
PHOTOS: dict[str, Values] = {
    # Section 3.4. Its cuts came "when the error plateaus", which in Figure 4 is near a third and two thirds.
    "paper": {"epochs": 120, "batch_size": 256, "learning_rate": 0.1, "weight_decay": 1e-4, "decay_all": True,
              "schedule": "thirds", "crop": "jitter", "colour": 0.1},
    "modern": {"epochs": 200, "batch_size": 256, "learning_rate": 0.1, "optimizer": "nesterov", "weight_decay": 5e-5,
               "warmup": 0.025, "label_smoothing": 0.1, "average": 0.02, "zero_init": True, **HEAVY_AUGMENTATION},
    "fast": {"epochs": 30, "batch_size": 64, "learning_rate": 0.02, "optimizer": "muon", "sgd_rate_ratio": 2.5,
             "schedule": "trapezoid", "warmup": 0.05, "label_smoothing": 0.1, "min_area": 0.35, "flip": "alternate",
             "momentum": 0.8, "muon_steps": 4, "average": 0.08, "branch_scale": 0.4, "structured_init": True},
    "finetune": {"batch_size": 16, "learning_rate": 2e-4, "optimizer": "adamw", "schedule": "linear", "warmup": 0.15,
                 "label_smoothing": 0.1, "min_area": 0.35, "flip": "alternate", "unfreeze": "auto",
                 "frozen_batch_norm": True, "stage_rate_ratio": 0.8, "head_rate_ratio": 0.05},
}  # fmt: skip
THUMBNAILS: dict[str, Values] = {
    # Section 4.2: 64,000 steps over CIFAR's 50,000 images.
    "paper": {"epochs": 164, "batch_size": 128, "schedule": "half", "colour": 0.0},
    "modern": {"batch_size": 128, "weight_decay": 2e-4},
    # What helps on photos costs ResNet-20 a point on CIFAR.
    "fast": {"epochs": 20, "batch_size": 128, "learning_rate": 0.04, "shift": 2, "schedule": "linear", "muon_steps": 5,
             "average": 0.0, "structured_init": False},
    "finetune": {},
}  # fmt: skip


def usual(name: str, size: Size, fit: str = "centre") -> Values:
    """The settings of the recipe with this name, before the data, the length and the hardware change any."""
    values = PHOTOS[name] | ({"crop": "shift", **THUMBNAILS[name]} if max(shape_of(size)) <= THUMBNAIL else {})
    if fit != "centre" and name != "finetune":  # the network will see whole images; finetune tries what suits them
        values["min_area"] = 0.8
    return values


def check_settings(settings: Values) -> None:
    """Finds mistakes before any data is read."""
    for name in settings:
        check_choice("a setting", name, SETTINGS)
    if "epochs" in settings and "steps" in settings:
        raise UserError("give epochs or steps, not both")
    Recipe(**settings)


# The rate, the batch that it is for, and the decay that suit each optimiser where the recipe has another.
OPTIMIZERS: dict[str, Values] = {
    **dict.fromkeys(("sgd", "nesterov"), {"learning_rate": 0.1, "batch_size": 256, "weight_decay": 5e-5}),  # noqa: RUF024
    "muon": {"learning_rate": 0.02, "batch_size": 64, "sgd_rate_ratio": 2.5},
    "adamw": {"learning_rate": 1e-3, "batch_size": 32, "weight_decay": 0.01},
}
