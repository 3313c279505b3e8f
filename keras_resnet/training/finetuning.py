"""The finetune recipe: fit the head on features computed once, then unfreeze as far as it pays."""

import time

import keras
import numpy as np

from keras_resnet.data.feed.batches import CentreCrops
from keras_resnet.inference.classifier import Classifier, forward_function
from keras_resnet.inference.evaluation import Evaluation, score_split
from keras_resnet.inference.predictors import batch_size_for, open_predictor, with_precision
from keras_resnet.models.builder import stage_outputs
from keras_resnet.support.console import progress, say
from keras_resnet.training.fitting import Job, fit, freeze_before
from keras_resnet.training.networks import head_of
from keras_resnet.training.runs import Row

_MAX_FEATURES = 50_000
_PENALTY = 0.01  # for features whose mean squared length is 1


def finetune(classifier: Classifier, job: Job) -> tuple[list[Row], Evaluation | None]:
    """Leaves the best weights in the model, with those layers frozen that were not trained.

    Returns the history, and the model's validation result if that is known already.
    """
    network, recipe = classifier.model, job.recipe
    history, evaluation = _head_phase(classifier, job)
    best = history[-1]
    stages = list(stage_outputs(network))
    first_layers = {"head": head_of(network).name, "last": stages[max(len(stages) - 2, 0)], "all": None}
    kept, automatic = "head", recipe.unfreeze == "auto"
    for phase in ("last", "all") if automatic else {recipe.unfreeze} - {"head"}:
        if automatic and not _could_gain(best, job):
            say("More training could not show a gain on this validation split; --epochs N trains every layer anyway")
            break
        say("Training every layer" if phase == "all" else "Training the last stage")
        weights, history = fit(job, phase, history, network.get_weights(), first_layers[phase])
        if automatic and _merit(history[-1]) <= _merit(best):
            say("That did not pay, so the weights from before it are kept")
            break
        network.set_weights(weights)
        kept, best, evaluation = phase, history[-1], None
    freeze_before(network, first_layers[kept])
    return history, evaluation


def _merit(row: Row) -> tuple[float, float]:
    return row["val_accuracy"], -row["val_loss"]


def _could_gain(row: Row, job: Job) -> bool:
    """With a high accuracy and only a handful of mistakes left, a gain could not be told from luck."""
    if "val_accuracy" not in row:
        return False
    return bool(row["val_accuracy"] < 0.9 or (1 - row["val_accuracy"]) * len(job.data.split("validation")) >= 15)


def _head_phase(classifier: Classifier, job: Job) -> tuple[list[Row], Evaluation | None]:
    head, replicas, evaluation = head_of(classifier.model), job.replicas, None
    validated = "validation" in job.data.splits
    scores = np.zeros(5)
    if replicas.is_chief and (saved := job.run.load_checkpoint("head")):
        head.set_weights(saved[0])
        scores = np.array(saved[1]["scores"])
    elif replicas.is_chief:
        started = time.monotonic()
        features, labels = _features(classifier, job)
        kernel, bias, scores[0], scores[1] = fit_head(features, labels, head.units)
        head.set_weights([kernel, bias])
        if validated:
            predictor = with_precision(open_predictor(classifier), "auto", len(job.data.split("validation")))
            evaluation = score_split(predictor, job.data, "validation")
            scores[2:4] = evaluation.loss, evaluation.top1
        scores[4] = round(time.monotonic() - started, 2)
        job.run.save_checkpoint("head", [kernel, bias], {"scores": scores.tolist()})
    head.set_weights([replicas.from_chief(weight) for weight in head.get_weights()])
    keys = ("loss", "accuracy", "val_loss", "val_accuracy", "seconds")
    values = zip(keys, replicas.from_chief(scores).tolist(), strict=True)
    row: Row = {"phase": "head", "epoch": 1, "step": 0} | {k: v for k, v in values if validated or "val" not in k}
    say(
        f"Head: accuracy {row['accuracy']:.1%}"
        + (f", validation accuracy {row['val_accuracy']:.1%}" if validated else "")
    )
    job.run.write_history([row])
    if job.on_epoch:
        job.on_epoch(row)
    return [row], evaluation


def _features(classifier: Classifier, job: Job) -> tuple[np.ndarray, np.ndarray]:
    network, split = classifier.model, job.data.split("train")
    body = forward_function(keras.Model(network.input, head_of(network).input), job.recipe.rough_dtype)
    rows = np.arange(min(len(split), _MAX_FEATURES))  # the split is stored in a random order
    features = []
    with progress("Computing features", len(rows)) as bar:
        for pixels in CentreCrops(split, classifier.crop, keep=False).batches(rows, batch_size_for(classifier.crop)):
            features.append(body(pixels))
            bar.update(len(pixels))
    return np.concatenate(features), split.labels[rows]


def fit_head(features: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Logistic regression by L-BFGS. Returns the kernel, the bias, and the training loss and accuracy."""
    from scipy import optimize, special

    centre = features.mean(0)
    scale = float(np.sqrt(features.var(0).sum())) or 1.0
    x = np.concatenate([(features - centre) / scale, np.ones((len(features), 1), np.float32)], 1)
    truth = np.arange(len(labels)), labels

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, classes).astype(np.float32)
        log_probabilities = special.log_softmax(x @ weights, 1)
        error = np.exp(log_probabilities)
        error[truth] -= 1
        loss = _PENALTY / 2 * (flat @ flat) - log_probabilities[truth].sum(dtype=np.float64)
        return loss, (x.T @ error).ravel() + _PENALTY * flat

    start = np.zeros(x.shape[1] * classes)
    weights = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 100, "maxcor": 5}).x
    weights = weights.reshape(-1, classes).astype(np.float32)
    logs = special.log_softmax(x @ weights, 1)
    kernel = weights[:-1] / scale
    return kernel, weights[-1] - centre @ kernel, float(-logs[truth].mean()), float(np.mean(logs.argmax(1) == labels))
