"""The one builder. It loops over an architecture's stages and knows no variant."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
from keras import layers

from keras_resnet.images.crop import Crop
from keras_resnet.models import provenance
from keras_resnet.models.blocks import Block, Position, Tensor, batch_norm, relu
from keras_resnet.models.stems import Stem
from keras_resnet.models.tuned.layers import allow_depth
from keras_resnet.support.errors import UserError, check_choice, check_range


class Stage(NamedTuple):
    width: int
    blocks: int
    stride: int


def average_pool(x: Tensor) -> Tensor:
    return layers.GlobalAveragePooling2D(name="avg_pool", dtype="float32")(x)


def average_and_maximum(x: Tensor) -> Tensor:
    """The maximum keeps what shows in one small place, which the average dilutes."""
    maximum = layers.GlobalMaxPooling2D(name="max_pool", dtype="float32")(x)
    return layers.Concatenate(name="pooled", dtype="float32")([average_pool(x), maximum])


@dataclass(frozen=True)
class Architecture:
    """A stem, then stages of one kind of block, then `head`, which turns the last feature map into a vector."""

    stem: Stem
    block: Block
    stages: Sequence[Stage]
    head: Callable[[Tensor], Tensor] = average_pool
    final_activation: bool = False  # pre-activation blocks leave their sum without BatchNorm and ReLU
    image_size: int = 224
    classes: int = 1000
    stem_stride: int = 4
    name: str = "resnet"


def build(
    architecture: Architecture,
    include_top: bool = True,
    input_tensor: Tensor = None,
    input_shape: Sequence[int | None] | None = None,
    pooling: str | None = None,
    classes: int | None = None,
    classifier_activation: Any = "softmax",
    name: str | None = None,
    output_stride: int | None = None,
    crop: Crop | None = None,
    head_name: str = provenance.LOGITS,
) -> keras.Model:
    """A freshly initialised functional model, with the keywords of `keras.applications`.

    Stages that would shrink the image more than `output_stride` times are dilated instead. `crop` and
    `head_name` are recorded in the model (see `provenance`).
    """
    check_choice("pooling", pooling, (None, "avg", "max"))
    check_choice("Keras's image_data_format", keras.config.image_data_format(), ("channels_last",))
    classes = architecture.classes if classes is None else classes
    check_range("classes", classes, 1, 1_000_000, whole=True)
    shape = (crop or Crop(architecture.image_size)).shape if include_top else (None, None)
    inputs, x = _inputs(input_tensor, (*shape, 3) if input_shape is None else input_shape)

    # The identity until it is given statistics. They are weights, so they travel with `load_weights`.
    x = layers.Normalization(name=provenance.normalization_name(crop), dtype="float32")(x)
    x = _stages(architecture, architecture.stem(x), output_stride)
    if include_top:
        x = layers.Dense(classes, name=head_name, dtype="float32")(architecture.head(x))
        x = layers.Activation(classifier_activation or "linear", name="predictions", dtype="float32")(x)
    elif pooling == "avg":
        x = average_pool(x)
    elif pooling == "max":
        x = layers.GlobalMaxPooling2D(name="max_pool", dtype="float32")(x)
    allow_depth(10 * sum(stage.blocks for stage in architecture.stages))
    return keras.Model(inputs, x, name=name or architecture.name)


def _inputs(tensor: Tensor, shape: Sequence[int | None]) -> tuple[Any, Tensor]:
    if tensor is not None:
        if not keras.backend.is_keras_tensor(tensor) or len(tensor.shape) != 4:
            raise UserError(f"input_tensor must be a Keras tensor of rank 4; received {tensor!r}")
        sources = keras.utils.get_source_inputs(tensor)
        return sources[0] if len(sources) == 1 else sources, tensor
    if not isinstance(shape, Sequence) or len(shape) != 3 or shape[2] is None:
        raise UserError(f"input_shape must be (height, width, channels), with known channels; received {shape!r}")
    for length in shape:
        check_range("each length of input_shape", 1 if length is None else length, 1, 100_000, whole=True)
    images = keras.Input(tuple(shape), name="images", dtype="float32")
    return images, images


def _stages(architecture: Architecture, x: Tensor, output_stride: int | None) -> Tensor:
    strides = [stage.stride for stage in architecture.stages]
    reachable = sorted({architecture.stem_stride * math.prod(strides[:i]) for i in range(len(strides) + 1)})
    check_choice("output_stride", output_stride, (None, *reachable))
    last = max(sum(stage.blocks for stage in architecture.stages) - 1, 1)
    reached, dilation, count = architecture.stem_stride, 1, 0
    for s, (width, blocks, stride) in enumerate(architecture.stages, 1):
        entry_dilation = dilation
        if output_stride and reached >= output_stride:
            dilation, stride = dilation * stride, 1
        reached *= stride
        for b in range(1, blocks + 1):
            position = Position(count / last, dilation, entry_dilation)
            x = architecture.block(x, width, stride, f"stage{s}_block{b}", position)
            count, stride, entry_dilation = count + 1, 1, dilation
        if architecture.final_activation and s == len(strides):
            x = relu(batch_norm(x, "final_bn"), "final_relu")
        x = layers.Identity(name=f"stage{s}")(x)
    return x


def is_stage_end(layer: keras.Layer) -> bool:
    return bool(layer.name.removeprefix("stage").isdigit())


def stage_outputs(model: keras.Model) -> dict[str, Tensor]:
    """The output of each stage by name ("stage1", ...), for `keras.Model(model.input, stage_outputs(model))`."""
    return {layer.name: layer.output for layer in model.layers if is_stage_end(layer)}
