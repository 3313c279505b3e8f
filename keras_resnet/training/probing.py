"""Chooses how a fine-tune sees its images, by trying each way with cross-validated heads on frozen features."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_resnet.data.split import Split
from keras_resnet.inference import intervals
from keras_resnet.inference.answers import Scorer
from keras_resnet.inference.features import features_of
from keras_resnet.inference.head import CrossValidation, Problem, folds_of
from keras_resnet.tasks import Task
from keras_resnet.training.plan import Plan

_ALL_IMAGES, _ALL_CLASSES = 2000, 200  # up to which all training images are tried
_SOME_IMAGES, _SOME_CLASSES = 1000, 40
_FLIPPED_IMAGES = 160
_FEW_MISTAKES = 15
_PENALTY = 0.03
_HARM = 0.025  # the share of the right answers' probability that a flip may cost


@dataclass(frozen=True)
class Probe:
    """The images that choices are tried on, with the classes that they have."""

    scorer: Scorer
    sample: Split
    targets: np.ndarray
    task: Task
    is_whole: bool  # whether it is the whole training split, with all classes

    @classmethod
    def of(cls, scorer: Scorer, train: Split, task: Task) -> "Probe":
        if len(train) <= _ALL_IMAGES and train.classes <= _ALL_CLASSES:
            return cls(scorer, train, train.targets(), task, True)
        classes = np.argsort(-train.counts(), kind="stable")[:_SOME_CLASSES]
        images, tags = train.memberships()
        rows = np.unique(images[np.isin(tags, classes)]) if train.tag_sets is None else np.arange(len(train))
        sample = train.subset(rows[:_SOME_IMAGES])  # the split is stored in a random order
        return cls(scorer, sample, sample.targets()[:, classes], task, False)

    def cross_validated(self, plan: Plan) -> CrossValidation:
        features = features_of(self.scorer, self.sample, plan.crop)
        problem = Problem.of(features, self.targets.__getitem__, self.task, 1 + plan.spec.pools_maximum)
        return CrossValidation.of(problem, folds_of(self.sample.groups, self.sample.index["label"]), _PENALTY)


def leaves_little(heads: CrossValidation, images: int) -> bool:
    """With a high accuracy and only a handful of mistakes left among the images, a gain could not be told from luck."""
    accuracy = heads.accuracies().mean()
    return bool(accuracy >= 0.9 and (1 - accuracy) * images < _FEW_MISTAKES)


def choose_fit(probe: Probe, plan: Plan) -> tuple[Plan, CrossValidation]:
    """The whole image, unless its centre is plainly better. With the heads for the choice."""
    if "fit" not in plan.undecided:
        return plan, probe.cross_validated(plan)
    height, width = plan.crop.shape
    aspects = probe.sample.index["width"] / probe.sample.index["height"] * height / width
    whole = plan.decided({"fit": "stretch"}, {"fit": "the images have the network's shape, so all of each is seen"})
    of_whole = probe.cross_validated(whole)
    if np.mean(np.abs(np.log(aspects)) > 0.1) < 0.1:
        return whole, of_whole
    if leaves_little(of_whole, len(probe.sample)):
        return whole.decided({}, {"fit": "it shows the edges too, and a head makes few mistakes with it"}), of_whole
    centre = plan.decided({"fit": "centre"}, {})
    of_centre = probe.cross_validated(centre)
    gains = of_whole.losses() - of_centre.losses()
    on_centres, on_whole = (heads.accuracies().mean() for heads in (of_centre, of_whole))
    scores = f"a head scores {on_centres:.1%} on centres and {on_whole:.1%} on whole images"
    if gains.mean() > intervals.variance_of_mean(gains, probe.sample.groups) ** 0.5:
        return centre.decided({}, {"fit": scores}), of_centre
    return whole.decided({}, {"fit": f"it shows the edges too; {scores}"}), of_whole


class _Harm(NamedTuple):
    """What a change of the images costs the probability of their labels."""

    mean: float
    error: float  # the mean's standard error
    turns_a_class: bool


def _harm(probe: Probe, plan: Plan, heads: CrossValidation, axis: int) -> _Harm:
    count = min(len(probe.sample), _FLIPPED_IMAGES)
    sample, targets = probe.sample.subset(np.arange(count)), probe.targets[:count]
    flipped = features_of(probe.scorer, sample, plan.crop, lambda pixels: np.flip(pixels, axis))
    lost = np.exp(-heads.losses()[:count]) - np.exp(-heads.losses(flipped))
    of_classes = [lost[having] for having in targets.T > 0 if having.sum() >= 5]
    turned = any(own.mean() > max(0.25, 3 * own.std() / len(own) ** 0.5) for own in of_classes)
    return _Harm(float(lost.mean()), float(lost.std() / count**0.5), turned)


def choose_augmentation(probe: Probe, plan: Plan, heads: CrossValidation) -> Plan:
    """Mirroring stays unless it is seen to harm; turning upside down comes only if it is seen not to."""
    choices: dict[str, Any] = {name: getattr(plan.recipe, name) for name in plan.undecided}
    reasons = {}
    if "min_area" in choices and plan.recipe.fit != "centre":
        choices["min_area"], reasons["min_area"] = 1.0, "a random crop could cut off what the label is about"
    if "flip" in choices:
        harm = _harm(probe, plan, heads, axis=2)
        if harm.turns_a_class or harm.mean > max(_HARM, 3 * harm.error):
            choices["flip"], reasons["flip"] = (
                "none",
                f"mirroring costs the right class {harm.mean:.0%} of its probability",
            )
    can_tell = heads.accuracies().mean() > 0.5  # a head that knows nothing loses nothing
    if "flip_vertical" in choices and can_tell and choices.get("flip", plan.recipe.flip) != "none":
        harm = _harm(probe, plan, heads, axis=1)
        if not harm.turns_a_class and harm.mean < _HARM and harm.mean < 2.5 * harm.error < 2 * _HARM:
            choices["flip_vertical"], reasons["flip_vertical"] = True, "the images are known as well upside down"
    return plan.decided(choices, reasons)
