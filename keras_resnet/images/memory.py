"""Images that a program holds: bytes, PIL images, arrays and tensors."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from keras_resnet.images import decoding
from keras_resnet.images.levels import extremes, is_deep, levels_for
from keras_resnet.support.errors import UserError

ENCODED = (bytes, bytearray, memoryview)
_CHANNELS = (1, 3, 4)
_UNIT = 1.05  # resizing overshoots 1 a little
_DIM = 8  # no photo in 0-255 is darker all over; standardised ones are


def is_array(value: object) -> bool:
    """NumPy's, or a tensor of any framework, with numbers in it."""
    if isinstance(value, Image.Image) or not hasattr(value, "__array__") or len(getattr(value, "shape", ())) < 2:
        return False
    return not hasattr(value, "columns")


def is_one_image(value: object) -> bool:
    if is_array(value):
        shape = np.shape(value)  # type: ignore[call-overload]
        return len(shape) == 2 or (len(shape) == 3 and shape[-1] in _CHANNELS) or _channels_first(shape)
    return isinstance(value, (*ENCODED, Image.Image, io.IOBase))


def _channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] == 3 and shape[-1] not in _CHANNELS


def _checked(value: Any) -> np.ndarray:
    """`[height, width]` or `[height, width, 3 or 4]`."""
    array = np.asarray(value)
    if array.dtype.kind not in "buif" or not array.size or not is_one_image(array) or _channels_first(array.shape):
        raise UserError(
            "an image array must hold numbers as [height, width] or [height, width, 1, 3 or 4], channels last; "
            f"received {array.dtype} {list(array.shape)}"
        )
    return array[..., 0] if array.shape[2:] == (1,) else array


def white_of(arrays: Iterable[Any]) -> float | None:
    """What is white in these arrays, which share one scale: 1 or 255, or None where they are deep greyscale."""
    found = [array for array in map(_checked, arrays) if array.dtype != np.uint8]
    if not found:
        return 255
    if all(array.ndim == 2 for array in found):
        lows, highs = zip(*map(extremes, found), strict=True)
        low, high = min(lows), max(highs)
        return {(0, 1): 1, (0, 255): 255}.get(levels_for(low, high))  # type: ignore[arg-type]
    return _usual_white(found)


def _usual_white(arrays: list[np.ndarray]) -> float:
    low, high = np.min([array.min() for array in arrays]), np.max([array.max() for array in arrays])
    if arrays[0].dtype.kind in "fb" and 1 - _UNIT <= low <= high <= _UNIT:
        return 1
    if 255 * (1 - _UNIT) <= low <= high <= 255 * _UNIT and (high >= _DIM or arrays[0].dtype.kind != "f"):
        return 255
    raise UserError(
        f"the pixels run from {low:.4g} to {high:.4g}, and must be in 0-255 or, as floats, in 0-1. "
        "The model normalises them itself"
    )


def from_array(value: Any, white: float | None) -> Image.Image:
    array = _checked(value)
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    if white is None:
        return Image.fromarray(array if array.dtype == np.uint16 else array.astype(np.float32))
    return Image.fromarray((np.nan_to_num(array) * (255 / white) + 0.5).clip(0, 255).astype(np.uint8))


def upright(value: Any, deep: bool) -> Image.Image:
    """One image for a model, as `decoding.upright` gives it. `deep` says whether the model knows its levels."""
    if isinstance(value, Image.Image):
        return decoding.upright(value.copy())  # which is turned in place
    if is_array(value):
        array = _checked(value)
        stays_deep = array.ndim == 2 and (deep or (array.dtype == np.uint16 and array.max() > 255))
        return decoding.upright(from_array(array, None if stays_deep else _usual_white([array])))
    return decoding.upright(decoding.open_image(value.read() if isinstance(value, io.IOBase) else bytes(value)))


def lossless(image: Image.Image) -> bytes:
    """An upright image as a file that is quick to write and loses nothing."""
    buffer = io.BytesIO()
    image.info = {key: value for key, value in image.info.items() if key == "transparency" and is_deep(image)}
    if image.mode in ("RGB", "I;16"):
        image.save(buffer, "PNG", compress_level=1)
    else:
        image.save(buffer, "TIFF")
    return buffer.getvalue()
