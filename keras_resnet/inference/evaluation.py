"""Exact top-1 and top-5 accuracy of any model: each image counts once."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from keras_resnet.data.dataset import Dataset, Split
from keras_resnet.data.opening import Source, peek
from keras_resnet.data.store.preparing import refuse_unreadable
from keras_resnet.images import decoding as images
from keras_resnet.images.decoding import Crop
from keras_resnet.inference.predictors import Model, Predictor, open_predictor, score_all, with_precision
from keras_resnet.support.console import progress, say
from keras_resnet.support.errors import UserError, check_choice, some

TEST_SIDES = (224, 256, 384, 480, 640)  # section 3.4, for a crop of 224
_MAX_ASPECT = 4


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The arrays have an entry for each image that was scored. Classes are numbered as the model's are."""

    split: str
    rows: np.ndarray = field(repr=False)  # the images' numbers in the split
    labels: np.ndarray = field(repr=False)
    predicted: np.ndarray = field(repr=False)
    confidence: np.ndarray = field(repr=False)  # the probability of `predicted`
    label_probability: np.ndarray = field(repr=False)
    ranks: np.ndarray = field(repr=False)  # how many classes come before the label
    skipped: int = 0

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def top1(self) -> float:
        return float(np.mean(self.ranks == 0))

    @property
    def top5(self) -> float:
        return float(np.mean(self.ranks < 5))

    @property
    def loss(self) -> float:
        return float(-np.log(np.maximum(self.label_probability, 1e-12)).mean())

    def summary(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("count", "top1", "top5", "loss", "split", "skipped")}


def evaluate(
    model: Model,
    data: Source,
    split: str | None = None,
    views: str = "centre",
    precision: str = "auto",
    pixel_max: float | None = None,
) -> Evaluation:
    """Scores `model` on the validation split of `data`, else on its test split, or on the one named.

    A source without splits is scored whole, unless the model was trained on it: then on what was held out.

    Args:
        views: "centre", or the paper's "ten-crop" or "multi-scale" testing.
        precision: "float32" never uses bfloat16, which "auto" does on large jobs for all but close calls.
        pixel_max: see `Classifier.from_model`.
    """
    check_choice("views", views, _VIEWS)
    predictor = open_predictor(model, pixel_max)
    if views == "multi-scale" and not (predictor.classifier and predictor.classifier.takes_any_size):
        raise UserError(
            "multi-scale testing needs a run, a .keras file or a pretrained name that ends in global pooling"
        )
    with peek(data, predictor.held_out, need_training=split is not None) as dataset:
        for example in dataset.remarks.get("unreadable", {}).get("examples", [])[:20]:
            say(f"Skipped {example}")
        name = dataset.split_name(split)
        count = len(dataset.splits[name]) * (1 if views == "centre" else 10)
        return score_split(with_precision(predictor, precision, count), dataset, name, views)


def score_split(predictor: Predictor, dataset: Dataset, name: str, views: str = "centre") -> Evaluation:
    split = dataset.splits[name]
    labels = model_labels(predictor, dataset, split)
    results, unreadable = [], []
    with progress("Evaluating", len(split)) as bar:
        for row, scores in score_all(
            predictor, range(len(split)), lambda row: _VIEWS[views](images.decode(split.read(row)), predictor.crop)
        ):
            bar.update()
            if isinstance(scores, str):
                unreadable.append(f"{split.names[row]}: {scores}")
                continue
            if not np.isfinite(scores).all():
                raise UserError(f"the model's scores for {split.names[row]} are not numbers; its training has diverged")
            label, best = labels[row], scores.argmax()
            rank = np.sum(scores > scores[label]) + np.sum(scores[:label] == scores[label])
            results.append((row, label, best, scores[best], scores[label], rank))
    refuse_unreadable(len(unreadable), len(results), unreadable, dataset.location)
    for line in unreadable:
        say(f"Skipped {line}")
    rows, labels, predicted, confidence, label_probability, ranks = map(np.array, zip(*results, strict=True))
    return Evaluation(name, rows, labels, predicted, confidence, label_probability, ranks, len(unreadable))


def model_labels(predictor: Predictor, dataset: Dataset, split: Split) -> np.ndarray:
    """The split's labels in the model's numbering. Classes are matched by id, never by position."""
    if predictor.class_ids is None:
        if predictor.classes != len(dataset.class_ids):
            raise UserError(
                f"the model has {predictor.classes} unnamed classes and the data has {len(dataset.class_ids)}; "
                "name them with Classifier.from_model(model, class_ids)"
            )
        return split.labels
    numbers = {class_id: i for i, class_id in enumerate(predictor.class_ids)}
    if unknown := [dataset.class_ids[i] for i in np.unique(split.labels) if dataset.class_ids[i] not in numbers]:
        raise UserError(f"the model does not know the class {some(unknown)}; it knows {some(predictor.class_ids)}")
    return np.array([numbers.get(class_id, -1) for class_id in dataset.class_ids])[split.labels]


def _at_side(image: Image.Image, side: int, crop: Crop) -> np.ndarray:
    """The whole image at this shorter side. Only the middle of a long panorama is kept."""
    shorter = min(image.size)
    width, height = (min(length, _MAX_ASPECT * shorter) for length in image.size)
    left, top = (image.width - width) / 2, (image.height - height) / 2
    return crop.resize(
        image, (side * width // shorter, side * height // shorter), (left, top, left + width, top + height)
    )


def _ten_crops(image: Image.Image, crop: Crop) -> list[np.ndarray]:
    pixels, size = _at_side(image, crop.size * 256 // 224, crop), crop.size
    bottom, right = pixels.shape[0] - size, pixels.shape[1] - size
    corners = [(0, 0), (0, right), (bottom, 0), (bottom, right), (round(bottom / 2), round(right / 2))]
    return [pixels[y : y + size, x : x + size][:, ::way] for y, x in corners for way in (1, -1)]


def _scales(image: Image.Image, crop: Crop) -> list[np.ndarray]:
    scaled = [_at_side(image, crop.size * side // 224, crop) for side in TEST_SIDES]
    return [pixels[:, ::way] for pixels in scaled for way in (1, -1)]


_VIEWS = {"centre": lambda image, crop: [crop.apply(image)], "ten-crop": _ten_crops, "multi-scale": _scales}
