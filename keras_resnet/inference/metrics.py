"""The figures of a model on a split, for either task. Each image counts once."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from keras_resnet.inference import intervals
from keras_resnet.inference.description import Description
from keras_resnet.support.parallel import chunks
from keras_resnet.tasks import MULTI_LABEL

TOP5_CLASSES = 10  # from which being among the best five means something
_BINS = 10


def _array() -> Any:
    return field(repr=False, metadata={"for_each_image": True})


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.asarray(part / np.maximum(whole, 1e-12))


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation(ABC):
    """The arrays have an entry for each image that was scored. Classes are numbered as the model's are."""

    split: str
    class_ids: Sequence[str] = field(repr=False)
    rows: np.ndarray = _array()  # the images' numbers in the split
    groups: np.ndarray = _array()
    near_training: np.ndarray = _array()  # whether a training image is a near-copy, or of the same group
    losses: np.ndarray = _array()
    skipped: int = 0  # as unreadable
    seen: int = 0  # left out, since the model was trained on them
    choices: int = 1  # how many models were compared on these images, of which this is the best

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    @abstractmethod
    def headline(self) -> float:
        """The one figure that models are compared by."""

    @abstractmethod
    def _tallies(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: how many images have it, how many were given it, and how many both."""

    @abstractmethod
    def _figures(self) -> dict[str, Any]: ...

    @property
    def classes(self) -> dict[str, dict[str, float]]:
        """Of those that occur, as a label or as an answer."""
        having, given, both = self._tallies()
        columns = {
            "precision": _ratio(both, given),
            "recall": _ratio(both, having),
            "f1": _ratio(2 * both, having + given),
        }
        return {
            self.class_ids[i]: {name: float(column[i]) for name, column in columns.items()} | {"count": int(having[i])}
            for i in np.flatnonzero(having + given).tolist()
        }

    def subset(self, keep: np.ndarray) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[keep] for f in fields(self) if f.metadata})

    def summary(self) -> dict[str, Any]:
        found = {"count": self.count, **self._figures(), "loss": self.loss, "split": self.split}
        found |= {"skipped": self.skipped, "seen": self.seen, "near_copies": int(self.near_training.sum())}
        if 0 < found["near_copies"] < self.count:
            apart = self.subset(~self.near_training)
            found["without_near_copies"] = {"count": apart.count, **apart._figures()}
        return found | {"classes": self.classes}


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassEvaluation(Evaluation):
    labels: np.ndarray = _array()
    predicted: np.ndarray = _array()
    confidence: np.ndarray = _array()  # the probability of `predicted`
    label_probability: np.ndarray = _array()
    ranks: np.ndarray = _array()  # how many classes come before the label
    probabilities: np.ndarray = _array()  # `[count, classes]` for up to 100 classes, else `[count, 0]`

    @property
    def right(self) -> np.ndarray:
        return (self.ranks == 0).astype(np.float64)

    @property
    def top1(self) -> float:
        return float(self.right.mean())

    @property
    def headline(self) -> float:
        return self.top1

    @property
    def top5(self) -> float:
        return float(np.mean(self.ranks < 5))

    @property
    def balanced(self) -> float:
        """The mean recall of the classes that occur."""
        having, _, both = self._tallies()
        return float(_ratio(both, having)[having > 0].mean())

    @property
    def baseline(self) -> float:
        """The accuracy of always naming the commonest class."""
        return float(np.bincount(self.labels).max() / self.count)

    @property
    def interval(self) -> list[float]:
        return intervals.of_share(self.top1, intervals.effective_count(self.right, self.groups), self.choices)

    @property
    def calibration_error(self) -> float:
        """By how much confidence and accuracy differ, over ten equal steps of confidence."""
        steps = np.minimum(self.confidence * _BINS, _BINS - 1).astype(int)
        return float(np.abs(np.bincount(steps, self.right - self.confidence)).sum() / self.count)

    def _tallies(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = len(self.class_ids)
        having, given = (np.bincount(numbers, minlength=count) for numbers in (self.labels, self.predicted))
        return having, given, np.bincount(self.labels, self.right, count)

    def _figures(self) -> dict[str, Any]:
        return {
            key: getattr(self, key) for key in ("top1", "top5", "balanced", "baseline", "interval", "calibration_error")
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class TagEvaluation(Evaluation):
    """Its matrices are `[count, classes]`."""

    targets: np.ndarray = _array()
    chosen: np.ndarray = _array()
    probabilities: np.ndarray = _array()

    @cached_property
    def _ranked(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each tag that occurs: the images by falling score, those that have it, and where their ties end."""
        ranked = []
        for tag in np.flatnonzero(self.targets.any(0)):
            order = np.argsort(-self.probabilities[:, tag], kind="stable")
            falling, having = -self.probabilities[order, tag], order[self.targets[order, tag]]
            ranked.append((order, having, np.searchsorted(falling, -self.probabilities[having, tag], "right") - 1))
        return ranked

    def _average_precisions(self, weights: np.ndarray) -> np.ndarray:
        """Of the tags that occur; NaN for one whose images have no weight."""
        found = []
        for order, having, ends in self._ranked:
            hits = np.cumsum(weights[having])[np.searchsorted(ends, ends, "right") - 1]
            total = weights[having].sum()
            found.append(weights[having] @ _ratio(hits, np.cumsum(weights[order])[ends]) / total if total else np.nan)
        return np.array(found)

    def _mean_average_precision(self, weights: np.ndarray) -> float:
        found = self._average_precisions(weights)
        return float(found[~np.isnan(found)].mean()) if not np.isnan(found).all() else 0.0

    @property
    def mean_average_precision(self) -> float:
        return self._mean_average_precision(np.ones(self.count))

    @property
    def headline(self) -> float:
        return self.mean_average_precision

    @property
    def f1(self) -> float:
        """The mean over the tags that occur."""
        return float(np.mean([tag["f1"] for tag in self.classes.values() if tag["count"]] or 0))

    @property
    def baseline(self) -> float:
        """The mean average precision of giving all images the same scores."""
        return float(self.targets.mean(0)[self.targets.any(0)].mean()) if self.targets.any() else 0.0

    @property
    def interval(self) -> list[float]:
        return intervals.by_resampling(self._mean_average_precision, self.groups, self.choices)

    @property
    def classes(self) -> dict[str, dict[str, float]]:
        found, precisions = super().classes, self._average_precisions(np.ones(self.count))
        for tag, precision in zip(np.flatnonzero(self.targets.any(0)).tolist(), precisions.tolist(), strict=True):
            found[self.class_ids[tag]]["average_precision"] = precision
        return found

    def _tallies(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.targets.sum(0), self.chosen.sum(0), (self.targets & self.chosen).sum(0)

    def _figures(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("mean_average_precision", "f1", "baseline", "interval")}


def evaluation_of(
    description: Description, scored: Iterable[tuple[np.ndarray, np.ndarray]], **facts: Any
) -> Evaluation:
    """From each image's (targets, probabilities). Of one label only a few numbers are kept, so memory stays small.

    `facts` are the other fields. Those that are functions are called once `scored` has run out.
    """
    task, parts = description.task, []
    for chunk in chunks(scored, 256):
        targets, probabilities = map(np.stack, zip(*chunk, strict=True))
        columns = {"losses": task.loss(targets, task.logits(probabilities))}
        if task == MULTI_LABEL:
            columns |= {
                "targets": targets > 0,
                "chosen": description.chosen(probabilities),
                "probabilities": probabilities,
            }
        else:
            columns |= _of_one_label(targets.argmax(1), probabilities)
        parts.append(columns)
    facts = {name: fact() if callable(fact) else fact for name, fact in facts.items()}
    arrays: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    kind = TagEvaluation if task == MULTI_LABEL else ClassEvaluation
    return kind(class_ids=description.class_ids or description.class_names, **arrays, **facts)


def _of_one_label(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    of_label = np.take_along_axis(probabilities, labels[:, None], 1)
    tied_before = (probabilities == of_label) & (np.arange(probabilities.shape[1]) < labels[:, None])
    return {
        "labels": labels,
        "probabilities": probabilities if probabilities.shape[1] <= 100 else probabilities[:, :0].copy(),
        "predicted": probabilities.argmax(1),
        "confidence": probabilities.max(1),
        "label_probability": of_label[:, 0],
        "ranks": np.sum((probabilities > of_label) | tied_before, 1),
    }


def headline_of(summary: dict[str, Any]) -> float:
    """`Evaluation.headline`, from its summary."""
    return float(summary["top1"] if "top1" in summary else summary["mean_average_precision"])
