"""Deep greyscale: which of its 16-bit or float values are black and white."""

import math

import numpy as np
from PIL import Image

Levels = tuple[float, float]  # the values that become 0 and 255
_TAIL = 0.0005  # of an image's pixels at either end, which may be hot or dead ones
_SAMPLE = 100_000


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def extremes(values: np.ndarray) -> Levels:
    """The darkest and the brightest of one image's values, without stray pixels."""
    sample = values.ravel()[:: values.size // _SAMPLE | 1]
    sample = np.sort(sample[np.isfinite(sample)])
    stray = math.ceil(_TAIL * len(sample)) if len(sample) > 100 else 0
    return (float(sample[stray]), float(sample[-1 - stray])) if len(sample) else (0.0, 0.0)


def levels_for(low: float, high: float) -> Levels:
    """One range for all images with these extremes.

    Values that fill much of a usual scale (0-1, or 8 to 16 bits) keep that scale, so that one more photo does not
    change it. Others, such as a thermal camera's narrow band, are spread over all the greys.
    """
    if low >= 0:
        top = 1.0 if high <= 1 else 2.0 ** max(math.ceil(math.log2(high + 1)), 8) - 1
        if high - low > top / 3:
            return 0.0, top
    return low, high if high > low else low + 1


def eight_bits(image: Image.Image, levels: Levels | None) -> Image.Image:
    """Without `levels`, integers fill 16 bits and floats 0-1 or 0-255. Pillow's own conversion would clip at 255."""
    values = np.asarray(image)
    if levels:
        low, high = levels
        grey = np.nan_to_num((values.astype(np.float32) - low) * (255 / (high - low))) + 0.5
    elif image.mode == "F":
        grey = np.nan_to_num(values) * (255 if np.nanmax(values) <= 1 else 1) + 0.5
    else:
        grey = values >> 8 if image.mode != "I" or values.max() > 255 else values
    grey = np.where(values == image.info.get("transparency"), 255, grey)
    return Image.fromarray(grey.clip(0, 255).astype(np.uint8))
