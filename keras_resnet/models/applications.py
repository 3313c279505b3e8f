"""Models by name, with the keywords of `keras.applications`."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_resnet.models import provenance
from keras_resnet.models.architectures import architecture
from keras_resnet.models.blocks import Tensor
from keras_resnet.models.builder import build
from keras_resnet.models.pretrained import checkpoints, timm_import
from keras_resnet.models.spec import parse
from keras_resnet.models.tuned.layers import freeze_batch_norm
from keras_resnet.support import imagenet
from keras_resnet.support.errors import UserError, first_line
from keras_resnet.support.files import PathLike

KERAS_FILES = (".keras", ".weights.h5")


def create_model(
    model: str,
    include_top: bool = True,
    weights: PathLike | None = "imagenet",
    input_tensor: Tensor = None,
    input_shape: Sequence[int | None] | None = None,
    pooling: str | None = None,
    classes: int | None = None,
    classifier_activation: Any = "softmax",
    name: str | None = None,
    *,
    output_stride: int | None = None,
    frozen_batch_norm: bool = False,
    **options: Any,
) -> keras.Model:
    """A plain `keras.Model` from RGB images `[batch, height, width, channels]` to class probabilities.

    Args:
        model: an architecture ("resnet50"), a timm hub name ("resnet50.tv_in1k"), or the path of a
            safetensors file beside its config.json.
        weights: None; "imagenet"; a timm tag ("tv_in1k") or hub name; or the path of a `.safetensors`,
            `.weights.h5` or `.keras` file. Pretrained models take pixels in 0-255.
        classes: with another number than the checkpoint's, the pretrained body gets a fresh head.
        output_stride: 8 or 16 dilates the last stages instead of striding them.
        frozen_batch_norm: fixes the BatchNorm layers for good.
        options: `version`, `shortcut`, `span`, `squeeze_excite`, `stochastic_depth` and `zero_init`.

    The other arguments are those of `keras.applications`.
    """
    make = partial(
        build,
        include_top=include_top,
        input_tensor=input_tensor,
        input_shape=input_shape,
        pooling=pooling,
        classifier_activation=classifier_activation,
        name=name,
        output_stride=output_stride,
    )
    source = None if weights is None else os.fspath(weights)
    if source is None or source.endswith(KERAS_FILES):
        network = make(architecture(model, **options), classes=classes)
        if source:
            load_keras_weights(network, source)
    else:
        model, checkpoint = checkpoints.find_weights(model, source)
        if options.get("version") == "v1" and not model.startswith(("resnet18", "resnet34")):
            raise UserError("pretrained weights are for version='v1.5'; with version='v1', pass weights=None")
        assert checkpoint.file
        tensors = timm_import.read_tensors(checkpoint.file)
        own_classes = timm_import.head_classes(tensors)
        with_head = include_top and classes in (None, own_classes)
        class_ids = timm_import.class_ids(checkpoint, tensors) if with_head else None
        network = make(
            architecture(model, imagenet=True, **options),
            classes=own_classes if classes is None else classes,
            crop=checkpoint.crop,
            head_name=provenance.IMAGENET_LOGITS if class_ids == tuple(imagenet.classes()) else provenance.LOGITS,
        )
        timm_import.import_weights(network, checkpoint, tensors, with_head)
        provenance.record_classes(network, class_ids)
    if frozen_batch_norm:
        freeze_batch_norm(network)
    return network


def load_keras_weights(network: keras.Model, source: str) -> None:
    if not Path(source).is_file():
        raise UserError(f"the weights file {source} does not exist")
    try:
        network.load_weights(source)
    except (ValueError, OSError) as error:
        raise UserError(
            f"{source} does not fit {network.name} with {network.output_shape[-1]} outputs: {first_line(error)}"
        ) from None


def _constructor(model: str) -> Callable[..., keras.Model]:
    """`create_model` for one architecture. The CIFAR networks have no pretrained weights to default to."""
    default = "imagenet" if parse(model).family == "imagenet" else None

    def construct(
        include_top: bool = True, weights: PathLike | None = default, *args: Any, **options: Any
    ) -> keras.Model:
        return create_model(model, include_top, weights, *args, **options)

    construct.__doc__ = f"`create_model({model!r}, ...)`.\n\n{create_model.__doc__}"
    return construct


ResNet18 = _constructor("resnet18")
ResNet34 = _constructor("resnet34")
ResNet50 = _constructor("resnet50")
ResNet101 = _constructor("resnet101")
ResNet152 = _constructor("resnet152")
ResNet200 = _constructor("resnet200")
ResNet50V2 = _constructor("resnet50v2")
ResNet101V2 = _constructor("resnet101v2")
ResNet152V2 = _constructor("resnet152v2")
ResNet20 = _constructor("resnet20")
ResNet32 = _constructor("resnet32")
ResNet44 = _constructor("resnet44")
ResNet56 = _constructor("resnet56")
ResNet110 = _constructor("resnet110")
ResNet1202 = _constructor("resnet1202")
