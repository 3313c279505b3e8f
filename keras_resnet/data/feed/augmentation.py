"""How training images vary, and where they are cropped. `pixels` carries it out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keras_resnet.images.crop import Crop, Size, shape_of
from keras_resnet.support.errors import check_choice, check_range

Random = np.random.Generator

FLIPS = ("random", "alternate", "none")


def setting(default: Any, meaning: str) -> Any:
    """A dataclass field with its line of help."""
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """How training images vary."""

    crop: str = setting("resized", "'resized' (random area and shape), 'jitter' (the paper's scales) or 'shift'")
    min_area: float = setting(0.08, "the smallest share of an image that a resized crop takes")
    shift: int = setting(4, "how many pixels a shifted crop moves at most")
    flip: str = setting("random", "'random', 'alternate' (each image is mirrored every other epoch) or 'none'")
    flip_vertical: bool = setting(False, "turn half of the images upside down, for those that have no up")
    colour: float = setting(0.0, "the deviation of AlexNet's colour noise; the paper has 0.1")
    trivial_augment: bool = setting(False, "one random operation of random strength for each image")
    erasing: float = setting(0.0, "how often a rectangle is replaced by noise")
    mixup: float = setting(0.0, "the alpha of mixup; 0 turns it off")
    cutmix: float = setting(0.0, "the alpha of CutMix; 0 turns it off")

    def __post_init__(self) -> None:
        check_choice("crop", self.crop, ("resized", "jitter", "shift"))
        check_choice("flip", self.flip, FLIPS)
        for name in ("trivial_augment", "flip_vertical"):
            check_choice(name, getattr(self, name), (False, True))
        check_range("shift", self.shift, 0, 256, whole=True)
        check_range("min_area", self.min_area, 0.001, 1)
        for name, highest in (("colour", 1), ("erasing", 1), ("mixup", 100), ("cutmix", 100)):
            check_range(name, getattr(self, name), 0, highest)

    @property
    def goes_beyond_cropping(self) -> bool:
        return any((self.colour, self.trivial_augment, self.erasing, self.mixup, self.cutmix))

    def sides(self, size: Size) -> tuple[int, int]:
        """The shorter side at which to store images for crops of `size`, and the least that will do."""
        side = max(shape_of(size))
        if self.crop == "jitter":
            return side * 480 // 224, side * 480 // 224
        return side * 320 // 224, side * 256 // 224 if self.crop == "resized" else side


def crop_boxes(
    settings: Augmentation, heights: np.ndarray, widths: np.ndarray, random: Random, crop: Crop | None = None
) -> np.ndarray:
    """A random (top, left, height, width) inside each image, of about the shape that `crop` takes from it."""
    shape = np.stack([heights, widths], 1).astype(np.float64)
    count, crop = len(shape), crop or Crop()
    # Width over height: the crop's own where it cuts a centre out, and the image's where it shows all.
    aspect = np.full(count, crop.shape[1] / crop.shape[0]) if crop.fit == "centre" else shape[:, 1] / shape[:, 0]
    if settings.crop == "jitter":  # section 3.4: a 224 crop of the image at a shorter side from 256 to 480
        height = np.minimum(shape[:, 0], shape[:, 1] / aspect) * 224 / random.uniform(256, 480, count)
        extent = np.stack([height, height * aspect], 1)
    else:  # Szegedy et al., 2015: the first of ten tries that fits, else the largest box of an allowed shape
        area = shape.prod(1) * random.uniform(settings.min_area, 1, (10, count))
        ratio = aspect * np.exp(random.uniform(np.log(3 / 4), np.log(4 / 3), (10, count)))
        largest = np.minimum(shape, shape[:, ::-1] * np.stack([1 / aspect, aspect], 1) * 4 / 3)
        tries = np.concatenate([np.stack([np.sqrt(area / ratio), np.sqrt(area * ratio)], -1), [largest]])
        extent = tries[(tries.round() <= shape).all(-1).argmax(0), np.arange(count)]
    extent = extent.round().clip(1, shape)
    return np.concatenate([random.integers(0, shape - extent + 1), extent], 1).astype(np.int32)
