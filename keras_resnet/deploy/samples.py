"""Chooses the images that show int8 its ranges, and the other ones that an export is verified on."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from keras_resnet.data.split import Split
from keras_resnet.images.crop import Crop, synthetic_images
from keras_resnet.images.decoding import UnreadableImage
from keras_resnet.inference.description import Description
from keras_resnet.inference.evaluation import model_numbers
from keras_resnet.inference.unseen import Choice
from keras_resnet.support.errors import UserError
from keras_resnet.support.parallel import ordered_map

RANGE_IMAGES = 100
_SYNTHETIC_IMAGES = 16


@dataclass(frozen=True)
class Samples:
    for_ranges: np.ndarray | None
    pixels: np.ndarray
    targets: np.ndarray | None  # None where no accuracy can be stated
    origin: str


def synthetic_samples(crop: Crop) -> Samples:
    return Samples(None, synthetic_images(_SYNTHETIC_IMAGES, crop.size), None, "synthetic")


def choose_samples(description: Description, choice: Choice, count: int, with_ranges: bool = True) -> Samples:
    """Images that the model was trained on show whether the answers agree, and say nothing of its accuracy."""
    dataset, name, crop = choice.dataset, choice.name, description.crop
    all_seen = not len(dataset.splits[name])
    split, name = (choice.left_out, "training") if all_seen else (dataset.splits[name], name)
    assert split
    rows, for_ranges = _spread(split), list[np.ndarray]()
    if with_ranges and name in ("validation", "test") and len(dataset.splits.get("train", ())):
        training = dataset.splits["train"]
        for_ranges, _ = _load(training, _spread(training)[:RANGE_IMAGES], crop)
    elif with_ranges:
        taken = min(len(rows) // 2, RANGE_IMAGES)
        for_ranges, rows = _load(split, rows[:taken], crop)[0], rows[taken:]
    pixels, kept = _load(split, rows[:count], crop)
    if not len(pixels):
        raise UserError(f"none of the chosen images of {dataset.title} is readable")
    targets = None
    if not all_seen:
        with suppress(UserError):  # images of other classes
            numbers, (images, classes) = model_numbers(description, dataset, name), split.memberships(np.array(kept))
            targets = np.zeros((len(kept), description.classes), np.float32)
            targets[images, numbers[classes]] = 1
    taken_already = {image.tobytes() for image in pixels}
    for_ranges = [image for image in for_ranges if image.tobytes() not in taken_already]
    return Samples(_varied(for_ranges), np.stack(pixels), targets, name)


def _spread(split: Split) -> np.ndarray:
    """The image numbers in a seeded order that takes one of each class in turn."""
    order = np.random.default_rng(0).permutation(len(split))
    by_class = np.argsort(split.index["label"][order], kind="stable")
    sorted_labels = split.index["label"][order][by_class]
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
        mirrored, turns = image[:, :: random.choice([-1, 1])], int(random.integers(4))
        changed = np.rot90(mirrored, turns if image.shape[0] == image.shape[1] else turns // 2 * 2)[
            ..., random.permutation(3)
        ]
        contrasted = (changed - 128.0) * random.uniform(0.8, 1.6) + random.uniform(90, 166)
        extra.append(contrasted.clip(0, 255).astype(np.uint8))
    return np.stack(images + extra)
