"""Block factories. Each binds its options and returns a function from tensor to tensor."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import keras
from keras import layers

from keras_resnet.models.spec import SHORTCUTS
from keras_resnet.models.tuned.layers import BatchNormalization, Conv2D, MaxPooling2D
from keras_resnet.support.errors import UserError, check_choice, check_range

Tensor = Any


class Position(NamedTuple):
    """What a block needs to know of its place in the network."""

    depth: float = 0.0  # 0 for the first block, 1 for the last
    dilation: int = 1
    entry_dilation: int = 1  # that of the block before; it holds up to where this block would stride


class Block(Protocol):
    def __call__(self, x: Tensor, width: int, stride: int, name: str, position: Position) -> Tensor: ...


def conv(
    x: Tensor, filters: int, size: int, name: str, stride: int = 1, dilation: int = 1, groups: int = 1, **options: Any
) -> Tensor:
    """A convolution without bias, He-initialised and padded equally on all sides."""
    padding = "same"
    if stride > 1:  # where "same" would pad one side more than the other
        padding = "valid"
        if size > 1:
            x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
    options = {"use_bias": False, "kernel_initializer": "he_normal", **options}
    dilation = dilation if size > 1 else 1
    return Conv2D(filters, size, stride, padding, dilation_rate=dilation, groups=groups, name=name, **options)(x)


def batch_norm(x: Tensor, name: str, zero: bool = False) -> Tensor:
    # With Keras's momentum of 0.99 the statistics are useless for the first several hundred steps.
    return BatchNormalization(momentum=0.9, epsilon=1e-5, gamma_initializer="zeros" if zero else "ones", name=name)(x)


def relu(x: Tensor, name: str) -> Tensor:
    return layers.Activation("relu", name=name)(x)


def subsample(x: Tensor, stride: int, name: str) -> Tensor:
    return x if stride == 1 else MaxPooling2D(1, stride, name=name)(x)


class _Layer(NamedTuple):
    filters: int
    size: int
    strided: bool = False
    groups: int = 1


def basic_block(span: int = 2, **options: Any) -> Block:
    """Blocks of `span` 3x3 convolutions (the paper's Figure 5, left). `options` are `residual_block`'s."""
    check_range("span", span, 1, 1000, whole=True)
    return residual_block(lambda width: [_Layer(width, 3, strided=i == 0) for i in range(span)], **options)


def bottleneck_block(
    span: int = 3, groups: int = 1, inner_width: float = 1, stride_first: bool = False, **options: Any
) -> Block:
    """Blocks of a 1x1, `span - 2` 3x3 and a 1x1 convolution that put out four times the stage's width.

    The inner layers have `inner_width` times that width, in `groups` groups. The paper strides the first
    layer (`stride_first`); v1.5 strides the 3x3 one. `options` are `residual_block`'s.
    """
    check_range("the span of a bottleneck", span, 3, 1000, whole=True)
    check_range("groups", groups, 1, 1024, whole=True)

    def plan(width: int) -> list[_Layer]:
        inner = int(width * inner_width)
        middle = [_Layer(inner, 3, i == 0 and not stride_first, groups) for i in range(span - 2)]
        return [_Layer(inner, 1, stride_first), *middle, _Layer(4 * width, 1)]

    return residual_block(plan, **options)


def residual_block(
    plan: Callable[[int], list[_Layer]],
    shortcut: str = "B",
    preactivation: bool = False,
    activate_entry: bool = False,
    squeeze_excite: bool = False,
    stochastic_depth: float = 0.0,
    zero_init: bool = False,
) -> Block:
    """Blocks that add a shortcut to the convolutions that `plan(width)` lists.

    Args:
        shortcut: where shapes differ, "A" pads with zeros, "B" projects, and "D" averages, then projects.
            "C" always projects, "gated" is a highway gate over "A", and "none" gives the plain network.
        preactivation: BatchNorm and ReLU come before each convolution (arXiv 1603.05027).
        activate_entry: the first block's shortcut too starts after them, as in that paper's CIFAR networks.
        squeeze_excite: reweights the branch's channels (arXiv 1709.01507).
        stochastic_depth: how often the last block's branch is dropped; earlier ones less (arXiv 1603.09382).
        zero_init: each branch starts at zero, and so each block as its shortcut (arXiv 1706.02677).
    """
    check_choice("shortcut", shortcut, SHORTCUTS)
    check_range("stochastic_depth", stochastic_depth, 0, 0.99)
    if shortcut == "none" and (zero_init or stochastic_depth):
        raise UserError("zero_init and stochastic_depth need a shortcut; received shortcut='none'")

    def block(x: Tensor, width: int, stride: int, name: str, position: Position) -> Tensor:
        steps = plan(width)
        y, dilation = x, position.entry_dilation
        for i, step in enumerate(steps, 1):
            zero = zero_init and i == len(steps)
            if preactivation:
                y = relu(batch_norm(y, f"{name}_bn{i}"), f"{name}_relu{i}")
                entry = activate_entry and position.depth == 0
                if i == 1 and (entry or _projects(shortcut, x, steps[-1].filters, stride)):
                    x = y
            start = {"kernel_initializer": "zeros"} if zero and preactivation else {}
            step_stride = stride if step.strided else 1
            y = conv(y, step.filters, step.size, f"{name}_conv{i}", step_stride, dilation, step.groups, **start)
            dilation = position.dilation if step.strided else dilation
            if not preactivation:
                y = batch_norm(y, f"{name}_bn{i}", zero)
                y = relu(y, f"{name}_relu{i}") if i < len(steps) else y
        if squeeze_excite:
            y = _squeeze_excite(y, f"{name}_se")
        if rate := stochastic_depth * position.depth:
            y = layers.Dropout(rate, noise_shape=(None, 1, 1, 1), name=f"{name}_drop")(y)
        if shortcut != "none":
            x = _shortcut(x, shortcut, y.shape[-1], stride, f"{name}_shortcut", normalize=not preactivation)
            y = layers.Add(name=f"{name}_add")([_gate(x, y, f"{name}_gate") if shortcut == "gated" else y, x])
        return y if preactivation else relu(y, f"{name}_out")

    return block


def _projects(kind: str, x: Tensor, filters: int, stride: int) -> bool:
    return kind == "C" or (kind in ("B", "D") and (stride > 1 or x.shape[-1] != filters))


def _shortcut(x: Tensor, kind: str, filters: int, stride: int, name: str, normalize: bool) -> Tensor:
    if _projects(kind, x, filters, stride):
        if kind == "D" and stride > 1:
            x, stride = layers.AveragePooling2D(stride, padding="same", name=f"{name}_pool")(x), 1
        x = conv(x, filters, 1, f"{name}_conv", stride)
        return batch_norm(x, f"{name}_bn") if normalize else x
    x = subsample(x, stride, f"{name}_subsample")
    missing = filters - x.shape[-1]
    if missing < 0:
        raise UserError(f"shortcut {kind!r} cannot narrow {x.shape[-1]} channels to {filters}; use 'B'")
    if missing:  # "channels_first" makes the stock layer pad the last two axes, the second being our channels
        x = layers.ZeroPadding2D(((0, 0), (0, missing)), "channels_first", name=f"{name}_pad")(x)
    return x


def _gate(x: Tensor, y: Tensor, name: str) -> Tensor:
    """g * (y - x), which with x added is the highway's g * y + (1 - g) * x. The gate starts mostly shut."""
    bias = keras.initializers.Constant(-2.0)
    gate = conv(
        x, y.shape[-1], 1, name, use_bias=True, activation="sigmoid", kernel_initializer="zeros", bias_initializer=bias
    )
    return layers.Multiply(name=f"{name}_apply")([gate, layers.Subtract(name=f"{name}_change")([y, x])])


def _squeeze_excite(x: Tensor, name: str) -> Tensor:
    channels = x.shape[-1]
    squeezed = max(8, (channels // 16 + 4) // 8 * 8)
    y = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_pool")(x)
    y = conv(y, squeezed, 1, f"{name}_fc1", use_bias=True, activation="relu")
    y = conv(y, channels, 1, f"{name}_fc2", use_bias=True, activation="sigmoid")
    return layers.Multiply(name=f"{name}_apply")([x, y])
