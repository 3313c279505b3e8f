"""`predict` and `embed`: the classes and the features of images, from any model."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.data.blobs import Blob
from keras_resnet.data.remarks import Remarks
from keras_resnet.data.sources import listing
from keras_resnet.images import memory
from keras_resnet.images.crop import Crop
from keras_resnet.inference.answers import Answers
from keras_resnet.inference.predictors import Model, Predictor, for_job, open_predictor, score_all
from keras_resnet.support.console import progress
from keras_resnet.support.errors import UserError, check_range
from keras_resnet.tasks import MULTI_LABEL


@dataclass(frozen=True)
class Prediction:
    """The best classes first. For what is no readable image, `error` says why and the lists are empty."""

    path: str | None  # None for an image in memory
    labels: list[str] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    class_ids: list[str] = field(default_factory=list)
    error: str | None = None
    unfamiliar: bool = False  # whether it is unlike the training images, for a model that knows those
    chosen: list[str] | None = None  # with several labels, the tags that pass their thresholds


def gather(images: Any) -> list[Any]:
    """One entry for each image: a path as text, or the image itself. A folder stands for the images below it."""
    if isinstance(images, str | os.PathLike) or memory.is_one_image(images):
        images = [images]
    elif not isinstance(images, Iterable):
        raise UserError(f"the images must be paths, bytes, PIL images or arrays; received {images!r:.80}")
    gathered: list[Any] = []
    for image in images:
        if isinstance(image, str | os.PathLike):
            gathered += _files_at(os.fspath(image))
        elif memory.is_one_image(image):
            gathered.append(image)
        else:
            shown = f"an array of {list(image.shape)}" if hasattr(image, "shape") else f"{image!r:.80}"
            raise UserError(f"an image must be a path, bytes, a PIL image or an array of one image; received {shown}")
    return gathered


def _files_at(place: str) -> list[str]:
    if not os.path.exists(place):  # noqa: PTH110 - Path raises for a name that is too long
        raise UserError(f"the image {place[:300]} does not exist")
    if not Path(place).is_dir():
        return [place]
    found = listing.walk(Path(place), Remarks())
    paths = [blob.path for name, blob in found if listing.is_image(name, blob) and not listing.is_heat_map(name, blob)]
    if not paths:
        raise UserError(f"the folder {place} holds no images")
    return sorted(map(os.fsdecode, paths))


def pixels_of(image: Any, crop: Crop) -> np.ndarray:
    """Of an entry of `gather`."""
    if isinstance(image, str):
        return crop.pixels(Blob.of_file(image).read())
    return crop.apply(memory.upright(image, deep=crop.levels is not None))


def _answers(predictor: Predictor, images: list[Any], doing: str) -> Iterator[tuple[str | None, Answers | str]]:
    scored = score_all(predictor, images, lambda image: [pixels_of(image, predictor.crop)])
    for image, answers in progress(doing, len(images), iterable=scored) if len(images) > 1 else scored:
        if not isinstance(answers, str) and not np.isfinite(answers.probabilities).all():
            answers = "the model's scores are not numbers"
        yield image if isinstance(image, str) else None, answers


def predict(
    model: Model,
    images: Any,
    top: int = 5,
    precision: str = "auto",
    pixel_max: float | None = None,
    multi_label: bool | None = None,
    fit: str | None = None,
) -> Iterator[Prediction]:
    """A prediction for each of `images`: paths of files or folders, bytes, PIL images or arrays, one or many.

    Arrays are RGB with the channels last, in 0-255 or as floats in 0-1. See `evaluate` for the options.
    """
    check_range("top", top, 1, 1_000_000, whole=True)
    gathered = gather(images)
    predictor = open_predictor(model, pixel_max=pixel_max, multi_label=multi_label, fit=fit)
    predictor = for_job(predictor, precision, len(gathered))
    description = predictor.description
    names, familiarity = description.class_names, description.familiarity
    ids = description.class_ids or names

    def prediction(path: str | None, answers: Answers | str) -> Prediction:
        if isinstance(answers, str):
            return Prediction(path, error=answers)
        scores = answers.probabilities
        order = np.argsort(-scores, kind="stable")
        chosen = [names[i] for i in order[description.chosen(scores)[order]]]
        best = order[: max(top, len(chosen))]
        return Prediction(
            path,
            [names[i] for i in best],
            scores[best].tolist(),
            [ids[i] for i in best],
            unfamiliar=bool(familiarity and familiarity.scores(answers.features) < familiarity.limit),
            chosen=chosen if description.task == MULTI_LABEL else None,
        )

    return (prediction(*found) for found in _answers(predictor, gathered, "Predicting"))


def embeddings(
    model: Model, images: list[Any], precision: str = "float32", **conventions: Any
) -> Iterator[tuple[str | None, np.ndarray | str]]:
    """The path of each entry of `gather` with its features, or with the reason why it is unreadable."""
    if len(getattr(model, "output_shape", ())) == 4:
        from keras_resnet.inference.wrapping import pooled

        model = pooled(model)
    # Features do not depend on how logits are read, so that need not be asked.
    predictor = open_predictor(model, features=True, **conventions | {"multi_label": False})
    for path, answers in _answers(for_job(predictor, precision, len(images)), images, "Embedding"):
        if not isinstance(answers, str) and not answers.features.size:
            raise UserError("this model does not show its features; use its run, its .keras file or a new export")
        yield path, answers if isinstance(answers, str) else answers.features


def embed(model: Model, images: Any, precision: str = "float32", **conventions: Any) -> np.ndarray:
    """float32 `[count, width]`: what the model's head reads, for each of the images that `predict` would take.

    `conventions` are `pixel_max` and `fit`, as in `Classifier.from_model`.
    """
    rows = []
    for number, (path, found) in enumerate(embeddings(model, gather(images), precision, **conventions)):
        if isinstance(found, str):
            raise UserError(f"{path or f'image {number}'}: {found}")
        rows.append(found)
    return np.array(rows, np.float32)
