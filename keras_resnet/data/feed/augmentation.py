"""Random changes to training images, in NumPy and Pillow, so that every Keras backend gets the same batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from keras_resnet.images.crop import GREY, Crop, Size, shape_of
from keras_resnet.support.errors import check_choice, check_range

Random = np.random.Generator

# The principal components of ImageNet's colours, each scaled by its eigenvalue (Krizhevsky et al., 2012).
_COLOUR_AXES = np.array(
    [[-0.5675, -0.5808, -0.5836], [0.7192, -0.0045, -0.6948], [0.4009, -0.8140, 0.4203]]
) * np.array([[0.2175], [0.0188], [0.0045]])
_GREY = (GREY,) * 3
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


def shifted(images: np.ndarray, shift: int, corners: np.ndarray) -> np.ndarray:
    """Section 4.2: pads each side, and crops from `corners`. The paper's zeros, after its mean is removed, are grey."""
    count, height, width, _ = images.shape
    padded = np.full((count, height + 2 * shift, width + 2 * shift, 3), GREY, np.uint8)
    padded[:, shift : shift + height, shift : shift + width] = images
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width, 3), (1, 2, 3))
    return np.asarray(windows[np.arange(count), *corners.T, 0])


def vary(settings: Augmentation, images: np.ndarray, random: Random) -> np.ndarray:
    """Changes colours and content of each uint8 image `[height, width, 3]` on its own."""
    if settings.trivial_augment:
        images = np.stack([_trivial_augment(image, random) for image in images])
    if settings.colour:
        offsets = 255 * random.normal(0, settings.colour, (len(images), 3)) @ _COLOUR_AXES
        rows = np.tile(offsets.round().astype(np.int16), images.shape[2]).reshape(len(images), 1, -1, 3)
        images = (images + rows).clip(0, 255).astype(np.uint8)
    if settings.erasing:
        images = images.copy()
        for i in np.flatnonzero(random.random(len(images)) < settings.erasing):
            patch = images[i][
                _rectangle(images.shape[1:3], random.uniform(0.02, 1 / 3), np.exp(random.uniform(-1.1, 1.1)), random)
            ]
            patch[:] = random.integers(0, 256, patch.shape, np.uint8)
    return images


def mix(
    settings: Augmentation, images: np.ndarray, targets: np.ndarray, random: Random
) -> tuple[np.ndarray, np.ndarray]:
    """Blends each image, and its targets, with its neighbour's by mixup or CutMix, if either is on."""
    if not settings.mixup and not settings.cutmix:
        return images, targets
    others = np.roll(images, 1, 0)
    if settings.cutmix and (not settings.mixup or random.random() < 0.5):
        rows, columns = _rectangle(images.shape[1:3], random.beta(settings.cutmix, settings.cutmix), 1, random)
        images = images.copy()
        images[:, rows, columns] = others[:, rows, columns]
        share = images[0, rows, columns].size / images[0].size
    else:
        weight = round(256 * random.beta(settings.mixup, settings.mixup))
        images = ((images * np.uint16(256 - weight) + others * np.uint16(weight) + 128) >> 8).astype(np.uint8)
        share = weight / 256
    return images, (1 - share) * targets + share * np.roll(targets, 1, 0)


def _rectangle(shape: tuple[int, ...], share: float, ratio: float, random: Random) -> tuple[slice, slice]:
    height, width = (min(round(n * np.sqrt(share * r)), n) for n, r in zip(shape, (ratio, 1 / ratio), strict=True))
    top, left = random.integers(0, [shape[0] - height + 1, shape[1] - width + 1])
    return slice(top, top + height), slice(left, left + width)


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=_GREY)


# TrivialAugment's wide set (arXiv 2103.10158). Each takes an image and a strength from -1 to 1.
_OPERATIONS: list[Callable[[Image.Image, float], Image.Image]] = [
    lambda image, s: image,
    lambda image, s: _affine(image, 1, 0.99 * s, -0.99 * s * image.height / 2, 0, 1, 0),
    lambda image, s: _affine(image, 1, 0, 0, 0.99 * s, 1, -0.99 * s * image.width / 2),
    lambda image, s: _affine(image, 1, 0, s * min(32, image.width / 2), 0, 1, 0),
    lambda image, s: _affine(image, 1, 0, 0, 0, 1, s * min(32, image.height / 2)),
    lambda image, s: image.rotate(135 * s, Image.Resampling.BILINEAR, fillcolor=_GREY),
    lambda image, s: ImageEnhance.Brightness(image).enhance(1 + 0.99 * s),
    lambda image, s: ImageEnhance.Color(image).enhance(1 + 0.99 * s),
    lambda image, s: ImageEnhance.Contrast(image).enhance(1 + 0.99 * s),
    lambda image, s: ImageEnhance.Sharpness(image).enhance(1 + 0.99 * s),
    lambda image, s: ImageOps.posterize(image, 8 - round(6 * abs(s))),
    lambda image, s: ImageOps.solarize(image, round(256 * (1 - abs(s)))),
    lambda image, s: ImageOps.autocontrast(image),
    lambda image, s: ImageOps.equalize(image),
]


def _trivial_augment(image: np.ndarray, random: Random) -> np.ndarray:
    operation = _OPERATIONS[random.integers(len(_OPERATIONS))]
    return np.asarray(operation(Image.fromarray(image), random.uniform(-1, 1)))
