"""Classifies photos with an exported file: python on_device.py MODEL PHOTO...

It shows the steps that an app has to take. A .tflite file needs `pip install ai-edge-litert pillow` alone, and an
.onnx file `pip install onnxruntime pillow`.
"""

import json
import math
import sys
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageOps

Scores = Callable[[np.ndarray], np.ndarray]  # from uint8 `[1, height, width, 3]` to the probability of each class


def open_tflite(path: str) -> tuple[Scores, list[str], dict[str, Any]]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=path)
    interpreter.allocate_tensors()

    def scores(pixels: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels.astype(np.float32))
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]

    with zipfile.ZipFile(path) as side_files:  # the model file ends in a zip archive
        labels = side_files.read("labels.txt").decode().splitlines()
        return scores, labels, json.loads(side_files.read("keras_resnet.json"))


def open_onnx(path: str) -> tuple[Scores, list[str], dict[str, Any]]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    settings = {key: json.loads(metadata[key]) for key in ("crop", "thresholds")} | {"task": metadata["task"]}
    return lambda pixels: session.run(None, {"images": pixels})[0][0], json.loads(metadata["classes"]), settings


def as_shown(path: str, levels: list[float] | None) -> Image.Image:
    """Upright, in 8 bits, and on white."""
    photo = ImageOps.exif_transpose(Image.open(path))
    if photo.mode.startswith(("I", "F")):
        black, white = levels or (0, 65535)
        grey = (np.asarray(photo, np.float32) - black) * (255 / (white - black))
        photo = Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA")).convert("RGB")


def crop(photo: Image.Image, settings: dict[str, Any]) -> np.ndarray:
    """Resized as the model's fit says, and then cut from the centre or padded with grey. The model does the rest."""
    height, width = np.broadcast_to(settings["size"], 2).tolist()
    frame = [math.floor(length / settings["fraction"]) for length in (width, height)]
    fit = settings.get("fit", "centre")
    if fit != "stretch":
        wanted, given = (max if fit == "centre" else min)(
            zip(frame, photo.size, strict=True), key=lambda n: n[0] / n[1]
        )
        frame = [max(wanted * length // given, 1) for length in photo.size]
    resized = photo.resize((frame[0], frame[1]), Image.Resampling[settings["interpolation"].upper()])
    canvas = Image.new("RGB", (width, height), (128, 128, 128))
    canvas.paste(resized, (round((width - resized.width) / 2), round((height - resized.height) / 2)))
    return np.asarray(canvas)


def main(model: str, *photos: str) -> None:
    scores_of, labels, settings = (open_onnx if model.endswith(".onnx") else open_tflite)(model)
    for path in photos:
        scores = scores_of(crop(as_shown(path, settings["crop"].get("levels")), settings["crop"])[None])
        order = np.argsort(-scores)
        answer = {"path": path, "labels": [labels[i] for i in order[:5]], "scores": scores[order[:5]].tolist()}
        if settings.get("task") == "multi-label":
            passes = scores >= (settings["thresholds"] or 0.5)
            answer["chosen"] = [labels[i] for i in order if passes[i]]
        print(json.dumps(answer))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
