"""What a search does in processes of their own: preparing its data, and each trial."""

import os
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.opening import Source, examine
from keras_resnet.data.sources.options import SourceOptions
from keras_resnet.data.store.seen import Seen
from keras_resnet.inference.metrics import headline_of
from keras_resnet.support.console import say
from keras_resnet.support.errors import Diverged, UserError
from keras_resnet.training import preparing, settings as user_settings
from keras_resnet.training.origins import find_origin
from keras_resnet.training.plan import Plan
from keras_resnet.training.replicas.finding import find_replicas
from keras_resnet.training.runs import Row, Run, read_run
from keras_resnet.training.settings import Settings
from keras_resnet.training.trainer import planned, train

_MARGIN = 0.02  # of accuracy, by which a trial may trail before it is stopped


class Merit(NamedTuple):
    """Higher is better."""

    accuracy: float
    less_loss: float


def merit(run: Path) -> Merit:
    record = read_run(run)
    result = record["results"]["validation"]
    balanced = record["recipe"].get("balance") and "balanced" in result
    return Merit(result["balanced"] if balanced else headline_of(result), -result["loss"])


def is_of_version1(search: dict[str, Any]) -> bool:
    return bool(search["version"] == 1 or search.get("divided_by_version_1"))


def prepare(
    data: Source, options: SourceOptions, settings: Settings, space: dict[str, list[Any]], stored: Any, folder: Path
) -> tuple[Plan, Dataset]:
    """The first trial's plan, and the one split that judges all, which no trial's starting weights have seen."""
    first, holder = user_settings.cleaned(settings | {name: values[0] for name, values in space.items()}), Run(folder)
    with examine(data, options) as examined:
        seen = Seen()
        for weights in space.get("weights", [None]):
            seen |= find_origin(
                user_settings.cleaned(first | {"weights": weights}) if weights else first, examined.summary()
            ).seen
        plan, dataset, _ = planned(examined, first, find_replicas(), seen)
        if stored and dataset.digest != stored["data"]:
            record = {"version": 1 if is_of_version1(stored) else 2, "data": {"digest": stored["data"]}}
            dataset = preparing.for_stored_run(examined, plan, seen, holder, record)
    if "validation" not in preparing.without_seen(dataset, seen.after_training_on(dataset), quietly=True).splits:
        raise UserError("tune needs a validation split of unseen images, since it never chooses by a test split")
    holder.write_sides(dataset)
    return plan, dataset


class _Behind(Exception):
    """A trial has fallen behind the earlier ones."""


def run(dataset: Dataset, folder: Path, settings: Settings, curves: list[list[float]], parent: int) -> float:
    """The validation accuracy. From a third of the way on, a trial is stopped if it trails the finished ones."""
    found: list[float] = []

    def judge(row: Row) -> None:
        if os.getppid() != parent:
            os._exit(1)  # the search was killed, and will want this run's lock when it resumes
        found.append(row["val_accuracy"])
        share = row["step"] / read_run(folder)["recipe"]["steps"]
        if curves and 1 / 3 <= share < 1:
            bar = statistics.median(max(curve[: max(round(share * len(curve)), 1)]) for curve in curves)
            if max(found) < bar - _MARGIN:
                raise _Behind

    try:
        train(dataset, folder, on_epoch=judge, **settings)
    except (_Behind, Diverged) as reason:
        say("Stopped: " + ("it trails the earlier trials" if isinstance(reason, _Behind) else "it diverged"))
        Run(folder).checkpoints.drop()
        return max(found, default=0.0)
    return merit(folder).accuracy
