"""The table of architectures, and the names that pick a row and its block options."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from keras_resnet.models.blocks import Block, basic_block, bottleneck_block
from keras_resnet.models.builder import Architecture, Stage
from keras_resnet.models.rivals import RIVALS
from keras_resnet.models.stems import cifar_stem, imagenet_stem
from keras_resnet.support.errors import UserError, check_choice, check_range

MAX_DEPTH = 2000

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
_NAME = re.compile(
    r"(?P<prefix>cifar_|wide_)?(?P<se>se)?(?P<kind>resnet|resnext|plain)(?P<depth>\d{1,6})(?P<letter>[cdst]?)"
    r"(?P<version>v1|v2)?(?:_(?P<groups>\d{1,3})x(?P<group_width>\d{1,2})d|_(?P<widen>[1-9]))?"
)
_WRN = re.compile(r"wrn(?P<depth>\d{1,4})_(?P<widen>[1-9]\d?)")
_OPTIONS = ("version", "shortcut", "span", "squeeze_excite", "stochastic_depth", "zero_init")

# What `keras-resnet models` lists. Other depths and combinations of the same parts work too.
LISTED = (
    *(f"resnet{depth}" for depth in (18, 34, 50, 101, 152, 200)),
    *(f"resnet{depth}{variant}" for variant in ("v1", "v2", "d") for depth in (50, 101, 152)),
    *("plain18", "plain34", "resnext50_32x4d", "resnext101_32x8d", "wide_resnet50_2", "wide_resnet101_2"),
    *("seresnet50", "seresnext50_32x4d", *RIVALS),
    *(f"resnet{depth}" for depth in (20, 32, 44, 56, 110, 1202)),
    *("plain20", "plain56", "resnet110v2", "resnet164v2", "resnet1001v2", "wrn28_10"),
)


def architecture(name: str, *, imagenet: bool = False, **options: Any) -> Architecture:
    """The architecture called `name`. Options that are not None replace what the name implies.

    Args:
        imagenet: `resnet14` and `resnet26` are timm's ImageNet networks, not the CIFAR ones.
        version: "v1" (the paper's), "v1.5" or "v2" (pre-activation).
        span: how many layers a shortcut skips. The number of layers stays the same.
        shortcut, squeeze_excite, stochastic_depth, zero_init: see `blocks.residual_block`.
    """
    for option in options:
        check_choice("a model option", option, _OPTIONS)
    options = {key: value for key, value in options.items() if value is not None}
    if name in RIVALS:
        if any(options.values()):
            raise UserError(f"{name} has no residual blocks, so it takes no block options; received {options}")
        return RIVALS[name]
    if (match := _WRN.fullmatch(name)) and int(match["depth"]) % 6 == 4 and 4 < int(match["depth"]) < MAX_DEPTH:
        options = {"version": "v2", "shortcut": "B", **options}
        return _cifar(name, basic_block, int(match["depth"]) // 6, int(match["widen"]), options)
    match = _NAME.fullmatch(re.sub(r"^resnetv2_(\d+[dt]?)$", r"resnet\1v2", name))
    if not match or ((match["kind"] == "resnext") != bool(match["groups"]) and match["kind"] != "plain"):
        raise _unknown(name)
    if (match["prefix"] == "wide_") != bool(match["widen"]):
        raise _unknown(name)

    depth = int(match["depth"])
    check_range("a network's depth", depth, 8, MAX_DEPTH)
    implied = {"version": match["version"], "squeeze_excite": bool(match["se"])}
    implied["shortcut"] = "none" if match["kind"] == "plain" else None
    options = {key: value for key, value in implied.items() if value} | options
    shape: dict[str, Any] = {}
    if match["groups"]:
        shape = {"groups": int(match["groups"]), "inner_width": int(match["groups"]) * int(match["group_width"]) / 64}
    elif match["widen"]:
        shape = {"inner_width": int(match["widen"])}

    imagenet = imagenet or bool(shape or match["letter"])
    if match["prefix"] != "cifar_":
        if depth in _BASIC and not shape:
            return _imagenet(name, basic_block, _BASIC[depth], match["letter"], options)
        if depth in _BOTTLENECK and (imagenet or depth >= 50):
            shape["stride_first"] = options.get("version") == "v1"
            return _imagenet(name, bottleneck_block, _BOTTLENECK[depth], match["letter"], options | shape)
    if not imagenet:
        if options.get("version") == "v2" and depth >= 164 and depth % 9 == 2:
            return _cifar(name, bottleneck_block, depth // 9, 1, {"shortcut": "B", **options})
        if depth % 6 == 2:
            return _cifar(name, basic_block, depth // 6, 1, {"shortcut": "A", **options})
    raise _unknown(name)


def _unknown(name: str) -> UserError:
    return UserError(
        f"unknown model {name!r}; accepted are resnet18, 34, 50, 101, 152 and 200, CIFAR depths of 6n+2 such as "
        "resnet20, and variants such as plain34, resnet50d and resnext50_32x4d (see `keras-resnet models`)"
    )


def _imagenet(
    name: str, factory: Callable[..., Block], blocks: Sequence[int], letter: str, options: dict[str, Any]
) -> Architecture:
    stem_widths, shortcut = _LETTERS[letter]
    block, stages, v2 = _body(factory, (64, 128, 256, 512), blocks, {"shortcut": shortcut, **options})
    return Architecture(imagenet_stem(stem_widths, v2), block, stages, final_activation=v2, name=name)


def _cifar(name: str, factory: Callable[..., Block], blocks: int, widen: int, options: dict[str, Any]) -> Architecture:
    block, stages, v2 = _body(
        factory, (16 * widen, 32 * widen, 64 * widen), [blocks] * 3, {"activate_entry": True, **options}
    )
    stem = cifar_stem(preactivation=v2)
    return Architecture(stem, block, stages, final_activation=v2, image_size=32, classes=10, stem_stride=1, name=name)


def _body(
    factory: Callable[..., Block], widths: Sequence[int], blocks: Sequence[int], options: dict[str, Any]
) -> tuple[Block, list[Stage], bool]:
    version = options.pop("version", "v1.5")
    check_choice("version", version, ("v1", "v1.5", "v2"))
    usual, shortest = (2, 1) if factory is basic_block else (3, 3)
    span = options.setdefault("span", usual)
    depths = [count * usual for count in blocks]
    fitting = [n for n in range(shortest, min(depths) + 1) if not any(depth % n for depth in depths)]
    check_choice(f"span, which has to divide stages of {depths} layers,", span, fitting)
    stages = [Stage(w, n // span, 2 if i else 1) for i, (w, n) in enumerate(zip(widths, depths, strict=True))]
    return factory(preactivation=version == "v2", **options), stages, version == "v2"
