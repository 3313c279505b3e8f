"""Prediction, as whole commands and as calls."""

import json
import shutil
import sys
from functools import partial

import numpy as np
from PIL import Image

import keras_resnet
from benchmarks.exports import exported, stock_file
from benchmarks.harness import CLI, PEERS, Bench, Results, race_commands, race_functions
from keras_resnet.inference.predictors import open_predictor
from keras_resnet.support import imagenet


def _predicted(model: object, image: np.ndarray) -> object:
    return list(keras_resnet.predict(model, image))


def second_call(bench: Bench) -> Results:
    """Milliseconds of `predict` on one decoded photo, beside those of the network alone on its crop."""
    photos, results = bench.unpacked("imagenet-500.tar"), {}
    photo, export = np.asarray(Image.open(min(photos.glob("*/*")))), exported(bench, "resnet50", photos)
    models = {"name": "resnet50", "Classifier": keras_resnet.Classifier.load("resnet50"), "export": export}
    for name, model in (models | {"keras.Model": keras_resnet.ResNet50()}).items():
        predictor = open_predictor(model)
        pixels = predictor.crop.apply(Image.fromarray(photo))[None]
        seconds = race_functions(
            {"predict": partial(_predicted, model, photo), "network": partial(predictor.scorer, pixels)},
            10 * bench.rounds,
        )
        results[name] = {key: 1000 * found for key, found in seconds.items()}
    return results


def predict(bench: Bench) -> Results:
    """Whole commands with ResNet-50: 1,000 JPEGs, and one photo."""
    folder, photos = bench.work / "thousand", bench.unpacked("imagenet-500.tar")
    export = exported(bench, "resnet50", photos)
    shutil.copytree(photos, folder)
    for path in list(folder.glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem}_again"))
    models = {"export": export, "int8.onnx": export / "onnx/int8.onnx", "pretrained name": "resnet50"}
    contenders = {
        **{name: (*CLI, "predict", model, folder, "--json") for name, model in models.items()},
        "keras": (sys.executable, PEERS / "keras_predict.py", stock_file(bench, "resnet50"), folder),
        **bench.peer("timm", "timm_predict.py", "resnet50.a1_in1k", folder),
    }
    runs, numbers = race_commands(contenders, 1), {class_id: i for i, class_id in enumerate(imagenet.classes())}
    answers = {
        name: [numbers[json.loads(line)["class_ids"][0]] if name in models else int(line) for line in lines]
        for name, run in runs.items()
        for lines in [run["output"].splitlines() if name in models else run["output"].split()]
    }
    results: Results = {
        name: {"seconds": run["seconds"], "agreement": np.mean(np.equal(answers[name], answers["pretrained name"]))}
        for name, run in runs.items()
    }
    one = {name: (*CLI, "predict", export / name, path) for name in ("tflite/float32.tflite", "onnx/float32.onnx")}
    return results | {f"one photo, {name}": {"seconds": run["seconds"]} for name, run in race_commands(one, 3).items()}
