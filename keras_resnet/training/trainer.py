"""`train`: from a data source to a finished run."""

import platform
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras

from keras_resnet import __version__
from keras_resnet.data.dataset import Dataset
from keras_resnet.data.opening import Examined, Source, examine
from keras_resnet.data.sources.options import taken_from
from keras_resnet.data.store.seen import Seen
from keras_resnet.images.crop import size_text
from keras_resnet.inference import locations
from keras_resnet.inference.classifier import Classifier
from keras_resnet.inference.description import Description
from keras_resnet.insight.report import write_report
from keras_resnet.models.tuned.layers import precision
from keras_resnet.support import files, hardware
from keras_resnet.support.console import say
from keras_resnet.support.errors import UserError, check_range
from keras_resnet.training import preparing, recipes, settings as user_settings
from keras_resnet.training.batch_norm import recompute_statistics
from keras_resnet.training.finetuning import Trained, finetune
from keras_resnet.training.finishing import finish
from keras_resnet.training.fitting import fit
from keras_resnet.training.job import Job
from keras_resnet.training.networks import freeze_before, initial_network
from keras_resnet.training.origins import find_origin
from keras_resnet.training.plan import Hardware, Plan, make_plan, with_split
from keras_resnet.training.replicas.finding import find_replicas
from keras_resnet.training.replicas.protocol import Replicas
from keras_resnet.training.runs import Row, Run
from keras_resnet.training.settings import Settings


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
        data: a path, a `Dataset`, `(images, labels)` or a DataFrame.
        checkpoint_seconds: the most training time that a crash can lose.
        on_epoch: is called with each new row of the history.
        settings: fields of `Recipe`, such as `model`, `weights`, `recipe`, `epochs` and `seed`, and of
            `SourceOptions`, such as `label_column`. Those left out get the defaults that suit the data, the model
            and the hardware.
    """
    options, settings = taken_from(settings)
    settings = user_settings.cleaned(settings)
    check_range("checkpoint_seconds", checkpoint_seconds, 0, 10**9)
    replicas = find_replicas()
    if advice := hardware.unused_card():
        say(advice)
    run = Run(Path(out).expanduser(), replicas.is_chief)
    run.stored()  # refuses a folder of other things before anything is put into it
    with run.claimed(), replicas.guarded(), precision("float32"):
        stored = run.stored()
        with examine(data, options) as examined:
            if stored:
                plan, dataset, seen = _as_stored(examined, settings, replicas, run, stored)
            else:
                plan, dataset, seen = planned(examined, settings, replicas)
        if stored and "results" in stored:
            say(f"{run.folder} has finished already")
            return Classifier.load(run.folder)
        network = initial_network(plan, dataset)  # a model that cannot be built leaves no run behind
        record = _record(plan, settings, dataset, replicas, stored)
        run.write(record)
        run.write_sides(dataset)
        _announce_start(plan, dataset, replicas)
        seen = seen.after_training_on(dataset)
        dataset = preparing.without_seen(dataset, seen, quietly=not replicas.is_chief)

        trained = _fit(network, Job(plan, dataset, run, replicas, checkpoint_seconds, on_epoch), settings)
        plan = trained.job.plan
        description = Description(
            len(dataset.class_ids), dataset.class_ids, plan.crop, dataset.task, spec=plan.spec, seen=seen
        )
        if replicas.is_chief:
            _store(network, description, trained, record | plan.as_json())
        replicas.wait_for_all()  # a worker that leaves would alarm the chief
        return Classifier.load(run.folder) if replicas.workers > 1 else Classifier.from_model(network)


def _hardware(replicas: Replicas) -> Hardware:
    return Hardware(replicas.count, replicas.name, *hardware.best_precision())


def planned(
    examined: Examined, settings: Settings, replicas: Replicas, also_seen: Seen | None = None
) -> tuple[Plan, Dataset, Seen]:
    """The plan comes before any image is prepared. With the images that the starting weights have seen."""
    summary = examined.summary()
    origin = find_origin(settings, summary)
    plan = make_plan(settings, origin, summary, _hardware(replicas))
    dataset = preparing.for_new_run(examined, plan, also_seen or origin.seen)
    plan = replace(plan, crop=replace(plan.crop, levels=plan.crop.levels or dataset.levels))
    return with_split(plan, settings, dataset.split("train")), dataset, origin.seen


def _as_stored(
    examined: Examined, settings: Settings, replicas: Replicas, run: Run, stored: dict[str, Any]
) -> tuple[Plan, Dataset, Seen]:
    """What a run was not told stays as it was planned then, whatever today's hardware and defaults are."""
    summary, defaults = examined.summary(), None
    if user_settings.given_to(stored).keys() - settings.keys():
        defaults = make_plan(settings, find_origin(settings, summary), summary, _hardware(replicas)).recipe
    if changes := user_settings.changes(stored, settings, defaults):
        raise UserError(f"{run.folder} holds a run with other settings: {'; '.join(changes)}. Choose a new folder")
    if "results" in stored:  # its starting weights may have gone since
        plan, seen = Plan.from_run(stored, None), Seen()
    else:
        origin = find_origin({key: stored["recipe"][key] for key in ("model", "weights", "shortcut", "span")}, summary)
        plan, seen = Plan.from_run(stored, origin.crop), origin.seen
        if plan.recipe.batch_size % (replicas.count * plan.recipe.accumulate):
            raise UserError(
                f"the batch of {run.folder}, {plan.recipe.batch_size}, does not divide among {replicas.name}"
            )
    return plan, preparing.for_stored_run(examined, plan, seen, run, stored), seen


