"""Chooses the images that an export is calibrated on, and the other ones that it is verified on."""

import math
from dataclasses import dataclass

import numpy as np

from keras_resnet.data.dataset import Split
from keras_resnet.data.opening import Source, peek
from keras_resnet.images.decoding import Crop, UnreadableImage, synthetic_images
from keras_resnet.inference.evaluation import model_labels
from keras_resnet.inference.predictors import Predictor
from keras_resnet.support.errors import UserError
from keras_resnet.support.parallel import ordered_map

CALIBRATION_IMAGES = 100
_SYNTHETIC_IMAGES = 16


@dataclass(frozen=True)
class Samples:
    calibration: np.ndarray | None
    pixels: np.ndarray
    labels: np.ndarray | None
    origin: str


def choose_samples(predictor: Predictor, data: Source | None, count: int) -> Samples:
    crop = predictor.crop
    if data is None:
        return Samples(None, synthetic_images(_SYNTHETIC_IMAGES, crop.size), None, "synthetic")
    with peek(data, predictor.held_out) as dataset:
        name = dataset.split_name()
        split = dataset.splits[name]
        try:
            labels = model_labels(predictor, dataset, split)
        except UserError:  # such images still show whether the answers agree
            labels = None
        rows = _spread(split)
        if name != "train" and "train" in dataset.splits:
            training = dataset.splits["train"]
            calibration, _ = _load(training, _spread(training)[:CALIBRATION_IMAGES], crop)
        else:
            taken = min(len(rows) // 2, CALIBRATION_IMAGES)
            calibration, rows = _load(split, rows[:taken], crop)[0], rows[taken:]
        pixels, kept = _load(split, rows[:count], crop)
    if not len(pixels):
        raise UserError(f"none of the chosen images of {dataset.location} is readable")
    seen = {image.tobytes() for image in pixels}
    calibration = [image for image in calibration if image.tobytes() not in seen]
    return Samples(_varied(calibration), np.stack(pixels), None if labels is None else labels[kept], name)


def _spread(split: Split) -> np.ndarray:
    """The image numbers in a seeded order that takes one of each class in turn."""
    order = np.random.default_rng(0).permutation(len(split))
    by_class = np.argsort(split.labels[order], kind="stable")
    sorted_labels = split.labels[order][by_class]
    turn = np.empty(len(split), int)
    turn[by_class] = np.arange(len(split)) - np.searchsorted(sorted_labels, sorted_labels)
    return order[np.argsort(turn, kind="stable")]


def _load(split: Split, rows: np.ndarray, crop: Crop) -> tuple[list[np.ndarray], list[int]]:
    def load(row: int) -> np.ndarray | None:
        try:
            return crop.pixels(split.read(row))
        except UnreadableImage:
            return None

    loaded = {row: pixels for row, pixels in zip(rows, ordered_map(load, rows), strict=True) if pixels is not None}
    return list(loaded.values()), list(loaded)


def _varied(images: list[np.ndarray]) -> np.ndarray | None:
    """A few images alone would give ranges that the next one overflows, so they are turned and recoloured."""
    if not images:
        return None
    random = np.random.default_rng(0)
    extra = []
    for image in images * (math.ceil(32 / len(images)) - 1):
        changed = np.rot90(image[:, :: random.choice([-1, 1])], int(random.integers(4)))[..., random.permutation(3)]
        contrasted = (changed - 128.0) * random.uniform(0.8, 1.6) + random.uniform(90, 166)
        extra.append(contrasted.clip(0, 255).astype(np.uint8))
    return np.stack(images + extra)
