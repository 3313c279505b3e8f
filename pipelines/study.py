"""What the paper's studies share: their flags, their runs, their results file and the look of their figures."""

import argparse
import json
import os
import platform
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import keras_resnet
from pipelines.ending import without_traceback

FULL_SCHEDULE = 64_000
Results = dict[str, Any]
Settings = dict[str, Any]


def arguments(description: str | None, trains: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results, figures and runs")
    parser.add_argument("--draw", action="store_true", help="only draw the figure, from the results in --out")
    if trains:
        parser.add_argument("--data", help="CIFAR-10 as train and test class folders, or an archive of them")
        parser.add_argument("--steps", type=int, default=FULL_SCHEDULE, help="of batch 128 (default: the paper's)")
        parser.add_argument("--jobs", type=int, default=1, help="runs at a time; several suit a large GPU")
    return parser


def _warmed_up(args: argparse.Namespace, settings: Settings) -> Settings:
    """With one warm-up for all, so that a variant is not judged by how it survives its first steps."""
    return {**settings, "warmup": min(400 / args.steps, 0.1)}


def run_folder(args: argparse.Namespace, settings: Settings) -> Path:
    """Named by its settings, so that studies share the runs they have in common."""
    parts = [f"{key}{value}" for key, value in sorted(_warmed_up(args, settings).items()) if key != "model"]
    return args.out / "runs" / "-".join([settings["model"], *parts, f"steps{args.steps}"])


def _train(args: argparse.Namespace, settings: Settings) -> Results:
    folder = run_folder(args, settings)
    shared: Settings = {"recipe": "paper", "steps": args.steps, "batch_size": 128, "validation_fraction": 0}
    model = keras_resnet.train(args.data, folder, **shared, **_warmed_up(args, settings))
    summary = folder / "study.json"  # scoring the training split is slow, and studies share runs
    if not summary.exists():
        _write_json(summary, _summary(args, folder, model))
    return dict(json.loads(summary.read_text()))


def _write_json(path: Path, content: Results) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".partial")
    draft.write_text(json.dumps(content) + "\n")
    draft.replace(path)


def _summary(args: argparse.Namespace, folder: Path, model: "keras_resnet.Classifier") -> Results:
    run = keras_resnet.read_run(folder)
    if "test" not in run["results"] or "validation" in run["results"]:
        raise keras_resnet.UserError(f"the studies need a train and a test split, and no other; {args.data} differs")
    training = keras_resnet.evaluate(model, keras_resnet.open_dataset(args.data, validation_fraction=0), split="train")
    history = run["history"]
    return {
        "recipe": run["recipe"],
        "environment": run["environment"],
        "parameters": keras_resnet.cost(model.model).parameters,
        "training_error": round(100 * (1 - training.headline), 2),
        "test_error": round(100 * (1 - run["results"]["test"]["top1"]), 2),
        "curves": {
            "step": [row["step"] for row in history],
            "training_error": [round(100 * (1 - row["accuracy"]), 2) for row in history],
            "test_error": [round(100 * (1 - row["test_accuracy"]), 2) for row in history],
        },
    }


def train_all(args: argparse.Namespace, configurations: list[Settings]) -> list[Results]:
    """Trains each configuration by the paper's recipe. Finished runs are read, and unfinished ones resumed."""
    if not args.data:
        raise keras_resnet.UserError("--data is needed, unless with --draw")
    if args.jobs == 1:
        return [_train(args, settings) for settings in configurations]
    with ProcessPoolExecutor(args.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        return list(pool.map(_train, [args] * len(configurations), configurations))


def _hardware() -> str:
    import keras

    if keras.backend.backend() == "jax":
        import jax

        gpus = [device.device_kind for device in jax.devices() if device.platform != "cpu"]
    else:
        import tensorflow as tf

        gpus = [
            tf.config.experimental.get_device_details(gpu)["device_name"]
            for gpu in tf.config.get_visible_devices("GPU")
        ]
    return ", ".join([*gpus, f"{os.cpu_count()} {platform.machine()} cores"])


def conduct(
    name: str,
    args: argparse.Namespace,
    measure: Callable[[argparse.Namespace], Results],
    draw: Callable[[Results], Figure],
) -> None:
    """Measures into `name`.json, and draws `name`.png from that file alone."""
    path = args.out / f"{name}.json"
    with without_traceback():
        if not args.draw:
            results = measure(args)
            setting = {"data": Path(args.data).name, "steps": args.steps} if "data" in args else {}
            _write_json(path, {**setting, "hardware": _hardware(), **results})
        draw(json.loads(path.read_text())).savefig(path.with_suffix(".png"), dpi=110)
    print(path)


def new_figure(columns: int, rows: int = 1, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((4.8 * columns, 3.6 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for one in np.ravel(axes):
        one.spines[["top", "right"]].set_visible(False)
        one.grid(alpha=0.25)
    return figure, axes
