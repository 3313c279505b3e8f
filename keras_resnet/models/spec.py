"""Which network a name means. It needs no Keras, so that a run can be planned, and a model described, without it."""

import re
from dataclasses import dataclass, replace
from typing import Any

from keras_resnet.support.errors import UserError, check_choice, check_range

MAX_DEPTH = 2000
SHORTCUTS = ("A", "B", "C", "D", "gated", "none")
OPTIONS = ("version", "shortcut", "span", "squeeze_excite")

# Depth: blocks in each stage. 18 to 152 are the paper's Table 1.
_BASIC = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}
_BOTTLENECK = {
    14: (1, 1, 1, 1),
    26: (2, 2, 2, 2),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
# The letter after the depth: the stem's widths, and the shortcut (arXiv 1812.01187).
_LETTERS = {
    "": ((64,), "B"),
    "c": ((32, 32, 64), "B"),
    "d": ((32, 32, 64), "D"),
    "s": ((64, 64, 128), "B"),
    "t": ((24, 32, 64), "D"),
}
_RIVALS = {"vgg16": 16, "prelunet": 22}  # with their depths
_NAME = re.compile(
    r"(?P<prefix>cifar_|wide_)?(?P<se>se)?(?P<kind>resnet|resnext|plain)(?P<depth>\d{1,6})(?P<letter>[cdst]?)"
    r"(?P<version>v1|v2)?(?:_(?P<groups>\d{1,3})x(?P<group_width>\d{1,2})d|_(?P<widen>[1-9]))?"
)
_WRN = re.compile(r"wrn(?P<depth>\d{1,4})_(?P<widen>[1-9]\d?)")

# What `keras-resnet models` lists. Other depths and combinations of the same parts work too.
LISTED = (
    *(f"resnet{depth}" for depth in (18, 34, 50, 101, 152, 200)),
    *(f"resnet{depth}{variant}" for variant in ("v1", "v2", "d") for depth in (50, 101, 152)),
    *("plain18", "plain34", "resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2"),
    *("seresnet50", "seresnext50_32x4d", *_RIVALS),
    *(f"resnet{depth}" for depth in (20, 32, 44, 56, 110, 1202)),
    *("plain20", "plain56", "resnet110v2", "resnet164v2", "resnet1001v2", "wrn28_10"),
)


@dataclass(frozen=True)
class ModelSpec:
    """All that decides a network's layers, apart from its input and its classes."""

    name: str
    family: str  # "imagenet", "cifar", or "rival" for the paper's networks without residual blocks
    depth: int
    stem: tuple[int, ...] = ()  # the widths of its convolutions
    widths: tuple[int, ...] = ()  # of each stage
    layers: tuple[int, ...] = ()  # convolutions in each stage, shortcuts aside
    bottleneck: bool = False
    span: int = 2  # convolutions in a block
    version: str = "v1.5"
    shortcut: str = "none"
    squeeze_excite: bool = False
    groups: int = 1
    inner_width: float = 1
    pools_maximum: bool = False  # the head reads each channel's maximum as well as its average

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "ModelSpec":
        return cls(**{key: tuple(value) if isinstance(value, list) else value for key, value in content.items()})  # type: ignore[arg-type]

    @property
    def has_shortcuts(self) -> bool:
        return self.shortcut != "none"

    @property
    def image_size(self) -> int:
        return 32 if self.family == "cifar" else 224

    def with_options(self, **options: Any) -> "ModelSpec":
        """Options that are not None replace what the name implies. `span` leaves the number of layers as it is."""
        for option in options:
            check_choice("a model option", option, OPTIONS)
        options = {key: value for key, value in options.items() if value is not None}
        if self.family == "rival":
            if any(options.values()):
                raise UserError(f"{self.name} has no residual blocks, so it takes no block options; received {options}")
            return self
        spec = replace(self, **options)
        check_choice("version", spec.version, ("v1", "v1.5", "v2"))
        check_choice("shortcut", spec.shortcut, SHORTCUTS)
        lengths = range(3 if spec.bottleneck else 1, min(spec.layers) + 1)
        fitting = [n for n in lengths if not any(layers % n for layers in spec.layers)]
        check_choice(f"span, which has to divide stages of {list(spec.layers)} layers,", spec.span, fitting)
        return spec


def parse(name: str, *, imagenet: bool = False, **options: Any) -> ModelSpec:
    """With `imagenet`, `resnet14` and `resnet26` are timm's ImageNet networks, not the CIFAR ones."""
    return _named(name, imagenet, options.get("version")).with_options(**options)


def _named(name: str, imagenet: bool, version: str | None) -> ModelSpec:
    if name in _RIVALS:
        return ModelSpec(name, "rival", _RIVALS[name])
    if (match := _WRN.fullmatch(name)) and int(match["depth"]) % 6 == 4 and 4 < int(match["depth"]) < MAX_DEPTH:
        return replace(_cifar(name, int(match["depth"]), False, int(match["widen"])), version="v2", shortcut="B")
    match = _NAME.fullmatch(re.sub(r"^resnetv2_(\d+[dt]?)$", r"resnet\1v2", name))
    if not match or ((match["kind"] == "resnext") != bool(match["groups"]) and match["kind"] != "plain"):
        raise _unknown(name)
    if (match["prefix"] == "wide_") != bool(match["widen"]):
        raise _unknown(name)
    version = version or match["version"] or "v1.5"
    spec = replace(_skeleton(name, match, imagenet, version), version=version, squeeze_excite=bool(match["se"]))
    return replace(spec, shortcut="none") if match["kind"] == "plain" else spec


def _skeleton(name: str, match: re.Match[str], imagenet: bool, version: str) -> ModelSpec:
    """The family, the stages and the kind of block."""
    depth, groups = int(match["depth"]), int(match["groups"] or 1)
    check_range("a network's depth", depth, 8, MAX_DEPTH)
    reshaped = bool(match["groups"] or match["widen"])
    imagenet = imagenet or reshaped or bool(match["letter"])
    if match["prefix"] != "cifar_":
        stem, shortcut = _LETTERS[match["letter"]]
        base = ModelSpec(name, "imagenet", depth, stem, (64, 128, 256, 512), shortcut=shortcut)
        if depth in _BASIC and not reshaped:
            return replace(base, layers=tuple(2 * blocks for blocks in _BASIC[depth]))
        if depth in _BOTTLENECK and (imagenet or depth >= 50):
            inner = groups * int(match["group_width"]) / 64 if match["groups"] else int(match["widen"] or 1)
            layers = tuple(3 * blocks for blocks in _BOTTLENECK[depth])
            return replace(base, layers=layers, bottleneck=True, span=3, groups=groups, inner_width=inner)
    bottleneck = version == "v2" and depth >= 164 and depth % 9 == 2
    if imagenet or not (bottleneck or depth % 6 == 2):
        raise _unknown(name)
    return _cifar(name, depth, bottleneck)


def _cifar(name: str, depth: int, bottleneck: bool, widen: int = 1) -> ModelSpec:
    span, shortcut = (3, "B") if bottleneck else (2, "A")
    widths, layers = (16 * widen, 32 * widen, 64 * widen), (depth // (3 * span) * span,) * 3
    return ModelSpec(name, "cifar", depth, (16,), widths, layers, bottleneck, span, shortcut=shortcut)


def _unknown(name: str) -> UserError:
    return UserError(
        f"unknown model {name!r}; accepted are resnet18, 34, 50, 101, 152 and 200, CIFAR depths of 6n+2 such as "
        "resnet20, and variants such as plain34, resnet50d and resnext50_32x4d (see `keras-resnet models`)"
    )
