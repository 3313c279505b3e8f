"""The whole path on a small sample of Fashion-MNIST that ships in the package (see assets/NOTICE)."""

from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_resnet.deploy.release import export
from keras_resnet.inference import locations
from keras_resnet.support import files
from keras_resnet.training.trainer import train

CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle_boot")


def write_sample(folder: Path) -> None:
    """Writes `train` and `val` class folders. Each sheet has a row of 28-pixel images for each class."""
    with files.staged_folder(folder) as draft:
        for split in ("train", "val"):
            with (package_files("keras_resnet") / "assets" / f"fashion_{split}.png").open("rb") as file:
                sheet = np.asarray(Image.open(file))
            for name, row in zip(CLASSES, np.split(sheet, len(CLASSES)), strict=True):
                (draft / split / name).mkdir(parents=True)
                for i, pixels in enumerate(np.split(row, row.shape[1] // 28, 1)):
                    Image.fromarray(pixels).save(draft / split / name / f"{i:03}.png")


def run_demo(out: Path, epochs: int = 10) -> dict[str, Any]:
    """Writes `images`, `run` and `export` into `out`, and returns the export's report. It resumes."""
    if not (out / "run" / locations.RUN).is_file() and not (out / "images" / "val" / CLASSES[-1]).is_dir():
        files.require_empty(out)
        write_sample(out / "images")
    classifier = train(out / "images", out / "run", model="resnet20", epochs=epochs)
    return export(classifier, out / "export", out / "images")
