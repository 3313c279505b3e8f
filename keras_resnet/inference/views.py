"""The crops of an image whose answers are averaged: one, or those of the paper's ways of testing."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from keras_resnet.images.crop import Crop

TEST_SIDES = (224, 256, 384, 480, 640)  # section 3.4, for a crop of 224
_MAX_ASPECT = 4


def _enlarged(image: Image.Image, side: int, crop: Crop) -> np.ndarray:
    """The whole image as it would be if the crop's 224 were `side`. Only the middle of a long panorama is kept."""
    frame = Crop((crop.shape[0] * side // 224, crop.shape[1] * side // 224), 1.0, crop.interpolation, crop.fit)
    if crop.fit != "centre":
        return frame.apply(image)
    width, height = (min(length, _MAX_ASPECT * min(image.size)) for length in image.size)
    left, top = (image.width - width) / 2, (image.height - height) / 2
    down, across = frame.spans(height, width)
    return crop.resize(image, (across.resized, down.resized), (left, top, left + width, top + height))


def _ten_crops(image: Image.Image, crop: Crop) -> list[np.ndarray]:
    pixels, (height, width) = _enlarged(image, 256, crop), crop.shape
    bottom, right = pixels.shape[0] - height, pixels.shape[1] - width
    corners = [(0, 0), (0, right), (bottom, 0), (bottom, right), (round(bottom / 2), round(right / 2))]
    return [pixels[y : y + height, x : x + width][:, ::way] for y, x in corners for way in (1, -1)]


def _scales(image: Image.Image, crop: Crop) -> list[np.ndarray]:
    return [pixels[:, ::way] for pixels in (_enlarged(image, side, crop) for side in TEST_SIDES) for way in (1, -1)]


VIEWS: dict[str, Callable[[Image.Image, Crop], list[np.ndarray]]] = {
    "centre": lambda image, crop: [crop.apply(image)],
    "ten-crop": _ten_crops,
    "multi-scale": _scales,
}
