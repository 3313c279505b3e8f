"""Classifies photos with an exported .tflite file: python on_device.py MODEL.tflite PHOTO...

It needs `pip install ai-edge-litert pillow` alone, and shows the steps that an app has to take.
"""

import json
import math
import sys
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps


def crop(path: str, size: int, fraction: float, interpolation: str) -> np.ndarray:
    """Upright, on white, with the shorter side resized, and cut from the centre. The model does the rest."""
    photo = ImageOps.exif_transpose(Image.open(path))
    if photo.mode.startswith("I;16"):
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA")).convert("RGB")
    width, height = (math.floor(size / fraction) * length // min(photo.size) for length in photo.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = photo.resize((width, height), Image.Resampling[interpolation.upper()])
    return np.asarray(resized.crop((left, top, left + size, top + size)), np.float32)


def main(model: str, *photos: str) -> None:
    with zipfile.ZipFile(model) as side_files:  # the model file ends in a zip archive
        labels = side_files.read("labels.txt").decode().splitlines()
        settings = json.loads(side_files.read("keras_resnet.json"))["crop"]
    interpreter = Interpreter(model_path=model)
    interpreter.allocate_tensors()
    for path in photos:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], crop(path, **settings)[None])
        interpreter.invoke()
        scores = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]
        best = np.argsort(-scores)[:5]
        print(json.dumps({"path": path, "labels": [labels[i] for i in best], "scores": scores[best].tolist()}))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
