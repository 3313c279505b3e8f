"""From an encoded image to the pixels that a person sees, and from those to a network's input."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps

from keras_resnet.support.errors import UserError, check_choice, check_range

MAX_PIXELS = 250_000_000  # the largest phone sensors have 200 million
MAX_BYTES = 1 << 30
THUMBNAIL = 64  # images up to this side are treated as CIFAR's are
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .gif .bmp .tif .tiff .webp .heic .heif .avif .ppm .pgm .pbm .jp2".split()
)
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "PPM", "JPEG2000")
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_CLUTTER = frozenset({"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below real cameras
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class UnreadableImage(UserError):
    """The bytes are no image, a damaged one, or one past the pixel limit."""


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name was left by an operating system or a tool."""
    return name.startswith(".") or name.lower() in _CLUTTER


def has_image_suffix(name: str) -> bool:
    return PurePath(name).suffix.lower() in SUFFIXES


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnreadableImage("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"past the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many types for damaged files
        raise UnreadableImage(f"damaged image ({error})") from None


def open_image(data: bytes) -> Image.Image:
    """Reads the header only."""
    with _reading():
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
    return image


def orientation(image: Image.Image) -> int:
    """EXIF's: 1 is upright, 2 to 4 are mirrored or upside down, and 5 to 8 swap the sides."""
    with _reading():
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def is_plain_jpeg(image: Image.Image) -> bool:
    """Whether a bare JPEG decoder, such as TensorFlow's, shows this image as `upright_rgb` does."""
    return image.format == "JPEG" and image.mode in ("RGB", "L") and orientation(image) == 1


def upright_rgb(image: Image.Image, min_side: int | None = None) -> Image.Image:
    """Decodes to 8-bit RGB, turned as EXIF says, with transparent pixels on white.

    With `min_side`, a large JPEG is decoded at a fraction of its size, but no smaller than that.
    """
    with _reading():
        if min_side:
            image.draft(None, (min_side, min_side))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            image = _eight_bits(image)
        if image.has_transparency_data:
            rgba = image.convert("RGBA")
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), rgba)
        return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greyscale at 255, which turns a photograph white."""
    values = np.asarray(image)
    if image.mode == "F":
        grey = np.nan_to_num(values) * (255 if np.nanmax(values) <= 1 else 1) + 0.5
    else:
        grey = values >> 8 if image.mode != "I" or values.max() > 255 else values
    grey = np.where(values == image.info.get("transparency"), 255, grey)
    return Image.fromarray(grey.clip(0, 255).astype(np.uint8))


def decode(data: bytes) -> Image.Image:
    return upright_rgb(open_image(data))


@dataclass(frozen=True)
class Crop:
    """How a model sees an image: the shorter side is resized to `size / fraction`, and the centre is cut out."""

    size: int = 224
    fraction: float = 0.875
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        check_range("image size", self.size, 1, 4096, whole=True)
        check_range("crop fraction", self.fraction, 0.1, 1)
        check_choice("interpolation", self.interpolation, _FILTERS)

    @classmethod
    def default(cls, size: int) -> "Crop":
        """Thumbnails are seen whole, as CIFAR's are; photographs lose their border, as ImageNet's do."""
        return cls(size, 1.0 if size <= THUMBNAIL else 0.875)

    @property
    def shorter_side(self) -> int:
        return math.floor(self.size / self.fraction)

    def span(self, length: Any, shorter: Any, rounded: Callable[[Any], Any] = round) -> tuple[Any, Any]:
        """Along one axis: the length after resizing, and where the crop starts. Takes numbers or tensors."""
        resized = self.shorter_side * length // shorter
        return resized, rounded((resized - self.size) / 2)

    def apply(self, image: Image.Image) -> np.ndarray:
        """The uint8 pixels `[size, size, 3]` of a decoded image."""
        (width, left), (height, top) = (self.span(length, min(image.size)) for length in image.size)
        x, y = image.width / width, image.height / height
        right, bottom = min((left + self.size) * x, image.width), min((top + self.size) * y, image.height)
        return self.resize(image, (self.size, self.size), (left * x, top * y, right, bottom))

    def resize(
        self, image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
    ) -> np.ndarray:
        return np.asarray(image.resize(size, _FILTERS[self.interpolation], box))

    def pixels(self, data: bytes) -> np.ndarray:
        """The uint8 pixels `[size, size, 3]` of an encoded image."""
        return self.apply(decode(data))


def synthetic_images(count: int, size: int) -> np.ndarray:
    """Seeded uint8 images `[count, size, size, 3]` of smooth colours, for checks that have no real ones."""
    random = np.random.default_rng(0)
    coarse = (random.integers(0, 256, (2 + i % 12, 2 + i % 12, 3), np.uint8) for i in range(1, count + 1))
    return np.stack([Crop(size, 1.0, "bicubic").apply(Image.fromarray(pixels)) for pixels in coarse])
