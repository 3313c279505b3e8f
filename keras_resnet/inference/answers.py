"""What every kind of model gives for a batch of crops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Answers(NamedTuple):
    probabilities: np.ndarray  # `[batch, classes]`
    features: np.ndarray  # `[batch, width]`, which the head reads; the width is 0 where the model does not show them


Scorer = Callable[[np.ndarray], Answers]  # from uint8 `[batch, height, width, 3]`


def without_features(probabilities: np.ndarray) -> Answers:
    return Answers(probabilities, np.zeros((len(probabilities), 0), np.float32))
