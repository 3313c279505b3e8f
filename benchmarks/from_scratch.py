"""Imagenette without pretrained weights."""

import os
import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras_resnet
from benchmarks.harness import CLI, Bench, Command, Results, kept_json_of, run_command
from keras_resnet.training.recipes import HEAVY_AUGMENTATION

EARLIER = "5d97544"  # version 1.0.1
LEADERBOARD = ("--model=resnet18d", "--image-size=128")
_EPOCHS, _HELD_OUT = 20, 0.15
SMALL = ("--model=resnet10", "--image-size=80", f"--epochs={_EPOCHS}", f"--validation-fraction={_HELD_OUT}")
_HEAVY = [f"--{name.replace('_', '-')}={str(value).lower()}" for name, value in HEAVY_AUGMENTATION.items()]
RECIPES = {
    "paper": ("--recipe=paper",),
    "modern": ("--recipe=modern",),
    "modern-augmented": ("--recipe=modern", *_HEAVY),
    "fast": ("--recipe=fast",),
}


def _figures(folder: Path) -> Results:
    record = keras_resnet.read_run(folder)
    scored = record["results"]["validation"]
    return {
        "top1": scored["top1"],
        "images": scored["count"],
        "version": record["environment"]["keras_resnet"],
        "precision": record["recipe"]["precision"],
        "losses": [row["loss"] for row in record["history"]],
        "validation_accuracies": [row["val_accuracy"] for row in record["history"]],
    }


def _training(source: Path, out: Path, *flags: str) -> Command:
    return "train", "--data", source, "--out", out, "--weights=none", *flags


def _run(bench: Bench, name: str, source: Path, *flags: str) -> Results:
    """A finished run is read, and an unfinished one resumed."""
    run_command((*CLI, *_training(source, bench.kept / name, *flags)))
    return _figures(bench.kept / name)


def _for_leaderboard(bench: Bench, epochs: int, seed: int) -> Results:
    flags = *LEADERBOARD, f"--epochs={epochs}", f"--seed={seed}"
    return _run(bench, f"imagenette-epochs{epochs}-seed{seed}", bench.data / "imagenette", *flags)


def imagenette(bench: Bench) -> Results:
    """Under the leaderboard's rules: five epochs with a seed for each round, and eight epochs once."""
    runs = [_for_leaderboard(bench, 5, seed) for seed in range(bench.rounds)]
    return {"mean": statistics.mean(run["top1"] for run in runs), "seeds": runs, "eight": _for_leaderboard(bench, 8, 0)}


def imagenette_time(bench: Bench) -> Results:
    """Five epochs beside version 1.0.1, which is taken from git and given oneDNN, both from an empty cache.

    A machine's speed drifts in so long a run, so the two start at once, each on half of the cores. The
    slower one ends with the machine to itself, which can only narrow the gap.
    """
    repository, earlier = Path(__file__).parents[1], bench.work / "earlier.tar"
    run_command(("git", "-C", repository, "archive", f"--output={earlier}", EARLIER, "keras_resnet"))
    shutil.unpack_archive(earlier, earlier.with_suffix(""), filter="data")
    cores = sorted(os.sched_getaffinity(0))
    half = len(cores) // 2

    def timed(name: str, code: Path, own: list[int]) -> Results:
        pinned = "taskset", "--cpu-list", ",".join(map(str, own)), *CLI
        training = _training(bench.data / "imagenette", bench.work / name, *LEADERBOARD, "--epochs=5")
        version = {"PYTHONPATH": str(code), "PYTHONSAFEPATH": "1"}  # not the code in the current folder
        cache = str(bench.work / f"{name}-cache")
        run = run_command((*pinned, *training), **version, KERAS_RESNET_CACHE=cache, TF_ENABLE_ONEDNN_OPTS="1")
        return {"seconds": run["seconds"], **_figures(bench.work / name)}

    with ThreadPoolExecutor() as pool:
        runs = {
            "1.0.1": pool.submit(timed, "1.0.1", earlier.with_suffix(""), cores[:half]),
            "ours": pool.submit(timed, "ours", repository, cores[-half:]),
        }
    shutil.copytree(bench.work / "ours", bench.kept / "imagenette-epochs5-seed0", dirs_exist_ok=True)
    return {name: run.result() for name, run in runs.items()}


def recipes(bench: Bench) -> Results:
    """Each recipe for 20 epochs. Defaults are chosen by it, so it holds out a part of the training split."""
    source = bench.data / "imagenette" / "train"
    results = {name: _run(bench, f"recipe-{name}", source, *SMALL, *flags) for name, flags in RECIPES.items()}
    validation = keras_resnet.open_dataset(source, validation_fraction=_HELD_OUT).split("validation")
    (held_out := bench.work / "held-out.txt").write_text("\n".join(Path(name).name for name in validation.names))
    for name, command in bench.peer("torchvision", "torch_modern.py", source, held_out, _EPOCHS).items():
        results[name] = kept_json_of(command, bench.kept / f"recipe-{name}.json")
    return results
