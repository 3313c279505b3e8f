"""Training speed, and the time to a given accuracy."""

import json
import os
import shutil
import statistics
import sys
import time

import keras_resnet
from benchmarks.harness import CLI, PEERS, Bench, Command, Results, race_trainers, run_command


def _script(name: str, *arguments: object) -> Command:
    """Both sides get oneDNN, which TensorFlow leaves off on older CPUs."""
    return "env", "TF_ENABLE_ONEDNN_OPTS=1", sys.executable, PEERS / name, *arguments


def _fit(*arguments: object) -> Command:
    return _script("keras_fit.py", *arguments)


def _policies() -> list[str]:
    """bfloat16 is left out where it would be emulated. A process of its own asks, so that this one takes no GPU."""
    code = "from keras_resnet.support.hardware import best_precision; print(best_precision()[0])"
    return list(dict.fromkeys(["float32", run_command((sys.executable, "-c", code))["output"].strip()]))


def fit(bench: Bench) -> Results:
    """A user's own `fit` of ResNet-50. On a GPU, set KERAS_BACKEND=jax or have TensorFlow see it."""
    gpu = bool(shutil.which("nvidia-smi"))
    batch, steps = (256, 20) if gpu else (32, 2)
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    results: Results = {"batch": batch}
    for policy in ("mixed_bfloat16",) if gpu else _policies():
        contenders = {
            "ours": _fit("resnet50", policy, batch, steps),
            "keras.applications": _fit("applications", policy, batch, steps),
            **bench.peer("torchvision", "torch_fit.py", policy, batch, steps),
        }
        results[policy] = race_trainers(contenders, bench.rounds, start_together=gpu)
    return results


def first_step(bench: Bench) -> Results:
    """Median seconds from the start of that script's process to the end of its first step."""

    def seconds(model: str, policy: str) -> float:
        start = time.time()
        return float(json.loads(run_command(_fit(model, policy, 32, 1))["output"])["time"]) - start

    models, results = {"ours": "resnet50", "keras.applications": "applications"}, {}
    for policy in _policies():
        runs = [{name: seconds(model, policy) for name, model in models.items()} for _ in range(bench.rounds)]
        results[policy] = {name: statistics.median(run[name] for run in runs) for name in models}
    return results


def fit_shapes(bench: Bench) -> Results:
    """`fit` in the machine's best precision, at sizes that nothing was tuned on."""
    resnet, resnext = ("resnet50", "applications"), ("resnext50_32x4d", "stock:resnext50_32x4d")
    cases = {
        "batch 1": (resnet, 1, 8, 224, 1000),
        "batch 256 at 64 px, 2 classes": (resnet, 256, 1, 64, 2),
        "batch 16 at 157 px, 10,000 classes": (resnet, 16, 2, 157, 10_000),
        "ResNeXt-50, batch 8 at 128 px": (resnext, 8, 1, 128, 1000),
    }
    policy = _policies()[-1]
    return {
        case: race_trainers({"ours": _fit(ours, policy, *shape), "keras": _fit(stock, policy, *shape)}, bench.rounds)
        for case, ((ours, stock), *shape) in cases.items()
    }


def train(bench: Bench) -> Results:
    """ResNet-50 from scratch on a folder of JPEGs, with validation. Each side has its defaults, at a fixed size."""
    folder = bench.unpacked("ants-bees.tar")
    settings = json.dumps({"model": "resnet50", "weights": "none", "image_size": 224, "grow": 0})
    ours = _script("our_train.py", folder, bench.work / "train", settings)
    return race_trainers({"ours": ours, "keras": _script("keras_train.py", folder)}, bench.rounds)


def cifar_steps(bench: Bench) -> Results:
    """Steps of batch 128 as `train` runs them, augmentation included, beside stock layers fed one fixed batch."""
    sample = bench.work / "cifar-sample"
    for folder in (bench.unpacked("cifar10-jpeg.tar.xz") / "train").iterdir():
        (sample / folder.name).mkdir(parents=True)
        for image in sorted(folder.iterdir())[:256]:
            shutil.copy(image, sample / folder.name)
    results = {}
    for depth in (20, 56):
        settings = json.dumps({"model": f"resnet{depth}", "recipe": "paper", "validation_fraction": 0})
        ours = _script("our_train.py", sample, bench.work / f"cifar{depth}", settings)
        results[f"resnet{depth}"] = race_trainers(
            {"ours": ours, "keras": _fit(f"stock{depth}", "float32", 128, 10, 32, 10)}, bench.rounds
        )
    return results


def _timed_run(bench: Bench, name: str, *flags: object) -> Results:
    """A whole `train` command, with an empty cache of prepared data."""
    run = run_command(
        (*CLI, "train", "--out", bench.work / name, *flags), KERAS_RESNET_CACHE=str(bench.work / f"{name}-cache")
    )
    (result,) = keras_resnet.read_run(bench.work / name)["results"].values()
    return {"seconds": run["seconds"], "top1": result["top1"]}


def _timed_peer(command: Command) -> Results:
    run = run_command(command)
    return {"seconds": run["seconds"], **json.loads(run["output"].splitlines()[-1])}


def transfer(bench: Bench) -> Results:
    """Whole commands, from the same pretrained ResNet-50 to 96% on ants and bees."""
    folder, body = bench.unpacked("ants-bees.tar"), bench.work / "body.keras"
    keras_resnet.ResNet50(include_top=False).save(body)
    return {
        "ours": _timed_run(bench, "transfer", "--data", folder, "--model=resnet50"),
        "keras guide": _timed_peer(_script("keras_transfer.py", body, folder)),
    }


def time_to_accuracy(bench: Bench) -> Results:
    """Whole commands on CIFAR-10 with ResNet-20: `fast` for 800 steps, and the paper's recipe for 4,000."""
    folder = bench.unpacked("cifar10-jpeg.tar.xz")
    results = {
        "ours": _timed_run(
            bench, "fast", "--data", folder, "--model=resnet20", "--steps=800", "--validation-fraction=0"
        )
    }
    peers = bench.peer("pytorch", "torch_cifar.py", folder, 4000, _policies()[-1])
    return results | {name: _timed_peer(command) for name, command in peers.items()}
