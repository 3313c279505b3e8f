"""A stricter test of near-copies, for a few strokes or a small object on a blank ground.

Two people's drawings of one letter correlate as well as two shots of one scene. Kept together, they would leave only
the unusual drawings to be held out alone, and the estimate would be several points too low. But a copy coincides with
its original once it is moved, turned and stretched onto it, and another drawing does not.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from keras_resnet.data.store.grouping import ALIKE, components
from keras_resnet.data.store.near_copies import SHIFT, SIDE, Reader, details, in_parts
from keras_resnet.support.parallel import ordered_map

_BLANK = 2 / 3  # of a drawing, at least
_COINCIDING = 0.93  # a correlation


def confirmed(pairs: np.ndarray, links: np.ndarray, read: Reader) -> np.ndarray:
    """The `pairs` that join near-copies, with each group of drawings cut down to the `links` that coincide."""
    if not len(pairs):
        return pairs
    ends = np.stack([links["a"], links["b"]], 1).astype(np.int64)
    group = components(ends.max() + 1, pairs)
    firsts = np.unique(group[pairs[:, 0]])
    drawn = np.concatenate([_are_drawings(read(part)) for part in in_parts(firsts)])
    doubted = np.isin(group, firsts[drawn])
    within = doubted[ends[:, 0]] & (group[ends[:, 0]] == group[ends[:, 1]]) & (links["score"] >= ALIKE)
    sure = links["score"] >= _COINCIDING
    tested = ordered_map(partial(_coinciding, read), in_parts(ends[within & ~sure]))
    return np.concatenate([pairs[~doubted[pairs[:, 0]]], ends[within & sure], *tested])


def _are_drawings(sketches: np.ndarray) -> np.ndarray:
    """The ground may vary by a little of the image's own contrast, so that a dim photo is not blank."""
    deviations = np.abs(sketches - np.median(sketches, 1, keepdims=True))
    return np.asarray((deviations < deviations.max(1, keepdims=True) / 32).mean(1) >= _BLANK)


def _coinciding(read: Reader, pairs: np.ndarray) -> np.ndarray:
    ones, others = read(pairs[:, 0]), read(pairs[:, 1])
    on_black = np.median(ones, 1, keepdims=True) < 128  # where logarithms would magnify JPEG's ringing
    ones, others = (np.where(on_black, 255 - sketches, sketches) for sketches in (ones, others))
    targets = details(others)
    moved = np.stack(list(map(_moved_onto, ones, details(ones), targets)))
    return np.asarray(pairs[(details(moved) * targets).sum((1, 2)) >= _COINCIDING])


def _moved_onto(sketch: np.ndarray, detail: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The sketch, under the affine map that best lays its `detail` on the `target`."""
    import cv2

    x, y = cv2.minMaxLoc(cv2.matchTemplate(detail, target[SHIFT:-SHIFT, SHIFT:-SHIFT], cv2.TM_CCORR))[3]
    warp = np.array([[1, 0, x - SHIFT], [0, 1, y - SHIFT]], np.float32)
    until = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3
    with suppress(cv2.error):  # which says that they do not converge
        warp = cv2.findTransformECC(target, detail, warp.copy(), cv2.MOTION_AFFINE, until, None, 3)[1]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(sketch.reshape(SIDE, SIDE), warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
