"""Stems: the layers before the first stage."""

from collections.abc import Callable

from keras import layers

from keras_resnet.models.blocks import Tensor, batch_norm, conv, relu, subsample
from keras_resnet.models.tuned.layers import MaxPooling2D

Stem = Callable[[Tensor], Tensor]


def imagenet_stem(widths: tuple[int, ...] = (64,), preactivation: bool = False) -> Stem:
    """Shrinks the image four times. One width gives the paper's 7x7 convolution; several give 3x3 ones."""

    def stem(x: Tensor) -> Tensor:
        for i, width in enumerate(widths, 1):
            x = conv(x, width, 7 if len(widths) == 1 else 3, f"stem_conv{i}", stride=2 if i == 1 else 1)
            if i < len(widths) or not preactivation:
                x = relu(batch_norm(x, f"stem_bn{i}"), f"stem_relu{i}")
        if preactivation:  # values may be negative here, so a border of zeros would win the maximum
            return subsample(MaxPooling2D(3, 1, "same", name="stem_pool")(x), 2, "stem_subsample")
        return MaxPooling2D(3, 2, name="stem_pool")(layers.ZeroPadding2D(1, name="stem_pool_pad")(x))

    return stem


def cifar_stem(width: int = 16, preactivation: bool = False) -> Stem:
    """One 3x3 convolution at full resolution (the paper's section 4.2)."""

    def stem(x: Tensor) -> Tensor:
        x = conv(x, width, 3, "stem_conv1")
        return x if preactivation else relu(batch_norm(x, "stem_bn1"), "stem_relu1")

    return stem
