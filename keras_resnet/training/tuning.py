"""`tune`: a KerasTuner search in which each trial is an ordinary run, judged on the validation split."""

import json
import os
import shlex
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import keras_tuner
import loky

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.opening import Source
from keras_resnet.data.sources.options import SourceOptions, flag, taken_from
from keras_resnet.images.crop import size_text
from keras_resnet.inference import intervals, locations
from keras_resnet.support import files, native_log, starting
from keras_resnet.support.console import say
from keras_resnet.support.errors import UserError, check_range
from keras_resnet.training import recipes, settings as user_settings, trials as trial_runs
from keras_resnet.training.plan import Plan
from keras_resnet.training.runs import read_run
from keras_resnet.training.settings import Settings

T = TypeVar("T")
_SEARCH = "search.json"
_Space = dict[str, list[Any]]


def default_space(plan: Plan) -> _Space:
    """Values to try. The plan's own come first, and make the first trial; None leaves the choice to the run."""
    base = plan.recipe
    own = {name: None if name in plan.undecided else value for name, value in asdict(base).items()}
    rates = [float(f"{base.learning_rate * factor:.3g}") for factor in (0.25, 0.5, 2, 4)]
    space: _Space = {"learning_rate": rates, "label_smoothing": [0.0, 0.1, 0.2], "trivial_augment": [False, True]}
    if base.crop == "shift":
        space["shift"] = [1, 2, 4]
    if base.recipe == "finetune":
        space |= {"learning_rate": rates[1:3], "unfreeze": ["late", "all"], "stage_rate_ratio": [0.5, 1.0]}
        space |= {"epochs": [2 * base.epochs], "fit": ["centre", "stretch", "pad"], "min_area": [0.35, 0.7, 1.0]}
        own["epochs"] = None  # given, it would have the stages trained even where the head is enough
    else:
        space |= {"min_area": [0.08, 0.35, 0.7]} if base.crop == "resized" else {}
        space |= {"weight_decay": [base.weight_decay / 4, base.weight_decay * 4]} if base.weight_decay else {}
        space |= {"stochastic_depth": [0.0, 0.1]} if plan.spec.has_shortcuts else {}
        space |= {"zero_init": [False, True]} if plan.spec.has_shortcuts and base.weights == "none" else {}
    return {name: list(dict.fromkeys([own[name], *values])) for name, values in space.items()}


def tune(
    data: Source, out: files.PathLike, *, trials: int = 12, space: _Space | None = None, **settings: Any
) -> dict[str, Any]:
    """Searches in the folder `out`, or resumes the search there. Returns the winner's settings and command.

    Args:
        trials: how many runs to make in all. A higher number continues a finished search.
        space: the values to try for each setting, such as `{"model": ["resnet20", "resnet32"]}`. They join
            those of `default_space`.
        settings: `train`'s, which stay fixed.
    """
    check_range("trials", trials, 1, 10_000, whole=True)
    options, settings = taken_from(settings)
    settings, asked, folder = user_settings.cleaned(settings), space or {}, Path(out).expanduser().resolve()
    for name, values in asked.items():
        if name in settings or name == "validation_fraction" or not values:
            raise UserError(f"{name} cannot be searched over {values}: it needs values, and must not be fixed as well")
        for value in values:
            recipes.check_settings({**settings, name: value})
    stored = files.read_json("search", folder / _SEARCH) if (folder / _SEARCH).is_file() else None
    if not stored:
        files.require_empty(folder)
    with files.exclusive(folder):
        plan, dataset = _in_own_process(trial_runs.prepare, data, options, settings, asked, stored, folder)
        described = _described(stored, settings, asked, plan, dataset, folder)
        files.write_json("search", folder / _SEARCH, described)
        tuner = _Tuner(dataset, settings, described["space"], trials, folder)
        tuner.search()
    runs = {tuner.run_of(trial): trial for trial in tuner.oracle.trials.values()}
    if not (finished := [run for run in runs if (run / locations.MODEL).exists()]):
        raise UserError("every trial diverged; search over lower learning rates")
    best = max(finished, key=trial_runs.merit)
    chosen, accuracy = tuner.settings_of(runs[best]), trial_runs.merit(best).accuracy
    interval = intervals.widened(accuracy, read_run(best)["results"]["validation"].get("interval", [0, 1]), len(runs))
    source = data.location if isinstance(data, Dataset) else data if isinstance(data, str | os.PathLike) else "DATA"
    command = _command(str(source), f"{folder}-winner", chosen, options)
    return {"settings": chosen, "val_accuracy": accuracy, "interval": interval, "run": str(best), "command": command}


