"""The networks that the paper's Table 3 compares with, in the builder's terms."""

import keras
from keras import layers

from keras_resnet.models.blocks import Position, Tensor, conv
from keras_resnet.models.builder import Architecture, Stage
from keras_resnet.models.tuned.layers import MaxPooling2D
from keras_resnet.support.errors import UserError

_PYRAMID_BINS = (7, 3, 2, 1)


def _require_size(x: Tensor, smallest: int, network: str, image_size: int) -> None:
    if None in x.shape[1:] or min(x.shape[1:3]) < smallest:
        raise UserError(f"the dense layers of {network} need a fixed image size of at least {image_size}")


def _vgg_body(x: Tensor) -> Tensor:
    stock = keras.applications.VGG16(include_top=False, weights=None, input_shape=(None, None, x.shape[-1]))
    for layer in stock.layers[1:]:
        x = type(layer).from_config(layer.get_config())(x)
        if layer.name.endswith("_pool"):
            x = layers.Identity(name=layer.name.removesuffix("_pool").replace("block", "stage"))(x)
    return x


def _vgg_head(x: Tensor) -> Tensor:
    _require_size(x, 1, "vgg16", 32)
    x = layers.Dense(4096, activation="relu", name="fc1")(layers.Flatten(name="flatten")(x))
    return layers.Dense(4096, activation="relu", name="fc2")(x)


def _prelu(x: Tensor, name: str) -> Tensor:
    shared_axes = [1, 2] if len(x.shape) == 4 else None  # one slope for each channel
    return layers.PReLU(keras.initializers.Constant(0.25), shared_axes=shared_axes, name=name)(x)


def _prelu_stem(x: Tensor) -> Tensor:
    return _prelu(conv(x, 96, 7, "stem_conv1", stride=2, use_bias=True), "stem_prelu")


def prelu_block(x: Tensor, width: int, stride: int, name: str, position: Position) -> Tensor:
    if stride > 1:
        x = MaxPooling2D(stride, name=f"{name}_pool")(x)
    return _prelu(conv(x, width, 3, f"{name}_conv1", dilation=position.dilation, use_bias=True), f"{name}_prelu")


def pyramid_head(x: Tensor, units: int = 4096) -> Tensor:
    """Spatial pyramid pooling, then two dense layers."""
    _require_size(x, max(_PYRAMID_BINS), "prelunet", 112)
    levels = []
    for bins in _PYRAMID_BINS:
        strides = [length // bins for length in x.shape[1:3]]
        window = [length // bins + length % bins for length in x.shape[1:3]]
        pooled = MaxPooling2D(window, strides, name=f"pyramid{bins}")(x)
        levels.append(layers.Flatten(name=f"pyramid{bins}_flatten")(pooled))
    x = layers.Concatenate(name="pyramid")(levels)
    for i in (1, 2):
        x = _prelu(layers.Dense(units, kernel_initializer="he_normal", name=f"fc{i}")(x), f"fc{i}_prelu")
        x = layers.Dropout(0.5, name=f"fc{i}_drop")(x)
    return x


RIVALS = {
    "vgg16": Architecture(_vgg_body, prelu_block, (), _vgg_head, stem_stride=32, name="vgg16"),
    # Model C of arXiv 1502.01852.
    "prelunet": Architecture(
        _prelu_stem,
        prelu_block,
        [Stage(width, 6, 2) for width in (384, 768, 896)],
        pyramid_head,
        stem_stride=2,
        name="prelunet",
    ),
}
