"""From an encoded image to the pixels that a person sees."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import pillow_heif
from PIL import ExifTags, Image, ImageOps

from keras_resnet.images.levels import Levels, eight_bits, is_deep
from keras_resnet.support.errors import UserError

MAX_PIXELS = 250_000_000  # the largest phone sensors have 200 million
MAX_BYTES = 1 << 30
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .gif .bmp .tif .tiff .webp .heic .heif .avif .ppm .pgm .pbm .jp2".split()
)
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "PPM", "JPEG2000")

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below real cameras
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class UnreadableImage(UserError):
    """The bytes are no image, a damaged one, or one past the pixel limit."""


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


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
    """Whether a bare JPEG decoder, such as TensorFlow's, shows this image as `upright` does."""
    return image.format == "JPEG" and image.mode in ("RGB", "L") and orientation(image) == 1


def upright(image: Image.Image, min_side: int | None = None) -> Image.Image:
    """Decodes and turns as EXIF says. Deep greyscale stays deep; the rest becomes 8-bit RGB, on white.

    With `min_side`, a large JPEG is decoded at a fraction of its size, but no smaller than that.
    """
    with _reading():
        if min_side:
            image.draft(None, (min_side, min_side))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if is_deep(image):
            return image
        if image.has_transparency_data:
            rgba = image.convert("RGBA")
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), rgba)
        return image if image.mode == "RGB" else image.convert("RGB")


def as_rgb(image: Image.Image, levels: Levels | None = None) -> Image.Image:
    """An `upright` image in 8-bit RGB."""
    return eight_bits(image, levels).convert("RGB") if is_deep(image) else image


def decode(data: bytes, levels: Levels | None = None) -> Image.Image:
    return as_rgb(upright(open_image(data)), levels)
