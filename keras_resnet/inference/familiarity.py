"""Tells whether an image is like those that a model was trained on, by the direction of its features."""

import math
from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy

_MAX_CENTRES = 512
_IMAGES_FOR_EACH = 8  # centre, on average, so that a centre stands for a kind of image and not for one
_FALSE_ALARMS = 0.025  # the share of the held-out images that fall below the limit


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12), np.float32)


@dataclass(frozen=True, eq=False)
class Familiarity:
    """An image is unfamiliar if its cosine to each of the `centres`, int8 `[count, width]`, is below the `limit`."""

    centres: np.ndarray = field(repr=False)
    limit: float

    @classmethod
    def fitted(cls, training: np.ndarray, held_out: np.ndarray) -> "Familiarity":
        """From the features of images that the model has seen, and of some that it has not."""
        units = unit_vectors(training)
        count = min(max(len(units) // _IMAGES_FOR_EACH, 1), _MAX_CENTRES)
        centres = units[:count]  # the images come in a random order
        for _ in range(10):  # k-means, on the sphere
            sums = np.zeros_like(centres)
            np.add.at(sums, nearest := (units @ centres.T).argmax(1), units)
            centres = unit_vectors(sums[np.bincount(nearest, minlength=len(sums)) >= min(2, len(units))])
        small = (127 * centres / (np.abs(centres).max(1, keepdims=True) + 1e-12)).round().astype(np.int8)
        scores = np.sort(cls(small, 0).scores(held_out))
        rank = math.floor(_FALSE_ALARMS * (len(scores) + 1)) - 1
        # Too few images cannot show so rare an event, so the limit lies a step below the lowest.
        limit = scores[rank] if rank >= 0 else scores[0] - max(scores.std(), 0.1 * (1 - scores[0]))
        return cls(small, float(limit))

    def scores(self, features: np.ndarray) -> np.ndarray:
        return np.asarray((unit_vectors(features) @ unit_vectors(self.centres.astype(np.float32)).T).max(-1))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({"centres": self.centres, "limit": np.array([self.limit])})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Familiarity":
        stored = safetensors.numpy.load(data)
        return cls(stored["centres"], float(stored["limit"][0]))
