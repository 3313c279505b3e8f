"""After training: calibrates the model, scores it, and finds what it needs to tell unfamiliar images."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import keras
import numpy as np

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.split import Split
from keras_resnet.inference.answers import Answers, without_features
from keras_resnet.inference.classifier import Classifier
from keras_resnet.inference.description import Description
from keras_resnet.inference.evaluation import answers_for, judge, score_split
from keras_resnet.inference.familiarity import Familiarity
from keras_resnet.inference.features import features_of
from keras_resnet.inference.metrics import ClassEvaluation, Evaluation
from keras_resnet.inference.predictors import Predictor, for_job
from keras_resnet.tasks import MULTI_LABEL
from keras_resnet.training import estimates
from keras_resnet.training.calibration import Calibration, calibration_for, thresholds_for
from keras_resnet.training.finetuning import FAMILIAR_IMAGES, Trained
from keras_resnet.training.networks import head_of

_FIRST_IMAGES = 5000  # of the validation split, which calibrate
_HEAD_CHOICES = 3  # about how many independent ways the cross-validation has compared


@dataclass(frozen=True)
class Finished:
    classifier: Classifier
    results: dict[str, dict[str, Any]]  # by split
    shown: Evaluation  # the one that the report looks into
    shown_images: Split


def finish(network: keras.Model, description: Description, trained: Trained) -> Finished:
    data = trained.job.data
    unfinished = Classifier(network, description, fixed=True)
    names = [name for name in data.splits if name != "train"] or ["train"]
    familiar = _familiar_sample(data)
    count = sum(data.sizes[name] for name in names) + len(familiar)
    # Folded graphs keep the weights of their first call, so this one goes on giving logits as they were trained.
    raw = for_job(Predictor(unfinished.folded_scorer(), description, unfinished), "auto", count)
    if "validation" not in data.splits:
        scored = {name: score_split(raw, data, name) for name in names}
        results = {name: evaluation.summary() for name, evaluation in scored.items()}
        return Finished(Classifier(network, description), results, scored[names[0]], data.splits[names[0]])

    validation = data.split("validation")
    pending = answers_for(raw, validation)
    first = [found for _, found in zip(range(_FIRST_IMAGES), pending, strict=False)]
    answers = Answers(*map(np.stack, zip(*(found for _, found in first), strict=True)))
    logits, evidence = data.task.logits(answers.probabilities), validation.subset(np.arange(len(first)))
    pool = data.split("train").joined(validation) if trained.cross_validated is not None else None
    if pool and trained.kept == "head":
        logits, evidence = trained.cross_validated, pool  # type: ignore[assignment]
    calibration = _calibration(trained, logits, evidence)
    features = features_of(raw.scorer, familiar, description.crop) if trained.features is None else trained.features
    description = replace(
        description,
        familiarity=Familiarity.fitted(features, answers.features),
        thresholds=thresholds_for(data.task.probabilities(calibration(logits)), evidence.targets())
        if data.task == MULTI_LABEL
        else None,
    )

    def calibrated(name: str, found: Any) -> Evaluation:
        def each(probabilities: np.ndarray) -> Answers:
            return without_features(data.task.probabilities(calibration(data.task.logits(probabilities))))

        return judge(
            description, data, name, ((row, a if isinstance(a, str) else each(a.probabilities)) for row, a in found)
        )

    scored = {"validation": calibrated("validation", chain(first, pending))}
    scored |= {name: calibrated(name, answers_for(raw, data.splits[name])) for name in names if name != "validation"}
    kernel, bias = head_of(network).get_weights()
    head_of(network).set_weights([calibration.scale * kernel, calibration(bias)])
    if data.held_out and not scored["validation"].near_training.all():
        scored["validation"] = scored["validation"].subset(~scored["validation"].near_training)
    if trained.kept != trained.history[-1]["phase"]:
        scored["validation"] = replace(scored["validation"], choices=2)
    finished = Finished(
        Classifier(network, description), {n: e.summary() for n, e in scored.items()}, scored["validation"], validation
    )
    return finished if pool is None else _with_cross_validation(finished, trained, pool, calibration)


def _familiar_sample(data: Dataset) -> Split:
    train = data.split("train")  # stored in a random order
    return train.subset(np.arange(min(len(train), np.clip(24 * train.classes, 400, FAMILIAR_IMAGES))))


def _calibration(trained: Trained, logits: np.ndarray, images: Split) -> Calibration:
    recipe, task = trained.job.recipe, trained.job.data.task
    if not recipe.calibrate:
        return Calibration(1.0, np.zeros(images.classes, np.float32))
    # A group counts as one image. With `balance`, the probabilities are those of a world with equal classes.
    _, group, sizes = np.unique(images.groups, return_inverse=True, return_counts=True)
    weights = 1 / sizes[group]
    if recipe.balance and task != MULTI_LABEL:
        evened = weights / images.counts()[images.labels]
        weights = evened * (evened.sum() / (evened @ evened)) * weights.mean()
    expected = 1.0 if trained.kept == "head" else 1 + 4 * recipe.label_smoothing  # smoothing leaves a model too modest
    return calibration_for(task, logits, images.targets(), weights, expected)


def _with_cross_validation(finished: Finished, trained: Trained, pool: Split, calibration: Calibration) -> Finished:
    assert trained.cross_validated is not None
    data, held_out = trained.job.data, finished.shown
    probabilities = data.task.probabilities(calibration(trained.cross_validated))
    found = enumerate(map(without_features, probabilities))
    heads = judge(finished.classifier.description, replace(data, splits={"validation": pool}), "validation", found)
    if trained.kept == "head":
        heads = replace(heads, choices=_HEAD_CHOICES)
        estimate = heads.summary() | {"method": f"all {heads.count:,} images, cross-validated"}
        return replace(finished, results=finished.results | {"validation": estimate}, shown=heads, shown_images=pool)
    if not isinstance(held_out, ClassEvaluation) or not isinstance(heads, ClassEvaluation):
        return finished
    estimate = finished.results["validation"] | estimates.sharpened(
        held_out, heads, data.sizes["train"] + held_out.rows
    )
    return replace(finished, results=finished.results | {"validation": estimate})
