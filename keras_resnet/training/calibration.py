"""Makes a model's probabilities mean what they say, and finds the threshold of each tag."""

from typing import NamedTuple

import numpy as np

from keras_resnet.tasks import MULTI_LABEL, Task

_SCALES = np.geomspace(0.2, 5, 81)
_DOUBT = 0.2  # how far, as a logarithm, the best scale usually lies from the expected one
_SHIFT_DOUBT = 0.5
_MAX_CELLS = 2_000_000


class Calibration(NamedTuple):
    """The calibrated logits are `scale * logits + shift`."""

    scale: float
    shift: np.ndarray

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(np.float32(self.scale) * logits + self.shift)


def calibration_for(
    task: Task, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, expected: float
) -> Calibration:
    """Temperature scaling (Guo et al., 2017) on unseen images, each of which counts by its weight.

    A few dozen images say little, so the scale is drawn towards the `expected` one. Tags get a shift each as well.
    """
    rows = slice(max(_MAX_CELLS // logits.shape[1], 1))
    logits, targets, weights = logits[rows], targets[rows], weights[rows]
    costs = [
        weights @ task.loss(targets, scale * logits) + (np.log(scale / expected) / _DOUBT) ** 2 / 2 for scale in _SCALES
    ]
    scale, shift = float(_SCALES[np.argmin(costs)]), np.zeros(logits.shape[1], np.float32)
    for _ in range(10 if task == MULTI_LABEL else 0):  # Newton's steps, kept short
        found = task.probabilities(scale * logits + shift)
        slope = weights @ (found - targets) + shift / _SHIFT_DOUBT**2
        shift -= (slope / (weights @ (found * (1 - found)) + 1 / _SHIFT_DOUBT**2)).clip(-1, 1)
    return Calibration(scale, shift)


def thresholds_for(probabilities: np.ndarray, targets: np.ndarray) -> tuple[float, ...]:
    """For calibrated probabilities, F1 is highest at half of the highest F1 (Lipton et al., arXiv 1402.1892).

    That is far steadier on few images than the best cut itself.
    """
    hits = np.take_along_axis(targets, np.argsort(-probabilities, 0, kind="stable"), 0).cumsum(0)
    best = (2 * hits / (np.arange(1, len(hits) + 1)[:, None] + hits[-1])).max(0)
    return tuple(np.where(hits[-1] > 0, best / 2, 0.5).clip(0.05).astype(float).round(3).tolist())
