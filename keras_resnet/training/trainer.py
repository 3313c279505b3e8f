"""`train`: from a data source to a finished run."""

import platform
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_resnet import __version__
from keras_resnet.data.dataset import Dataset
from keras_resnet.data.feed.augmentation import Augmentation
from keras_resnet.data.opening import DEFAULT_SIDE, Source, open_dataset
from keras_resnet.inference import locations
from keras_resnet.inference.classifier import Classifier
from keras_resnet.inference.evaluation import Evaluation, score_split
from keras_resnet.inference.predictors import open_predictor, with_precision
from keras_resnet.insight.report import write_report
from keras_resnet.models.tuned.layers import precision
from keras_resnet.support import files, hardware
from keras_resnet.support.console import say
from keras_resnet.support.errors import UserError, check_range
from keras_resnet.training import recipes
from keras_resnet.training.batch_norm import recalibrate
from keras_resnet.training.finetuning import finetune
from keras_resnet.training.fitting import Job, fit, freeze_before
from keras_resnet.training.networks import initial_classifier, model_settings
from keras_resnet.training.recipes import Recipe
from keras_resnet.training.replicas.protocol import Replicas, find_replicas
from keras_resnet.training.runs import Row, Run


def train(
    data: Source,
    out: files.PathLike,
    *,
    checkpoint_seconds: float = 120,
    on_epoch: Callable[[Row], None] | None = None,
    **settings: Any,
) -> Classifier:
    """Trains on `data` into the run folder `out`, or resumes the run that is there.

    Args:
        checkpoint_seconds: the most training time that a crash can lose.
        on_epoch: is called with each new row of the history.
        settings: fields of `Recipe`, such as `model`, `weights`, `recipe`, `epochs` and `seed`. Those left
            out get the defaults that suit the data, the model and the hardware.
    """
    settings = clean_settings(settings)
    check_range("checkpoint_seconds", checkpoint_seconds, 0, 10**9)
    replicas = find_replicas()
    run = Run(Path(out).expanduser(), replicas.is_chief)
    run.stored()  # refuses a folder of other things before anything is put into it
    dataset = open_for_training(data, settings)
    with run.claimed(), replicas.guarded(), precision("float32"):
        stored = run.stored()
        recipe, reason = choose_recipe(settings, dataset, replicas, stored)
        dataset = dataset.with_side(*recipe.sides(recipe.image_size))
        record: dict[str, Any] = {"recipe": asdict(recipe), "given": sorted(settings), "data": _data_record(dataset)}
        if stored:
            _refuse_changes(stored, record, run.folder)
            if "results" in stored:
                say(f"{run.folder} has finished already")
                return Classifier.load(run.folder)
        classifier = initial_classifier(recipe, dataset)  # a model that cannot be built leaves no run behind
        record["environment"] = _environment(replicas, reason)
        if replicas.is_chief:
            _announce(recipe, dataset, record["environment"])
        job = Job(recipe, dataset, run, replicas, checkpoint_seconds, on_epoch)
        run.write(record)
        evaluation = None
        if recipe.recipe == "finetune":
            history, evaluation = finetune(classifier, job)
        else:
            weights, history = fit(job, "train", [])
            classifier.model.set_weights(weights)
        recalibrate(classifier, job)
        freeze_before(classifier.model, None)
        if replicas.is_chief:
            _finish(classifier, job, record | {"history": history}, evaluation)
        replicas.total(np.zeros(1))  # the others wait, since a worker that leaves would alarm the chief
        return classifier


def clean_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """None means the default, except for `weights`, where it means what it does in Keras."""
    if "weights" in settings:
        settings = {**settings, "weights": str(settings["weights"] or "none")}
    settings = {name: value for name, value in settings.items() if value is not None}
    recipes.check_settings(settings)
    return settings