def _described(
    stored: Any, settings: Settings, asked: _Space, plan: Plan, data: Dataset, folder: Path
) -> dict[str, Any]:
    """A stored search keeps its space, whatever today's defaults are."""
    settings, asked = json.loads(json.dumps([settings, asked]))
    if not stored:
        fixed = {*settings, *(["epochs"] if "steps" in settings or "steps" in asked else [])}
        mixed = asked.keys() & {"weights", "recipe", "optimizer"}  # then no one set of defaults suits all trials
        usual = {} if mixed else {name: values for name, values in default_space(plan).items() if name not in fixed}
        return {"settings": settings, "space": usual | asked, "asked": sorted(asked), "data": data.digest}
    if stored["settings"] != settings:
        raise UserError(f"{folder} holds a search with other settings: {stored['settings']}; choose a new folder")
    if any(stored["space"].get(name) != asked.get(name) for name in {*asked, *stored.get("asked", ())}):
        raise UserError(f"{folder} holds a search with other space: {stored['space']}; choose a new folder")
    return stored | {"divided_by_version_1": trial_runs.is_of_version1(stored)}


def _command(source: str, out: str, settings: Settings, options: SourceOptions) -> str:
    def text(value: Any) -> str:
        return (
            str(value).lower()
            if isinstance(value, bool)
            else size_text(tuple(value))
            if isinstance(value, list | tuple)
            else str(value)
        )

    given = {
        name: value for name, value in (settings | asdict(options)).items() if value is not None and name != "exclude"
    }
    words = [f"{flag(name)}={text(value)}" for name, value in given.items()] + [
        f"--exclude={glob}" for glob in options.exclude
    ]
    return shlex.join(["keras-resnet", "train", f"--data={source}", f"--out={out}", *words])


class _Tuner(keras_tuner.Tuner):
    def __init__(self, dataset: Dataset, settings: Settings, space: _Space, trials: int, folder: Path) -> None:
        self.dataset, self.settings, self.space, self.folder = dataset, settings, space, folder
        choices = keras_tuner.HyperParameters()
        for name, values in space.items():  # by position, since a choice cannot mix types or hold None
            choices.Choice(name, list(range(len(values))))
        oracle = _Oracle(keras_tuner.Objective("val_accuracy", "max"), trials, settings.get("seed", 0) + 1, choices)
        super().__init__(oracle, directory=str(folder), project_name="keras_tuner")

    def search(self) -> None:
        """Errors end the search, which can be resumed; KerasTuner's own loop would count them as results."""
        self.oracle.verbose = 0
        while (trial := self.oracle.create_trial(self.tuner_id)).status == "RUNNING":
            self.save()
            self.oracle.update_trial(trial.trial_id, {"val_accuracy": self.run_trial(trial)})
            trial.status = "COMPLETED"
            self.oracle.end_trial(trial)

    def run_of(self, trial: Any) -> Path:
        return self.folder / f"trial-{int(trial.trial_id) + 1:03}"

    def settings_of(self, trial: Any) -> Settings:
        tried = {name: self.space[name][i] for name, i in trial.hyperparameters.values.items()}
        return self.settings | {name: value for name, value in tried.items() if value is not None or name == "weights"}

    def run_trial(self, trial: Any) -> float:
        settings = self.settings_of(trial)
        say(
            f"Trial {int(trial.trial_id) + 1}: "
            + ", ".join(f"{name} {settings.get(name, 'auto')}" for name in self.space)
        )
        records = [read_run(run) for run in sorted(self.folder.glob("trial-*")) if (run / locations.MODEL).exists()]
        curves = [[row["val_accuracy"] for row in record["history"]] for record in records if "history" in record]
        return _in_own_process(trial_runs.run, self.dataset, self.run_of(trial), settings, curves, os.getpid())


def _in_own_process(function: Callable[..., T], *arguments: Any) -> T:
    """Only the end of a process gives back all the memory that TensorFlow takes, on a GPU too."""
    with native_log.lifted():
        pool = loky.ProcessPoolExecutor(
            1, timeout=10, initializer=starting.start_helper, initargs=(native_log.current(),)
        )
        result = pool.submit(function, *arguments)
    try:
        return result.result()
    finally:
        pool.shutdown(kill_workers=not result.done())


class _Oracle(keras_tuner.oracles.RandomSearchOracle):
    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if int(trial_id) == 0:
            return {"status": "RUNNING", "values": self.get_space().values}
        return super().populate_space(trial_id)
