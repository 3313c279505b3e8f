"""Whether the numbers hold: estimates, calibration, the audit, unfamiliar images, and tags in each artifact."""

import csv
import random
import shutil
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import keras_resnet
from benchmarks.finetuning import MODELS, SEEDS, run_folder, scored
from benchmarks.harness import CLI, Bench, Results, json_of, run_command

_PLANTED, _LOOKED_AT = 40, 60


def bursts(bench: Bench) -> Path:
    """160 of the clothing photos, each shot five times by a slightly moving hand, and the same test split."""
    folder, source, draw = bench.kept / "bursts", bench.data / "clothing", random.Random(0)
    if not folder.exists():
        shutil.copytree(source / "test", folder / "test")
        for path in draw.sample(sorted(source.glob("train/*/*")), 160):
            photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
            (place := folder / "train" / path.parent.name).mkdir(parents=True, exist_ok=True)
            for _ in range(5):
                margins = [draw.uniform(0.02, 0.08) for _ in range(4)]
                box = np.abs(np.array([0, 0, 1, 1]) - margins) * np.tile(photo.size, 2)
                shot = photo.rotate(draw.uniform(-2, 2), Image.Resampling.BILINEAR).crop(tuple(box))
                ImageEnhance.Brightness(shot).enhance(draw.uniform(0.85, 1.15)).save(place / f"{draw.random()}.jpg")
    return folder


def estimates(bench: Bench) -> Results:
    """What each run of `accuracy` printed, beside what it scores on the test split."""
    return _estimates(bench, product((bench.data / "clothing", bench.data / "thumbnails"), MODELS, SEEDS))


def grouped_estimates(bench: Bench) -> Results:
    """The same where most images have near-copies."""
    return _estimates(bench, [*product([bench.data / "tiles"], MODELS, SEEDS), *product([bursts(bench)], MODELS, [0])])


def _estimates(bench: Bench, cases: Iterable[tuple[Path, str, int]]) -> Results:
    results = {}
    for data, model, seed in cases:
        run = scored(bench, data, *MODELS[model], f"--seed={seed}")
        results[f"{data.name}, {model}, seed {seed}"] = {
            "estimate": run["estimate"]["top1"],
            "interval": run["estimate"]["interval"],
            "test": run["test"]["top1"],
            "calibration_error": run["test"]["calibration_error"],
        }
    return results


def audit(bench: Bench) -> Results:
    """How many of the clothing labels that were changed at random are among the first findings."""
    data, draw = shutil.copytree(bench.data / "clothing" / "train", bench.work / "noisy"), random.Random(1)
    classes, planted = sorted(path.name for path in data.iterdir()), set()
    for path in draw.sample(sorted(data.glob("*/*")), _PLANTED):
        planted.add(path.name)
        path.rename(data / draw.choice([name for name in classes if name != path.parent.name]) / path.name)
    seconds = run_command((*CLI, "audit", "--data", data, "--out", bench.work / "audit"))["seconds"]
    rows = list(csv.DictReader((bench.work / "audit" / "audit.csv").read_text().splitlines()))[:_LOOKED_AT]
    results = {"ours": {"seconds": seconds, "found": len({Path(row["path"]).name for row in rows} & planted)}}
    paths, file = sorted(data.glob("*/*")), bench.work / "features.npz"
    model = keras_resnet.Classifier.load("resnet50d.ra2_in1k", fit=None).described(
        crop=keras_resnet.Crop(224, 1.0, "bicubic", "stretch")
    )
    labels = [classes.index(path.parent.name) for path in paths]
    np.savez(file, features=keras_resnet.embed(model, paths, "rough"), labels=labels)
    for name, command in bench.peer("cleanlab", "cleanlab_ranking.py", file).items():
        for way, order in json_of(command).items():
            results[f"{name}, {way}"] = {"found": len({paths[i].name for i in order[:_LOOKED_AT]} & planted)}
    return results


def unfamiliar(bench: Bench) -> Results:
    """The share of the images that a clothing model marks."""
    clothing, results = bench.data / "clothing", {}
    images = {"own test photos": clothing / "test", "scenes": sorted(bench.data.glob("scenes/images/*"))[::4]}
    for model, flags in MODELS.items():
        run = run_folder(bench, clothing, *flags, "--seed=1")
        results[model] = {
            name: np.mean([found.unfamiliar for found in keras_resnet.predict(run, some)])
            for name, some in images.items()
        }
    return results


def tags(bench: Bench) -> Results:
    """The mean average precision of ResNet-18 and of each of its artifacts, on the test table of the scenes."""
    scenes, flags = bench.data / "scenes", (*MODELS["resnet18"], "--seed=0")
    results = {"run": scored(bench, scenes, *flags)["test"]["mean_average_precision"]}
    report = keras_resnet.export(run_folder(bench, scenes, *flags), bench.work / "out", scenes / "train.csv")
    for name, artifact in report["artifacts"].items():
        results[name] = keras_resnet.evaluate(bench.work / "out" / artifact["path"], scenes / "test.csv").headline
    return results
