"""From a decoded image to a network's input."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_resnet.images.decoding import as_rgb, decode
from keras_resnet.images.levels import Levels
from keras_resnet.support.errors import UserError, check_choice, check_range

Size = int | tuple[int, int]  # the side of a square, or (height, width)
Box = tuple[float, float, float, float]  # left, top, right, bottom

FITS = ("centre", "stretch", "pad")
THUMBNAIL = 64  # images up to this side are treated as CIFAR's are
GREY = 128  # of all padding
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def as_size(value: Any, least: int = 1) -> Size:
    """The one spelling of a size that was given as 224, (192, 320), [224, 224] or "192x320"."""
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}([xX\u00d7]\d{1,9})?", value):
        value = [int(number) for number in re.findall(r"\d+", value)]
    lengths = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if len(lengths) not in (1, 2):
        raise UserError(f"an image size must be a number or (height, width); received {value!r}")
    for length in lengths:
        check_range("image size", length, least, 4096, whole=True)
    return int(lengths[0]) if lengths[0] == lengths[-1] else (int(lengths[0]), int(lengths[1]))


def shape_of(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def size_text(size: Size) -> str:
    return str(size) if isinstance(size, int) else f"{size[0]}x{size[1]}"


class Span(NamedTuple):
    """Along one axis: the image's length after resizing, and where in it the crop starts (before it, if padded)."""

    resized: Any
    start: Any


def _choose(condition: bool, yes: int, no: int) -> int:
    return yes if condition else no


@dataclass(frozen=True)
class Crop:
    """How a model sees an image.

    Args:
        size: a number, or (height, width).
        fraction: with the fit "centre", the image is resized to cover `size / fraction` before its centre is cut out.
        fit: "centre" loses the edges; "stretch" shows all and changes the shape; "pad" shows all between grey bars.
        levels: the values of 16-bit and float greyscale images that are black and white.
    """

    size: Size = 224
    fraction: float = 0.875
    interpolation: str = "bilinear"
    fit: str = "centre"
    levels: Levels | None = None

    def __post_init__(self) -> None:
        check_range("crop fraction", self.fraction, 0.1, 1)
        check_choice("interpolation", self.interpolation, _FILTERS)
        check_choice("fit", self.fit, FITS)
        object.__setattr__(self, "size", as_size(self.size))
        if self.fit != "centre":
            object.__setattr__(self, "fraction", 1.0)
        if self.levels is not None:
            if len(self.levels) != 2 or not -math.inf < self.levels[0] < self.levels[1] < math.inf:
                raise UserError(f"levels must be (black, white), the lower first; received {self.levels!r}")
            object.__setattr__(self, "levels", tuple(map(float, self.levels)))

    @classmethod
    def default(cls, size: Size) -> "Crop":
        """Thumbnails are seen whole, as CIFAR's are; photographs lose their border, as ImageNet's do."""
        return cls(size, 1.0 if max(shape_of(as_size(size))) <= THUMBNAIL else 0.875)

    @property
    def shape(self) -> tuple[int, int]:
        return shape_of(self.size)

    @property
    def area(self) -> int:
        return math.prod(self.shape)

    @property
    def frame(self) -> tuple[int, int]:
        """The (height, width) that a resized image covers, fills or fits into."""
        height, width = self.shape
        return math.floor(height / self.fraction), math.floor(width / self.fraction)

    def explained(self) -> str:
        """For people who prepare the pixels themselves."""
        frame = "{} high and {} wide ({})".format(*self.frame, self.interpolation)
        return {
            "centre": f"Resize to cover {frame}, keeping the shape, and take the centre.",
            "stretch": f"Stretch the whole image to {frame}.",
            "pad": f"Resize to fit into {frame}, keeping the shape, and centre it on grey {GREY}.",
        }[self.fit]

    def spans(
        self, height: Any, width: Any, choose: Callable[..., Any] = _choose, rounded: Callable[[Any], Any] = round
    ) -> tuple[Span, Span]:
        """Down and across an image of this size. With TensorFlow's `choose` and `rounded`, it takes tensors."""
        down, across = (0 * height + length for length in self.frame)
        if self.fit != "stretch":
            by_height = down * width >= across * height if self.fit == "centre" else down * width <= across * height
            wanted, given = choose(by_height, down, across), choose(by_height, height, width)
            down, across = wanted * height // given, wanted * width // given
            down, across = choose(down > 0, down, down + 1), choose(across > 0, across, across + 1)
        return Span(down, rounded((down - self.shape[0]) / 2)), Span(across, rounded((across - self.shape[1]) / 2))

    def apply(self, image: Image.Image) -> np.ndarray:
        """The uint8 pixels `[height, width, 3]` of an upright image."""
        image = as_rgb(image, self.levels)
        (height, width), (down, across) = self.shape, self.spans(image.height, image.width)
        if self.fit == "pad":
            canvas = np.full((height, width, 3), GREY, np.uint8)
            inside = canvas[-down.start : down.resized - down.start, -across.start : across.resized - across.start]
            inside[:] = self.resize(image, (across.resized, down.resized))
            return canvas
        x, y = image.width / across.resized, image.height / down.resized
        right, bottom = min((across.start + width) * x, image.width), min((down.start + height) * y, image.height)
        return self.resize(image, (width, height), (across.start * x, down.start * y, right, bottom))

    def resize(self, image: Image.Image, size: tuple[int, int], box: Box | None = None) -> np.ndarray:
        """`size` is Pillow's (width, height)."""
        return np.asarray(image.resize(size, _FILTERS[self.interpolation], box))

    def pixels(self, data: bytes) -> np.ndarray:
        """The uint8 pixels `[height, width, 3]` of an encoded image."""
        return self.apply(decode(data, self.levels))


def synthetic_images(count: int, size: Size) -> np.ndarray:
    """Seeded uint8 images `[count, height, width, 3]` of smooth colours, for checks that have no real ones."""
    random = np.random.default_rng(0)
    coarse = (random.integers(0, 256, (2 + i % 12, 2 + i % 12, 3), np.uint8) for i in range(1, count + 1))
    return np.stack([Crop(size, 1.0, "bicubic").apply(Image.fromarray(pixels)) for pixels in coarse])