def open_for_training(data: Source, settings: dict[str, Any]) -> Dataset:
    crop = settings.get("crop", "jitter" if settings.get("recipe") == "paper" else "resized")
    side = max(Augmentation(crop=crop).sides(settings.get("image_size", 224))[0], DEFAULT_SIDE)
    dataset = open_dataset(data, side, settings.get("validation_fraction", Recipe.validation_fraction))
    if len(np.unique(dataset.split("train").labels)) < 2:
        raise UserError(f"training needs at least two classes; {data} has one")
    return dataset


def choose_recipe(
    settings: dict[str, Any], data: Dataset, replicas: Replicas, stored: dict[str, Any] | None = None
) -> tuple[Recipe, str]:
    """The recipe, and the reason for its precision.

    What a stored run was not told stays as it was resolved then, whatever today's hardware and defaults are.
    """
    if stored and sorted(settings) == stored["given"] and all(stored["recipe"][k] == v for k, v in settings.items()):
        recipe = Recipe(**stored["recipe"])
        if "results" in stored or recipe.batch_size % (replicas.count * recipe.accumulate) == 0:
            return recipe, stored["environment"]["precision_reason"]
    best, reason = (settings["precision"], "as asked") if "precision" in settings else hardware.best_precision()
    settings = model_settings({"precision": best, **settings}, data)
    return recipes.resolve(settings, len(data.split("train")), replicas.count), reason


def _data_record(data: Dataset) -> dict[str, Any]:
    return {"digest": data.digest, "classes": len(data.class_ids), "sizes": data.sizes}


def _refuse_changes(stored: dict[str, Any], record: dict[str, Any], folder: Path) -> None:
    before = asdict(Recipe(**stored["recipe"]))
    changes = [
        f"{key} was {before[key]!r} and is now {value!r}"
        for key, value in record["recipe"].items()
        if before[key] != value
    ]
    if stored["data"] != record["data"]:
        changes.append(
            f"the images or labels have changed (they were {stored['data']['sizes']} and are {record['data']['sizes']})"
        )
    if changes:
        raise UserError(f"{folder} holds a run with other settings: {'; '.join(changes)}. Choose a new folder")


def _environment(replicas: Replicas, reason: str) -> dict[str, str]:
    return {
        "keras_resnet": __version__,
        "keras": keras.__version__,
        "backend": keras.backend.backend(),
        "python": platform.python_version(),
        "devices": replicas.name,
        "precision_reason": reason,
    }


def _announce(recipe: Recipe, data: Dataset, environment: dict[str, str]) -> None:
    for line in data.describe():
        say(line)
    start = "from scratch" if recipe.weights == "none" else f"from the weights {recipe.weights}"
    say(f"Model {recipe.model} {start}, at {recipe.image_size} pixels, on {environment['devices']}")
    say(f"Precision {recipe.precision}: {environment['precision_reason']}")
    always = ("epochs", "steps", "batch_size", "optimizer", "learning_rate", "schedule", "crop", "seed")
    told = ("recipe", "model", "weights", "image_size", "precision", *always)
    others = [
        key for key, value in asdict(recipe).items() if key not in told and value != recipes.SETTINGS[key].default
    ]
    say(f"Recipe {recipe.recipe}: " + ", ".join(f"{key} {getattr(recipe, key)}" for key in (*always, *others)))


def _finish(classifier: Classifier, job: Job, record: dict[str, Any], validation: Evaluation | None) -> None:
    """Scores and stores the model. The run counts as finished once `results` is written, which comes last."""
    folder, data = job.run.folder, job.data
    names = [name for name in data.splits if name != "train"] or ["train"]
    predictor = with_precision(open_predictor(classifier), "auto", max(data.sizes[name] for name in names))
    scored = {name: (name == "validation" and validation) or score_split(predictor, data, name) for name in names}
    record["results"] = {name: evaluation.summary() for name, evaluation in scored.items()}
    job.run.write_history(record["history"])
    write_report(folder / "report.html", record, data, scored[names[0]])
    locations.write_held_out(folder, data.held_out)
    (folder / locations.MODEL).unlink(missing_ok=True)  # left by a kill just before the end
    classifier.save(folder / locations.MODEL)
    job.run.write(record)
    job.run.drop_checkpoints()
