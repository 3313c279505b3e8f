"""What `train` makes of small real datasets with its defaults, and how long it takes beside fastai."""

import shutil
import statistics
from pathlib import Path

import keras_resnet
from benchmarks.harness import CLI, Bench, Results, json_of, kept_json_of, run_command

MODELS = {"resnet18": ("--model=resnet18",), "default": ()}
SEEDS = (0, 1)


def run_folder(bench: Bench, data: Path, *flags: str) -> Path:
    """It trains on `train` alone, unless that has been done."""
    folder = bench.kept / "".join([data.name, *flags])
    if not (folder / "model.keras").exists():
        run_command((*CLI, "train", "--data", _split(data, "train"), "--out", folder, *flags))
    return folder


def _split(data: Path, name: str) -> Path:
    return data / name if (data / name).exists() else data / f"{name}.csv"


def scored(bench: Bench, data: Path, *flags: str) -> Results:
    """The run's own estimate, and its figures on `test`."""
    folder = run_folder(bench, data, *flags)
    test = kept_json_of((*CLI, "evaluate", folder, "--data", _split(data, "test"), "--json"), folder / "test.json")
    return {"estimate": keras_resnet.read_run(folder)["results"]["validation"], "test": test}


def fine_tune(bench: Bench) -> Results:
    """Whole commands on the clothing and on ants and bees, from an empty cache of prepared data."""
    data, results = bench.data / "clothing", {}
    for name, flags in MODELS.items():
        out, cache = bench.work / name, str(bench.work / f"{name}-cache")
        run = run_command((*CLI, "train", "--data", data / "train", "--out", out, *flags), KERAS_RESNET_CACHE=cache)
        top1 = json_of((*CLI, "evaluate", out, "--data", data / "test", "--json"))["top1"]
        results[name] = {"seconds": run["seconds"], "top1": top1}
        shutil.copytree(out, bench.kept / "".join([data.name, *flags, "--seed=0"]), dirs_exist_ok=True)
    ants = "train", "--data", bench.unpacked("ants-bees.tar"), "--out", bench.work / "ants"
    results["ants and bees"] = {"seconds": run_command((*CLI, *ants))["seconds"]}
    results["ants and bees"]["top1"] = keras_resnet.read_run(bench.work / "ants")["results"]["validation"]["top1"]
    for name, command in bench.peer("fastai", "fastai_fine_tune.py", data / "train", bench.work / "fastai.pkl").items():
        results[name] = {"seconds": run_command(command)["seconds"], **json_of((*command, data / "test"))}
    return results


def _by_model(bench: Bench, data: Path, measure: str, *more: str) -> Results:
    results = {}
    for model, flags in MODELS.items():
        found = [scored(bench, data, *flags, *more, f"--seed={seed}")["test"][measure] for seed in SEEDS]
        results[model] = {"mean": statistics.mean(found), "seeds": found}
    return results


def accuracy(bench: Bench) -> Results:
    """Test top-1 for each seed."""
    return {name: _by_model(bench, bench.data / name, "top1") for name in ("clothing", "thumbnails")}


def tiles(bench: Bench) -> Results:
    """Test top-1 for each seed, and with --balance the mean recall."""
    data = bench.data / "tiles"
    return {"top1": _by_model(bench, data, "top1"), "balanced": _by_model(bench, data, "balanced", "--balance")}


def other_data(bench: Bench) -> Results:
    """Each dataset in the folder `other`, which played no part in choosing the defaults."""
    found = {data.name: scored(bench, data) for data in sorted((bench.data / "other").iterdir())}
    return {
        name: {
            "top1": run["test"]["top1"],
            "estimate": run["estimate"]["top1"],
            "interval": run["estimate"]["interval"],
        }
        for name, run in found.items()
    }
