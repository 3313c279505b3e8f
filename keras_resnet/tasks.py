"""What is asked of a model: one label for each image, or several. The loss and the last activation stand here alone.

Targets are `[count, classes]`, from 0 to 1. `ops` is NumPy or `keras.ops`, so that training, the head and evaluation
share one formula.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

_LEAST = 1e-12  # probability, so that one sure mistake does not make a mean infinite


class Task(ABC):
    name: str
    activation: str  # Keras's name for it

    @abstractmethod
    def loss(self, targets: Any, logits: Any, ops: Any = np) -> Any:
        """Of each image. Its gradient by the logits is `probabilities(logits) - targets`."""

    @abstractmethod
    def smoothed(self, targets: Any, amount: float, usual: np.ndarray) -> Any:
        """Drawn by `amount` towards the `usual` probabilities."""

    @abstractmethod
    def accuracy(self, targets: Any, logits: Any, ops: Any = np) -> Any:
        """Of each image, from 0 to 1. It is cheap enough for every training step."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def logits(self, probabilities: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def chosen(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
        """The answers as booleans, in the shape of `probabilities`."""

    def prior(self, counts: np.ndarray, images: int) -> np.ndarray:
        """The logits of a model that knows only how common each class is."""
        return self.logits((counts + 0.5) / (images + 1)).astype(np.float32)

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(self.name)


class _SingleLabel(Task):
    name, activation = "single-label", "softmax"

    def loss(self, targets: Any, logits: Any, ops: Any = np) -> Any:
        shifted = logits - ops.max(logits, axis=-1, keepdims=True)
        return ops.log(ops.sum(ops.exp(shifted), axis=-1)) - ops.sum(targets * shifted, axis=-1)

    def smoothed(self, targets: Any, amount: float, usual: np.ndarray) -> Any:
        return targets * (1 - amount) + amount * usual

    def accuracy(self, targets: Any, logits: Any, ops: Any = np) -> Any:
        return ops.where(ops.argmax(logits, axis=-1) == ops.argmax(targets, axis=-1), 1.0, 0.0)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return np.asarray(powers / powers.sum(-1, keepdims=True))

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.maximum(probabilities, _LEAST)))

    def chosen(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
        return np.asarray(np.arange(probabilities.shape[-1]) == probabilities.argmax(-1)[..., None])


class _MultiLabel(Task):
    name, activation = "multi-label", "sigmoid"

    def loss(self, targets: Any, logits: Any, ops: Any = np) -> Any:
        size = ops.abs(logits)
        return ops.sum((logits + size) / 2 + ops.log1p(ops.exp(-size)) - targets * logits, axis=-1)

    def smoothed(self, targets: Any, amount: float, usual: np.ndarray) -> Any:
        share = 2 * amount / max(targets.shape[-1], 2)  # in all as much as one label would spread
        return targets * (1 - share) + share * usual

    def accuracy(self, targets: Any, logits: Any, ops: Any = np) -> Any:
        """The F1 of the image's tags."""
        said = ops.where(logits > 0, 1.0, 0.0)
        return (2 * ops.sum(said * targets, axis=-1) + 1e-6) / (ops.sum(said + targets, axis=-1) + 1e-6)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.maximum(probabilities, _LEAST)) - np.log(np.maximum(1 - probabilities, _LEAST)))

    def chosen(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
        return probabilities >= (0.5 if thresholds is None else thresholds)


SINGLE_LABEL, MULTI_LABEL = _SingleLabel(), _MultiLabel()
TASKS = {task.name: task for task in (SINGLE_LABEL, MULTI_LABEL)}
