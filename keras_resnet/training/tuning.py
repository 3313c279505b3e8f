"""`tune`: a KerasTuner search in which each trial is an ordinary run, judged on the validation split."""

import os
import shlex
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import keras_tuner
import loky

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.opening import Source
from keras_resnet.support import files
from keras_resnet.support.console import quieten, say, stderr_restored
from keras_resnet.support.errors import Diverged, UserError, check_range
from keras_resnet.training import recipes
from keras_resnet.training.recipes import Recipe
from keras_resnet.training.replicas.protocol import find_replicas
from keras_resnet.training.runs import Row, Run, read_run
from keras_resnet.training.trainer import choose_recipe, clean_settings, open_for_training, train

T = TypeVar("T")
_SEARCH = "search.json"
_MARGIN = 0.02  # of accuracy, by which a trial may trail before it is stopped
_Space = dict[str, list[Any]]


class _Behind(Exception):
    """A trial has fallen behind the earlier ones."""


def default_space(base: Recipe) -> _Space:
    """Values to try. The recipe's own come first, and make the first trial."""
    rates = [float(f"{base.learning_rate * factor:.3g}") for factor in (0.25, 0.5, 2, 4)]
    space: _Space = {"learning_rate": rates, "label_smoothing": [0.0, 0.1, 0.2], "trivial_augment": [False, True]}
    if base.crop == "shift":
        space["shift"] = [1, 2, 4]
    if base.crop == "resized":
        space["min_area"] = [0.08, 0.35, 0.7]
    if base.weight_decay:
        space["weight_decay"] = [base.weight_decay / 4, base.weight_decay * 4]
    if base.recipe == "finetune":
        space["unfreeze"] = ["last", "all"]
    if recipes.has_shortcuts(base.model, base.shortcut):
        space["stochastic_depth"] = [0.0, 0.1]
        if base.weights == "none":
            space["zero_init"] = [False, True]
    return {name: list(dict.fromkeys([getattr(base, name), *values])) for name, values in space.items()}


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
    settings, space, folder = clean_settings(settings), space or {}, Path(out).expanduser().resolve()
    for name, values in space.items():
        if name in settings or name == "validation_fraction" or not values:
            raise UserError(f"{name} cannot be searched over {values}: it needs values, and must not be fixed as well")
        for value in values:
            recipes.check_settings({**settings, name: value})
    if not (folder / _SEARCH).is_file():
        files.require_empty(folder)
    dataset = open_for_training(data, settings)
    if "validation" not in dataset.splits:
        raise UserError("tune needs a validation split, since it never chooses by a test split; hold one out")
    source = os.fspath(dataset.location if isinstance(data, Dataset) else data)
    if not space.keys() & {"weights", "recipe", "optimizer"}:  # otherwise no one set of defaults suits all trials
        first = {name: values[0] for name, values in space.items()}
        base = _in_own_process(_base_recipe, source, settings | first)
        space = {name: values for name, values in default_space(base).items() if name not in settings} | space
    described = {"settings": settings, "space": space, "data": dataset.digest}
    with files.exclusive(folder):
        if (folder / _SEARCH).is_file():
            stored = files.read_json("search", folder / _SEARCH)
            if changed := [key for key in described if stored[key] != described[key]]:
                raise UserError(
                    f"{folder} holds a search with other {changed[0]}: {stored[changed[0]]}; choose a new folder"
                )
        files.write_json("search", folder / _SEARCH, described)
        tuner = _Tuner(source, settings, space, trials, folder)
        tuner.search()
        finished = [trial for trial in tuner.oracle.trials.values() if (tuner.run_of(trial) / "model.keras").exists()]
    if not finished:
        raise UserError("every trial diverged; search over lower learning rates")
    best = max(finished, key=lambda trial: _merit(tuner.run_of(trial)))
    chosen = tuner.settings_of(best)
    words = ["keras-resnet", "train", f"--data={source}", f"--out={folder}-winner"]
    words += [
        f"--{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in chosen.items()
    ]
    run = tuner.run_of(best)
    return {"settings": chosen, "val_accuracy": _merit(run)[0], "run": str(run), "command": shlex.join(words)}


def _merit(run: Path) -> tuple[float, float]:
    result = read_run(run)["results"]["validation"]
    return result["top1"], -result["loss"]


class _Tuner(keras_tuner.Tuner):
    def __init__(self, source: str, settings: dict[str, Any], space: _Space, trials: int, folder: Path) -> None:
        self.source, self.settings, self.space, self.folder = source, settings, space, folder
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

    def settings_of(self, trial: Any) -> dict[str, Any]:
        return self.settings | {name: self.space[name][i] for name, i in trial.hyperparameters.values.items()}

    def run_trial(self, trial: Any) -> float:
        settings = self.settings_of(trial)
        say(f"Trial {int(trial.trial_id) + 1}: " + ", ".join(f"{name} {settings[name]}" for name in self.space))
        records = [read_run(run) for run in sorted(self.folder.glob("trial-*")) if (run / "model.keras").exists()]
        curves = [[row["val_accuracy"] for row in record["history"]] for record in records if "history" in record]
        return _in_own_process(_run_trial, self.source, self.run_of(trial), settings, curves, os.getpid())


def _in_own_process(function: Callable[..., T], *arguments: Any) -> T:
    """Only the end of a process gives back all the memory that TensorFlow takes, on a GPU too."""
    with stderr_restored() as quiet:
        pool = loky.ProcessPoolExecutor(1, timeout=10, initializer=quieten if quiet else None)
        result = pool.submit(function, *arguments)
    try:
        return result.result()
    finally:
        pool.shutdown(kill_workers=not result.done())


def _base_recipe(source: str, settings: dict[str, Any]) -> Recipe:
    return choose_recipe(settings, open_for_training(source, settings), find_replicas())[0]


class _Oracle(keras_tuner.oracles.RandomSearchOracle):
    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if int(trial_id) == 0:
            return {"status": "RUNNING", "values": self.get_space().values}
        return super().populate_space(trial_id)


def _run_trial(source: str, run: Path, settings: dict[str, Any], curves: list[list[float]], parent: int) -> float:
    """The validation accuracy. From a third of the way on, a trial is stopped if it trails the finished ones."""
    seen: list[float] = []

    def judge(row: Row) -> None:
        if os.getppid() != parent:
            os._exit(1)  # the search was killed, and will want this run's lock when it resumes
        seen.append(row["val_accuracy"])
        share = row["step"] / read_run(run)["recipe"]["steps"]
        if curves and 1 / 3 <= share < 1:
            bar = statistics.median(max(curve[: max(round(share * len(curve)), 1)]) for curve in curves)
            if max(seen) < bar - _MARGIN:
                raise _Behind

    try:
        train(source, run, on_epoch=judge, **settings)
    except (_Behind, Diverged) as reason:
        say("Stopped: " + ("it trails the earlier trials" if isinstance(reason, _Behind) else "it diverged"))
        Run(run).drop_checkpoints()
        return max(seen, default=0.0)
    return _merit(run)[0]