def _record(
    plan: Plan, settings: Settings, data: Dataset, replicas: Replicas, stored: dict[str, Any] | None
) -> dict[str, Any]:
    environment = {
        "keras_resnet": __version__,
        "keras": keras.__version__,
        "backend": keras.backend.backend(),
        "python": platform.python_version(),
        "devices": replicas.name,
        "precision_reason": plan.reasons["precision"],
    }
    by_version1 = bool(stored and (stored["version"] == 1 or stored["data"].get("divided_by_version_1")))
    return plan.as_json() | {
        "given": settings,
        "data": preparing.data_record(data, by_version1),
        "environment": environment,
    }


def _fit(network: keras.Model, job: Job, settings: Settings) -> Trained:
    def announce(plan: Plan) -> None:
        if job.replicas.is_chief:
            _announce_recipe(plan)

    if job.recipe.recipe == "finetune":
        trained = finetune(network, job, announce, length_given=bool(settings.keys() & {"epochs", "steps"}))
    else:
        announce(job.plan)
        trained = Trained(*fit(network, job, "train", []), "train")
        freeze_before(network, None, job.recipe.frozen_batch_norm)
    recompute_statistics(network, trained.job)
    freeze_before(network, None)
    return trained


def _announce_start(plan: Plan, data: Dataset, replicas: Replicas) -> None:
    if not replicas.is_chief:
        return
    for line in data.describe():
        say(line)
    recipe = plan.recipe
    if list(data.splits) == ["train"] and recipe.validation_fraction:
        say("Nothing can be held out: each class has but one image or group, or an earlier run has seen them all")
    start = "from scratch" if recipe.weights == "none" else f"from the weights {recipe.weights}"
    say(f"Model {recipe.model} {start}, at {size_text(recipe.image_size)} pixels, on {replicas.name}")
    say(f"Precision {recipe.precision}: {plan.reasons['precision']}")


def _announce_recipe(plan: Plan) -> None:
    recipe = plan.recipe
    for name, reason in plan.reasons.items():
        if name != "precision":
            say(f"Chose {name} {getattr(recipe, name)}: {reason}")
    if recipe.unfreeze == "head":
        say(f"Recipe finetune: the head alone, fit {recipe.fit}" + ", balance True" * recipe.balance)
        return
    always = ("epochs", "steps", "batch_size", "optimizer", "learning_rate", "schedule", "fit", "crop", "seed")
    told = ("recipe", "model", "weights", "image_size", "precision", *always)
    others = [
        key for key, value in asdict(recipe).items() if key not in told and value != recipes.SETTINGS[key].default
    ]
    say(f"Recipe {recipe.recipe}: " + ", ".join(f"{key} {getattr(recipe, key)}" for key in (*always, *others)))


def _store(network: keras.Model, description: Description, trained: Trained, record: dict[str, Any]) -> None:
    """Scores and stores the model. The run counts as finished once `results` is written, which comes last."""
    job, finished = trained.job, finish(network, description, trained)
    record |= {"history": trained.history, "kept": trained.kept, "results": finished.results}
    job.run.write_history(trained.history)
    batches = job.batches(replace(job.recipe, shuffle="images"))  # of which it shows a few
    write_report(job.run.folder / "report.html", record, finished.shown, finished.shown_images, batches)
    (job.run.folder / locations.MODEL).unlink(missing_ok=True)  # left by a kill just before the end
    finished.classifier.save(job.run.folder / locations.MODEL)
    job.run.write(record)
    job.run.checkpoints.drop()
