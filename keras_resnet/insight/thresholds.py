"""What each threshold on a probability would catch, and what it would cost."""

from typing import NamedTuple

import numpy as np

from keras_resnet.inference.metrics import ClassEvaluation, Evaluation, TagEvaluation

_STEPS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_CONFIDENCES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MAX_TAGS = 6
_LEAST_IMAGES = 5  # of one class among several, for its table to say anything


class Alarm(NamedTuple):
    threshold: float
    caught: float  # the share of the images that have it
    false_alarms: float  # the share of those that do not
    precision: float | None


class Referral(NamedTuple):
    confidence: float  # below which an image is passed to a person
    passed: float
    accuracy: float | None  # on the rest


def _alarms(scores: np.ndarray, having: np.ndarray) -> list[Alarm]:
    def alarm(threshold: float) -> Alarm:
        raised = scores >= threshold
        precision = float(having[raised].mean()) if raised.any() else None
        return Alarm(threshold, float(raised[having].mean()), float(raised[~having].mean()), precision)

    return list(map(alarm, _STEPS)) if having.any() and not having.all() else []


def alarms(scored: Evaluation, names: list[str]) -> dict[str, list[Alarm]]:
    """By what is looked for: the rarer of two classes, all but the main class, a rare class, or rare tags."""
    found = {}
    if isinstance(scored, TagEvaluation):
        counts = scored.targets.sum(0)
        for tag in sorted(np.flatnonzero(counts), key=counts.__getitem__)[:_MAX_TAGS]:
            found[names[tag]] = _alarms(scored.probabilities[:, tag], scored.targets[:, tag])
    elif isinstance(scored, ClassEvaluation) and scored.probabilities.shape[1]:
        counts = np.bincount(scored.labels, minlength=len(names))
        enough = counts >= (1 if len(names) == 2 else _LEAST_IMAGES)
        common, rare = int(counts.argmax()), int(np.where(enough, counts, counts.max() + 1).argmin())
        if len(names) > 2 and counts[common] > counts.sum() / 2:
            found[f"anything but {names[common]}"] = _alarms(
                1 - scored.probabilities[:, common], scored.labels != common
            )
        if len(names) == 2 or (enough[rare] and 3 * counts[rare] <= counts[common]):
            found[names[rare]] = _alarms(scored.probabilities[:, rare], scored.labels == rare)
    return {name: table for name, table in found.items() if table}


def referrals(scored: Evaluation) -> list[Referral]:
    if not isinstance(scored, ClassEvaluation):
        return []
    kept = {confidence: scored.confidence >= confidence for confidence in _CONFIDENCES}
    return [
        Referral(c, float(1 - k.mean()), float(scored.right[k].mean()) if k.any() else None) for c, k in kept.items()
    ]
