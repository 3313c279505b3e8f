"""What is done to the pixels of training images. OpenCV does each step in one call, outside Python's lock.

Images are uint8 `[height, width, 3]`, and are changed in place.
"""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg

from keras_resnet.data.feed.augmentation import Augmentation, Random
from keras_resnet.images import decoding
from keras_resnet.images.crop import GREY, Crop

Pixels = Any  # OpenCV's annotations refuse NumPy's own
REDUCTIONS = (1, 2, 4, 8)  # what libjpeg can leave out while it decodes
_FRAME = b"\xff\xc0\x00\x11\x08"  # opens the header of a baseline colour JPEG, whose height and width follow
_BLOCK_ROWS = 16  # a row's colours depend on no row further away
# The principal components of ImageNet's colours, each scaled by its eigenvalue (Krizhevsky et al., 2012).
_COLOUR_AXES = np.array(
    [[-0.5675, -0.5808, -0.5836], [0.7192, -0.0045, -0.6948], [0.4009, -0.8140, 0.4203]]
) * np.array([[0.2175], [0.0188], [0.0045]])
_LUMA = np.array([0.299, 0.587, 0.114])
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_IDENTITY, _CENTRE, _LEVELS = np.eye(3), np.pad(np.ones((1, 1), np.float32), 1), np.arange(256, dtype=np.uint8)


class Entry(NamedTuple):
    """What a split's index says of an image."""

    height: int
    width: int
    plain: bool


def decoded(data: bytes, entry: Entry, rows: int, reduction: int, crop: Crop) -> np.ndarray:
    """At least the first `rows`, at one in `reduction` of the size.

    That is faster, and keeps a large crop from aliasing when it is resized. A JPEG is made to claim a lower height,
    so that the decoder stops there.
    """
    if entry.plain:
        rows = min(rows + _BLOCK_ROWS, entry.height)
        whole, upper = (_FRAME + struct.pack(">HH", height, entry.width) for height in (entry.height, rows))
        least = {"min_width": math.ceil(entry.width / reduction)} if reduction > 1 else {}
        with suppress(ValueError):  # it refuses rare layouts of the colours
            return np.asarray(simplejpeg.decode_jpeg(data.replace(whole, upper, 1), strict=False, **least))
    return np.asarray(decoding.decode(data, crop.levels).reduce(reduction))


def resize_into(out: Pixels, window: Pixels, crop: Crop) -> None:
    if crop.fit == "pad":
        down, across = crop.spans(*window.shape[:2])
        out[:] = GREY
        out = out[-down.start : down.resized - down.start, -across.start : across.resized - across.start]
    cv2.resize(window, out.shape[1::-1], out)


def flip(images: np.ndarray, flips: np.ndarray) -> None:
    """`flips` is `[count, 2]`: whether each is turned upside down, and whether it is mirrored."""
    for image, (upside_down, mirrored) in zip(images, flips.tolist(), strict=True):
        if upside_down or mirrored:
            cv2.flip(image, -1 if upside_down and mirrored else int(mirrored), image)


def shifted(images: np.ndarray, shift: int, corners: np.ndarray) -> np.ndarray:
    """Section 4.2: pads each side, and crops from `corners`. The paper's zeros, after its mean is removed, are grey."""
    count, height, width, _ = images.shape
    padded = np.full((count, height + 2 * shift, width + 2 * shift, 3), GREY, np.uint8)
    padded[:, shift : shift + height, shift : shift + width] = images
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width, 3), (1, 2, 3))
    return np.asarray(windows[np.arange(count), *corners.T, 0])


