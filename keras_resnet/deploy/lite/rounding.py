"""Rounds a kernel to integers so that its output, rather than each weight, changes least.

Each weight's rounding error is passed on to the weights whose inputs correlate with its own (Frantar et al.,
arXiv 2210.17323). The correlation is taken to be one between channels times one between positions.
"""

import numpy as np
from scipy import linalg

_BLOCK = 32
_DAMPING = 0.03


def _error_shares(covariance: np.ndarray) -> np.ndarray:
    """An upper triangle: row i says how much of an error in weight i each later weight takes back."""
    damped = covariance + np.diag(_DAMPING * (covariance.diagonal() + covariance.diagonal().mean()) + 1e-12)
    upper = linalg.cholesky(damped[::-1, ::-1], lower=True, check_finite=False)[::-1, ::-1]
    inverse, _ = linalg.lapack.strtri(upper.astype(np.float32))
    return inverse / inverse.diagonal()[:, None]


def round_kernel(kernel: np.ndarray, covariance: np.ndarray, neighbour_correlation: float) -> np.ndarray:
    """Integers from -127 to 127 for `kernel`, `[filters, height, width, channels]`, which is in that range."""
    filters, height, width, channels = kernel.shape
    order = np.argsort(-covariance.diagonal())  # the weights that matter most are rounded while most can help
    across_channels = _error_shares(covariance[np.ix_(order, order)])
    places = np.indices((height, width)).reshape(2, -1).T
    across_places = _error_shares(neighbour_correlation ** np.linalg.norm(places[:, None] - places, axis=-1))
    weights = np.ascontiguousarray(kernel.reshape(filters, -1, channels).transpose(1, 2, 0)[:, order], np.float32)
    for place, wanted in enumerate(weights):
        integers = _round_channels(wanted.copy(), across_channels)
        weights[place + 1 :] -= across_places[place, place + 1 :, None, None] * (wanted - integers)
        weights[place] = integers
    return weights[:, np.argsort(order)].transpose(2, 0, 1).reshape(kernel.shape)


def _round_channels(weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    errors = np.zeros_like(weights)
    for start in range(0, len(weights), _BLOCK):
        weights[start : start + _BLOCK] -= shares[:start, start : start + _BLOCK].T @ errors[:start]
        for i in range(start, min(start + _BLOCK, len(weights))):
            wanted = weights[i] - shares[start:i, i] @ errors[start:i]
            weights[i] = np.minimum(np.maximum(wanted.round(), -127), 127)
            errors[i] = wanted - weights[i]
    return weights
