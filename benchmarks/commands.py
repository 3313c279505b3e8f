"""Whole commands on unusual inputs. They have no peer; the figures show where a user would wait."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from benchmarks.harness import CLI, Bench, Results, run_command


def _folder(target: Path, images: Iterable[tuple[str, Path]]) -> Path:
    for i, (place, image) in enumerate(images):
        (target / place).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, target / place / f"{i}.jpg")
    return target


def commands(bench: Bench) -> Results:
    photos = sorted((bench.unpacked("ants-bees.tar") / "val").glob("*/*.jpg"))[::7][:20]
    thumbnails = sorted((bench.unpacked("cifar10-jpeg.tar.xz") / "train").glob("*/*.jpg"))
    few = _folder(bench.work / "few", ((path.parent.name, path) for path in photos))
    small = _folder(bench.work / "small", ((path.parent.name, path) for path in thumbnails[::250]))
    places = (f"{split}/{label}" for label in range(10_000) for split in ("train", "val"))
    many = _folder(bench.work / "many", zip(places, thumbnails, strict=False))
    results: Results = {}

    def timed(name: str, *words: object) -> Path:
        out = bench.work / f"out{len(results)}"
        results[name] = run_command((*CLI, *words, "--out", out))["seconds"]
        return out

    run = timed("train, 20 photos", "train", "--data", few)
    timed("export, 20 photos", "export", run, "--data", few)
    timed("train, 20 photos at 157 px, an epoch", "train", "--data", few, "--image-size=157", "--epochs=1")
    run = timed("train, 10,000 classes, an epoch", "train", "--data", many, "--epochs=1", "--weights=none")
    timed("export, 10,000 classes", "export", run, "--data", many, "--formats=saved_model,float32,float16")
    run = timed("train, depth 1202, 3 steps", "train", "--data", small, "--model=resnet1202", "--steps=3")
    timed("export, depth 1202", "export", run, "--data", small, "--formats=saved_model,float32,float16")
    timed("tune, 3 trials of an epoch", "tune", "--data", small, "--trials=3", "--epochs=1", "--weights=none")
    return results
