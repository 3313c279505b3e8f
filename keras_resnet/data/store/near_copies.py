"""Finds near-copies: bursts, video frames, other exposures, and resized or recompressed copies.

Each image has a small grey sketch. A much smaller outline of it finds a few likely partners, in time that grows about
linearly. Their sketches are then compared in detail, under small shifts and zooms.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np
from PIL import Image

from keras_resnet.images.levels import extremes, is_deep
from keras_resnet.support.console import progress
from keras_resnet.support.parallel import ordered_map

SIDE = 32
SKETCH_BYTES = SIDE * SIDE
SHIFT = 3  # pixels of a sketch, at most, by which near-copies are displaced
OUTLINE = 63  # the lowest 8x8 frequencies, without the mean
LINK = np.dtype([("a", "<u4"), ("b", "<u4"), ("score", "<f4")])

_PARTNERS = 6
_OUTLINE_ALIKE = 0.65 * 127**2
_LEAF = 1024  # outlines that are all compared with each other
_TREES = 3
_CHANCE = 0.13  # the deviation of the correlations between two unrelated photos, at most
_ZOOMS = (0.93, 1.0, 1.075)
_AT_ONCE = 128  # images or pairs

Reader = Callable[[np.ndarray], np.ndarray]  # gives the sketches of images by their numbers, in any thread


def sketch_of(image: Image.Image) -> bytes:
    """Of an upright image."""
    if is_deep(image):
        values = np.nan_to_num(np.asarray(image, np.float32))
        low, high = extremes(values)
        image = Image.fromarray((values - low) * np.float32(255 / (high - low or 1)))
    return image.resize((SIDE, SIDE), Image.Resampling.BOX).convert("L").tobytes()


def _gaussian(deviation: float, zoom: float = 1.0) -> np.ndarray:
    """A matrix that blurs along one axis, and zooms about its middle."""
    places = np.arange(SIDE) - (SIDE - 1) / 2
    weights = np.exp(-0.5 * ((places[:, None] / zoom - places) / deviation) ** 2)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _both_ways(matrix: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """A small product for each map. For one large one BLAS would start threads, which fight those of other workers."""
    return np.asarray(matrix @ maps @ matrix.T)


def _logs(sketches: np.ndarray) -> np.ndarray:
    """In which another exposure is nearly an offset."""
    return np.log(sketches.reshape(-1, SIDE, SIDE) + np.float32(8))


def _unit(maps: np.ndarray) -> np.ndarray:
    flat = maps.reshape(len(maps), -1)
    return np.asarray(flat / (np.sqrt(np.einsum("ij,ij->i", flat, flat))[:, None] + 1e-3)).reshape(maps.shape)


def _texture(logs: np.ndarray, fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Without the lighting, and squashed so that no one edge outweighs the rest."""
    detail = _both_ways(fine, logs) - _both_ways(coarse, logs)
    return np.tanh(detail / (np.abs(detail).mean((1, 2), keepdims=True) + 1e-3))


_OUTLINE_BLURS = _gaussian(1.0), _gaussian(5.0)


@cache
def _blurs(zoom: float) -> tuple[np.ndarray, np.ndarray]:
    return _gaussian(0.6, zoom), _gaussian(2.0, zoom)


def details(sketches: np.ndarray, zoom: float = 1.0) -> np.ndarray:
    """Maps of length 1, so that the product of two is their correlation."""
    return _unit(_texture(_logs(sketches), *_blurs(zoom)))


def outlines(sketches: np.ndarray) -> np.ndarray:
    """int8 `[count, OUTLINE]`, of about the length 127.

    In float32 a few would round another way on another CPU, and one such change moves dozens of images between splits.
    """
    waves = np.cos(np.pi * np.arange(8)[:, None] * (np.arange(SIDE) + 0.5) / SIDE)
    waves[0] /= 2**0.5
    texture = _texture(_logs(sketches.astype(np.float64)), *_OUTLINE_BLURS)
    return (127 * _unit(_both_ways(waves, texture).reshape(len(sketches), -1)[:, 1:])).round().astype(np.int8)


def _leaves(outline: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Halves the images again and again, along the line between two of them."""
    if len(rows) <= _LEAF:
        yield rows
        return
    first, second = outline[random.choice(rows, 2)].astype(np.int32)
    order = rows[np.argsort(np.einsum("ij,j->i", outline[rows], first - second), kind="stable")]
    for half in np.array_split(order, 2):
        yield from _leaves(outline, half, random)


def _likely_pairs(outline: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    everyone, random = np.arange(len(outline)), np.random.default_rng(0)
    if is_new.sum() <= _TREES * _LEAF and len(outline) * is_new.sum() < 1 << 32:
        leaves = iter([everyone])
    else:
        leaves = (leaf for _ in range(_TREES) for leaf in _leaves(outline, everyone, random))
    pairs = [np.zeros((0, 2), np.int64)]
    for leaf in leaves:
        others, asking = outline[leaf].astype(np.float32), np.flatnonzero(is_new[leaf])
        step = max(_LEAF**2 // len(leaf), 1)
        for part in (asking[i : i + step] for i in range(0, len(asking), step)):
            alike = others[part] @ others.T  # exact, since these are small whole numbers
            alike[np.arange(len(part)), part] = 0
            ones, partners = np.nonzero(alike >= _OUTLINE_ALIKE)
            order = np.lexsort((-alike[ones, partners], ones))
            best = order[np.arange(len(ones)) - np.searchsorted(ones, ones) < _PARTNERS]
            pairs.append(np.stack([leaf[part[ones[best]]], leaf[partners[best]]], 1))
    return np.unique(np.sort(np.concatenate(pairs), 1), axis=0)


def _scores(read: Reader, pairs: np.ndarray) -> np.ndarray:
    """The best correlation of each pair of sketches. An image is in several pairs, and is transformed once."""

    def spectra(numbers: np.ndarray, zooms: Sequence[float]) -> np.ndarray:
        distinct, places = np.unique(numbers, return_inverse=True)
        sketches = read(distinct)
        return np.fft.rfft2(np.stack([details(sketches, zoom) for zoom in zooms], 1))[places]

    shifted = np.fft.irfft2(spectra(pairs[:, 0], _ZOOMS) * spectra(pairs[:, 1], [1.0]).conj())
    near = np.arange(-SHIFT, SHIFT + 1)
    best = shifted[:, :, near[:, None], near].max((1, 2, 3)).clip(0, 0.9999)
    # Smooth or striped images have few ways to differ, and correlate by chance. How much shows over all shifts.
    return np.asarray(np.tanh(np.arctanh(best) * _CHANCE / np.maximum(shifted.std((1, 2, 3)), _CHANCE)))


def in_parts(rows: np.ndarray) -> list[np.ndarray]:
    """Views of as many rows as are worked on at once."""
    return [rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE)]


def find_links(outline: np.ndarray, is_new: np.ndarray, read: Reader) -> np.ndarray:
    """A `LINK` for each likely partner of each new image."""
    pairs = _likely_pairs(outline, is_new)
    links = np.zeros(len(pairs), LINK)
    links["a"], links["b"] = pairs.T
    found = ordered_map(partial(_scores, read), in_parts(pairs))
    with progress("Looking for near-copies", len(pairs), "pairs") as bar:
        for part, scores in zip(in_parts(links["score"]), found, strict=True):
            part[:] = scores
            bar.update(len(scores))
    return links
