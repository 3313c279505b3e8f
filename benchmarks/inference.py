"""Exports and prediction."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_resnet
from benchmarks.harness import CLI, PEERS, Bench, Results, race_commands, race_functions
from keras_resnet.deploy.samples import choose_samples
from keras_resnet.inference.predictors import open_predictor, open_tflite
from keras_resnet.inference.serving_loader import Signature, load_signatures
from keras_resnet.support import imagenet


def _stock_file(bench: Bench, name: str) -> Path:
    """The same weights; plain Keras opens the file with its own layers."""
    path = bench.work / f"{name}.keras"
    if not path.exists():
        keras_resnet.load(name).save(path)
    return path


def _burst(signature: Signature, pixels: np.ndarray, calls: int) -> None:
    for _ in range(calls):
        signature(pixels)


def saved_model(bench: Bench) -> Results:
    """ResNet-50 in milliseconds a batch, through the loader that TF Serving uses."""
    stock = keras.saving.load_model(_stock_file(bench, "resnet50"))
    stock.export(bench.work / "stock", verbose=False)
    signatures = {"model.export": load_signatures(bench.work / "stock")["serving_default"]}
    folder = bench.unpacked("imagenet-500.tar")
    for name in ("float32", "bfloat16"):
        keras_resnet.export(
            "resnet50",
            bench.work / name,
            folder,
            formats=["saved_model"],
            bfloat16=name == "bfloat16",
            verify_images=32,
        )
        signatures[f"ours, {name}"] = load_signatures(bench.work / name / "saved_model" / "1")["pixels"]
    pixels = choose_samples(open_predictor("resnet50"), folder, 32).pixels
    answers = {
        name: next(v for v in signature(pixels).values() if v.shape[1] == 1000).argmax(1)
        for name, signature in signatures.items()
    }
    results: Results = {
        "agreement": {name: np.mean(found == answers["model.export"]) for name, found in answers.items()}
    }
    for batch, calls in ((1, 20), (32, 1)):  # in bursts, since a server does not change models between requests
        times = race_functions(
            {name: partial(_burst, signature, pixels[:batch], calls) for name, signature in signatures.items()},
            3 * bench.rounds,
        )
        results[f"batch {batch}"] = {name: 1000 * seconds / calls for name, seconds in times.items()}
    return results


def tflite(bench: Bench) -> Results:
    """Latency, size and top-1 agreement with float32. 100 images calibrate; 400 others test, mirrored too."""
    folder, results = bench.unpacked("imagenet-500.tar"), {}
    for name in ("resnet50", "resnet18", "resnet34"):
        samples = choose_samples(open_predictor(name), folder, 400)
        assert samples.calibration is not None
        stock, paths = keras.saving.load_model(_stock_file(bench, name)), {}
        options = {
            "optimizations": [tf.lite.Optimize.DEFAULT],
            "representative_dataset": partial(map, lambda x: [x[None].astype("f")], samples.calibration),
        }
        for contender, settings in (("keras float32", {}), ("converter int8", options)):
            paths[contender] = bench.work / f"{name} {contender}.tflite"
            stock.export(str(paths[contender]), format="litert", verbose=False, **settings)
        keras_resnet.export(name, bench.work / name, folder, formats=["int8"], verify_images=50)
        paths["our int8"] = bench.work / name / "tflite" / "int8.tflite"
        scorers = {contender: open_tflite(path).scores for contender, path in paths.items()}
        pixels = np.concatenate([samples.pixels, samples.pixels[:, :, ::-1]])
        scores = {contender: scorer(pixels) for contender, scorer in scorers.items()}
        times = race_functions(
            {contender: partial(scorer, pixels[:10]) for contender, scorer in scorers.items()}, 4 * bench.rounds
        )
        results[name] = {
            contender: {
                "ms": 100 * times[contender],
                "mb": path.stat().st_size / 1e6,
                "agreement": np.mean(scores[contender].argmax(1) == scores["keras float32"].argmax(1)),
                "mean_probability_error": np.abs(scores[contender] - scores["keras float32"]).sum(1).mean() / 2,
            }
            for contender, path in paths.items()
        }
    return results


def predict(bench: Bench) -> Results:
    """Whole commands with ResNet-50: 1,000 JPEGs, and one photo with a .tflite file."""
    folder = bench.work / "thousand"
    shutil.copytree(bench.unpacked("imagenet-500.tar"), folder)
    for path in list(folder.glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem}_again"))
    contenders = {
        "our predict": (*CLI, "predict", "resnet50", folder, "--json"),
        "our evaluate": (*CLI, "evaluate", "resnet50", "--data", folder, "--json"),
        "keras": (sys.executable, PEERS / "keras_predict.py", _stock_file(bench, "resnet50"), folder),
        **bench.peer("timm", "timm_predict.py", "resnet50.a1_in1k", folder),
    }
    runs = race_commands(contenders, 1)
    ids = list(imagenet.classes())
    ours = [ids.index(json.loads(line)["class_ids"][0]) for line in runs["our predict"]["output"].splitlines()]
    results: Results = {name: {"seconds": run["seconds"]} for name, run in runs.items()}
    for name in runs.keys() & {"keras", "timm"}:
        results[name]["agreement_with_ours"] = np.mean(np.array(runs[name]["output"].split(), int) == ours)
    keras_resnet.export("resnet50", bench.work / "phone", formats=["float32"])
    one = (*CLI, "predict", bench.work / "phone" / "tflite" / "float32.tflite", path)
    return results | {"one photo, float32.tflite": {"seconds": race_commands({"": one}, 5)[""]["seconds"]}}