def vary(settings: Augmentation, images: np.ndarray, random: Random) -> None:
    """Changes colours and content of each image on its own."""
    count = len(images)
    if settings.trivial_augment:
        chosen, strengths = random.integers(len(OPERATIONS), size=count), random.uniform(-1, 1, count)
        for image, operation, strength in zip(images, chosen.tolist(), strengths.tolist(), strict=True):
            OPERATIONS[operation](image, strength)
    if settings.colour:
        offsets = 255 * random.normal(0, settings.colour, (count, 3)) @ _COLOUR_AXES
        for image, offset in zip(images, offsets.round().tolist(), strict=True):
            cv2.add(image, (*offset, 0), image)
    if settings.erasing:
        for i in np.flatnonzero(random.random(count) < settings.erasing):
            share, ratio = random.uniform(0.02, 1 / 3), np.exp(random.uniform(-1.1, 1.1))
            patch = images[i][_rectangle(images.shape[1:3], share, ratio, random)]
            noise = random.bit_generator.random_raw(patch.size // 8 + 1).view(np.uint8)
            patch[:] = noise[: patch.size].reshape(patch.shape)


def mix(settings: Augmentation, images: np.ndarray, targets: np.ndarray, random: Random) -> np.ndarray:
    """Blends each image with the one before it by mixup or CutMix, if either is on. Returns the blended targets."""
    if not settings.mixup and not settings.cutmix:
        return targets
    if settings.cutmix and (not settings.mixup or random.random() < 0.5):
        rows, columns = _rectangle(images.shape[1:3], random.beta(settings.cutmix, settings.cutmix), 1, random)
        images[:, rows, columns] = np.roll(images[:, rows, columns], 1, 0)
        share = images[0, rows, columns].size / images[0].size
    else:
        share, partners = random.beta(settings.mixup, settings.mixup), [images[-1].copy(), *images[:-1]]
        for image, partner in zip(images[::-1], partners[::-1], strict=True):  # each is a partner before it changes
            cv2.addWeighted(image, 1 - share, partner, share, 0, image)
    return np.asarray((1 - share) * targets + share * np.roll(targets, 1, 0))


def _rectangle(shape: tuple[int, ...], share: float, ratio: float, random: Random) -> tuple[slice, slice]:
    height, width = (min(round(n * (share * r) ** 0.5), n) for n, r in zip(shape, (ratio, 1 / ratio), strict=True))
    top, left = random.integers(shape[0] - height + 1), random.integers(shape[1] - width + 1)
    return slice(top, top + height), slice(left, left + width)


def _warp(image: Pixels, a: float, b: float, c: float, d: float, right: float = 0, down: float = 0) -> None:
    """Each pixel comes from `[[a, b], [c, d]]` times its place about the middle, moved `right` and `down`."""
    height, width, _ = image.shape
    x, y = (width - 1) / 2, (height - 1) / 2
    matrix = np.array([[a, b, x - a * x - b * y + right], [c, d, y - c * x - d * y + down]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(image, matrix, (width, height), image, flags, cv2.BORDER_CONSTANT, (GREY,) * 3)


def _rotate(image: Pixels, strength: float) -> None:
    cos, sin = math.cos(math.radians(135 * strength)), math.sin(math.radians(135 * strength))
    _warp(image, cos, -sin, sin, cos)


def _contrast(image: Pixels, factor: float) -> None:
    red, green, blue, _ = cv2.mean(image)
    cv2.addWeighted(image, factor, image, 0, (1 - factor) * (0.299 * red + 0.587 * green + 0.114 * blue), image)


def _in_each_channel(image: Pixels, change: Callable[[Pixels], Pixels]) -> None:
    cv2.merge(list(map(change, cv2.split(image))), image)


def _stretched(channel: Pixels) -> Pixels:
    low, high, _, _ = cv2.minMaxLoc(channel)
    scale = 255 / (high - low or 1)
    return cv2.convertScaleAbs(channel, channel, scale, -low * scale) if high > low else channel


@lru_cache(512)
def _table(bits: int = 8, inverted_from: int = 256) -> np.ndarray:
    return np.where(inverted_from <= _LEVELS.astype(int), ~_LEVELS, _LEVELS) >> 8 - bits << 8 - bits


# TrivialAugment's wide set (arXiv 2103.10158). Each takes an image and a strength from -1 to 1.
OPERATIONS: list[Callable[[Pixels, float], object]] = [
    lambda image, s: None,
    lambda image, s: _warp(image, 1, 0.99 * s, 0, 1),
    lambda image, s: _warp(image, 1, 0, 0.99 * s, 1),
    lambda image, s: _warp(image, 1, 0, 0, 1, right=s * min(32, image.shape[1] / 2)),
    lambda image, s: _warp(image, 1, 0, 0, 1, down=s * min(32, image.shape[0] / 2)),
    _rotate,
    lambda image, s: cv2.convertScaleAbs(image, image, 1 + 0.99 * s),
    lambda image, s: cv2.transform(image, (1 + 0.99 * s) * _IDENTITY - 0.99 * s * _LUMA, image),
    lambda image, s: _contrast(image, 1 + 0.99 * s),
    lambda image, s: cv2.filter2D(image, -1, (1 + 0.99 * s) * _CENTRE - 0.99 * s * _SMOOTH, image),
    lambda image, s: cv2.LUT(image, _table(bits=8 - round(6 * abs(s))), image),
    lambda image, s: cv2.LUT(image, _table(inverted_from=round(256 * (1 - abs(s)))), image),
    lambda image, s: _in_each_channel(image, _stretched),
    lambda image, s: _in_each_channel(image, cv2.equalizeHist),
]
