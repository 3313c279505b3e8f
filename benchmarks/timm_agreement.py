"""Compares pretrained answers with timm's recorded ones, from a fixed tensor and from JPEG files.

python -m benchmarks.timm_agreement REFERENCE.json IMAGE_FOLDER

The reference holds, for each checkpoint under "models", the first `probe_logits` and each image's `top1`.
"""

import json
import sys
from pathlib import Path

import numpy as np

import keras_resnet
from keras_resnet.support import imagenet


def probe() -> np.ndarray:
    y, x, c = np.indices((224, 224, 3))
    return ((3 * x + 5 * y + x * y // 7 + 80 * c) % 256)[None].astype(np.float32)


def main(reference: str, folder: str) -> None:
    paths = sorted(Path(folder).glob("*/*"))
    numbers = {class_id: i for i, class_id in enumerate(imagenet.classes())}
    for name, expected in json.loads(Path(reference).read_bytes())["models"].items():
        logits = keras_resnet.create_model(name, classifier_activation=None)(probe())[0, :20]
        line = f"{name:20} largest probe error {np.abs(logits - np.array(expected['probe_logits'])).max():.1e}"
        for precision in ("float32", "auto"):
            best = [numbers[found.class_ids[0]] for found in keras_resnet.predict(name, paths, precision=precision)]
            line += f", {precision} agrees on {np.mean(np.equal(best, expected['top1'])):.1%}"
        print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
