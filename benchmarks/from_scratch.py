"""Photos without pretrained weights, under the rules of Imagenette's leaderboard at 128 pixels."""

import statistics
from pathlib import Path

import keras_resnet
from benchmarks.harness import CLI, Bench, Results, run_command

FLAGS = ("--model=resnet18d", "--weights=none", "--image-size=128")


def _figures(folder: Path) -> Results:
    record = keras_resnet.read_run(folder)
    scored = record["results"]["validation"]
    return {"top1": scored["top1"], "images": scored["count"], "precision": record["recipe"]["precision"]}


def _run(bench: Bench, epochs: int, seed: int) -> Results:
    """A finished run is read, and an unfinished one resumed."""
    folder = bench.kept / f"imagenette-epochs{epochs}-seed{seed}"
    flags = *FLAGS, f"--epochs={epochs}", f"--seed={seed}"
    run_command((*CLI, "train", "--data", bench.data / "imagenette", "--out", folder, *flags))
    return _figures(folder)


def imagenette(bench: Bench) -> Results:
    """Five epochs, with a seed for each round."""
    runs = [_run(bench, 5, seed) for seed in range(bench.rounds)]
    return {"mean": statistics.mean(run["top1"] for run in runs), "seeds": runs}
