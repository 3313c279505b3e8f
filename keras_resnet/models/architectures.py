"""From a `ModelSpec` to the stem, block factory and stage table that the builder takes."""

from typing import Any

from keras_resnet.models.blocks import basic_block, bottleneck_block
from keras_resnet.models.builder import Architecture, Stage, average_and_maximum, average_pool
from keras_resnet.models.rivals import RIVALS
from keras_resnet.models.spec import ModelSpec, parse
from keras_resnet.models.stems import cifar_stem, imagenet_stem
from keras_resnet.support.errors import UserError


def architecture(
    name: str,
    *,
    imagenet: bool = False,
    stochastic_depth: float | None = None,
    zero_init: bool | None = None,
    **options: Any,
) -> Architecture:
    """The architecture called `name`. Options that are not None replace what the name implies.

    Args:
        imagenet: `resnet14` and `resnet26` are timm's ImageNet networks, not the CIFAR ones.
        version: "v1" (the paper's), "v1.5" or "v2" (pre-activation).
        span: how many layers a shortcut skips. The number of layers stays the same.
        shortcut, squeeze_excite, stochastic_depth, zero_init: see `blocks.residual_block`.
    """
    return architecture_of(parse(name, imagenet=imagenet, **options), stochastic_depth or 0.0, bool(zero_init))


def architecture_of(spec: ModelSpec, stochastic_depth: float = 0.0, zero_init: bool = False) -> Architecture:
    if spec.family == "rival":
        if stochastic_depth or zero_init:
            raise UserError(f"{spec.name} has no residual blocks, so it takes neither stochastic_depth nor zero_init")
        return RIVALS[spec.name]
    v2, cifar = spec.version == "v2", spec.family == "cifar"
    options: dict[str, Any] = {
        "shortcut": spec.shortcut,
        "preactivation": v2,
        "activate_entry": cifar,
        "squeeze_excite": spec.squeeze_excite,
        "stochastic_depth": stochastic_depth,
        "zero_init": zero_init,
    }
    if spec.bottleneck:
        block = bottleneck_block(spec.span, spec.groups, spec.inner_width, spec.version == "v1", **options)
    else:
        block = basic_block(spec.span, **options)
    stages = [
        Stage(width, layers // spec.span, 2 if i else 1)
        for i, (width, layers) in enumerate(zip(spec.widths, spec.layers, strict=True))
    ]
    return Architecture(
        cifar_stem(spec.stem[0], v2) if cifar else imagenet_stem(spec.stem, v2),
        block,
        stages,
        average_and_maximum if spec.pools_maximum else average_pool,
        final_activation=v2,
        image_size=spec.image_size,
        classes=10 if cifar else 1000,
        stem_stride=1 if cifar else 4,
        name=spec.name,
    )
