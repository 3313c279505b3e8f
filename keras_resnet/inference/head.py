"""Fits a dense head to fixed features, by logistic regression, in memory that stays near the features' own."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_resnet.support.console import progress
from keras_resnet.tasks import Task

Targets = Callable[[np.ndarray], np.ndarray]  # from image numbers to `[count, classes]`
_CELLS = 1 << 22  # logits that are held at a time
_WORK = 2e13  # multiply-adds, after which a large problem stops improving its head
_FOLDS = 5


class Head(NamedTuple):
    kernel: np.ndarray  # `[width, classes]`
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.kernel + self.bias)


@dataclass(frozen=True)
class Problem:
    """Features are centred and scaled to a mean squared length of 1, so that one penalty suits all networks."""

    x: np.ndarray  # `[count, width]`
    centre: np.ndarray
    scale: np.ndarray
    targets: Targets
    task: Task

    @classmethod
    def of(cls, features: np.ndarray, targets: Targets, task: Task, parts: int = 1) -> "Problem":
        """It takes the float32 `features` over. Their `parts`, such as averages and maxima, get equal weight."""
        centre = features.mean(0)
        features -= centre
        variances = np.einsum("ij,ij->j", features, features).reshape(parts, -1).sum(1) / len(features)
        scale = np.repeat(np.sqrt(parts * np.where(variances > 0, variances, 1)), features.shape[1] // parts)
        features /= scale
        return cls(features, centre, scale.astype(np.float32), targets, task)

    def scaled(self, features: np.ndarray) -> np.ndarray:
        return np.asarray((features - self.centre) / self.scale)

    def for_raw_features(self, head: Head) -> Head:
        kernel = head.kernel / self.scale[:, None]
        return Head(kernel, head.bias - self.centre @ kernel)

    def fit(self, penalty: float, rows: np.ndarray | None = None, start: Head | None = None) -> Head:
        """For scaled features. `penalty` weighs half the kernel's squared length against the sum of the losses."""
        rows = np.arange(len(self.x)) if rows is None else rows
        x, classes = self.x if len(rows) == len(self.x) else self.x[rows], self.targets(rows[:1]).shape[1]
        step, share = max(_CELLS // classes, 1), np.float32(0.2)  # the bias moves as if it read this constant

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            gradient = np.float32(penalty) * weights
            gradient[-1] *= 0.01
            loss = float(np.vdot(weights, gradient)) / 2
            for part in (slice(i, i + step) for i in range(0, len(x), step)):
                logits, targets = x[part] @ weights[:-1] + share * weights[-1], self.targets(rows[part])
                errors = self.task.probabilities(logits) - targets
                loss += float(self.task.loss(targets, logits).sum(dtype=np.float64))
                gradient[:-1] += x[part].T @ errors
                gradient[-1] += share * errors.sum(0)
            return loss, gradient

        zeros = np.zeros((x.shape[1] + 1, classes), np.float32)
        rounds = int(np.clip(_WORK / (2 * x.size * classes), 12, 100))
        weights = _minimised(objective, np.vstack([start.kernel, start.bias / share]) if start else zeros, rounds)
        return Head(weights[:-1], share * weights[-1])


def _minimised(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], x: np.ndarray, rounds: int) -> np.ndarray:
    """L-BFGS in float32. SciPy's keeps float64 and more, which for 5,000 classes takes gigabytes."""
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=3 if x.size > _CELLS else 8)
    loss, gradient = objective(x)
    for _ in progress("Fitting the head", rounds, "rounds", iterable=range(rounds)):
        direction, shares = -gradient, []
        for moved, changed in reversed(history):
            shares.append(np.vdot(moved, direction) / np.vdot(moved, changed))
            direction -= shares[-1] * changed
        if history:
            direction *= np.vdot(*history[-1]) / np.vdot(history[-1][1], history[-1][1])
        else:
            direction *= loss / (np.vdot(gradient, gradient) + 1e-20) / 2
        for (moved, changed), share in zip(history, reversed(shares), strict=True):
            direction += (share - np.vdot(changed, direction) / np.vdot(moved, changed)) * moved
        for _ in range(12):
            new_loss, new_gradient = objective(x + direction)
            if new_loss < loss:
                break
            direction /= 4
        else:
            break
        if np.vdot(direction, changed := new_gradient - gradient) > 0:
            history.append((direction, changed))
        x, gain, loss, gradient = x + direction, loss - new_loss, new_loss, new_gradient
        if gain < 2e-5 * loss:
            break
    return x


def folds_of(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A fold for each image. Groups stay whole, and take turns within each class."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    if len(first) < 2:
        first = group = np.arange(len(groups))
    turns = np.empty(len(first), int)
    turns[np.lexsort((first, labels[first]))] = np.arange(len(first))
    return np.asarray(turns[group] % _FOLDS)


@dataclass(frozen=True)
class CrossValidation:
    """A head for each fold, fitted without it."""

    problem: Problem
    folds: np.ndarray
    penalty: float
    heads: list[Head]

    @classmethod
    def of(
        cls,
        problem: Problem,
        folds: np.ndarray,
        penalty: float,
        near: "CrossValidation | None" = None,
        usable: Any = True,
    ) -> "CrossValidation":
        starts = near.heads if near else [None] * (folds.max() + 1)
        heads = [
            problem.fit(penalty, np.flatnonzero((folds != fold) & usable), start) for fold, start in enumerate(starts)
        ]
        return cls(problem, folds, penalty, heads)

    def _by_fold(self, x: np.ndarray, folds: np.ndarray) -> np.ndarray:
        logits = np.empty((len(x), len(self.heads[0].bias)), np.float32)
        for fold, head in enumerate(self.heads):
            logits[folds == fold] = head.logits(x[folds == fold])
        return logits

    def logits_of(self, rows: np.ndarray) -> np.ndarray:
        return self._by_fold(self.problem.x[rows], self.folds[rows])

    def logits(self, features: np.ndarray | None = None) -> np.ndarray:
        """Of the problem's own images or, in their places, of the first few changed or replaced by others."""
        x = self.problem.x if features is None else self.problem.scaled(features)
        return self._by_fold(x, np.resize(self.folds, len(x)))

    def losses(self, features: np.ndarray | None = None) -> np.ndarray:
        logits = self.logits(features)
        return np.asarray(self.problem.task.loss(self.problem.targets(np.arange(len(logits))), logits))

    def accuracies(self) -> np.ndarray:
        return np.asarray(self.problem.task.accuracy(self.problem.targets(np.arange(len(self.folds))), self.logits()))

    def with_best_penalty(self) -> "CrossValidation":
        """It walks by factors of three for as long as the loss falls."""
        best = self
        for factor in (1 / 3, 3):
            while 1e-3 < best.penalty * factor < 30:
                other = CrossValidation.of(self.problem, self.folds, best.penalty * factor, best)
                if other.losses().mean() > 0.99 * best.losses().mean():
                    break
                best = other
            if best is not self:
                break
        return best
