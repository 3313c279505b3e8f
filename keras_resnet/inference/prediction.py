"""`predict`: the best classes of image files, from any model."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_resnet.data.sources.catalog import Blob
from keras_resnet.data.sources.listing import walk
from keras_resnet.images import decoding as images
from keras_resnet.inference.predictors import Model, open_predictor, score_all, with_precision
from keras_resnet.support.console import progress
from keras_resnet.support.errors import UserError, check_range
from keras_resnet.support.files import PathLike


@dataclass(frozen=True)
class Prediction:
    """The best classes first. For a file that is no readable image, `error` says why and the lists are empty."""

    path: str
    labels: list[str] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    class_ids: list[str] = field(default_factory=list)
    error: str | None = None


def image_paths(places: PathLike | Iterable[PathLike]) -> list[str]:
    """The files named, and the images below the folders named."""
    paths = []
    for place in map(str, [places] if isinstance(places, str | os.PathLike) else places):
        if Path(place).is_dir():
            if not (found := sorted(entry.path for name, entry in walk(Path(place)) if images.has_image_suffix(name))):
                raise UserError(f"the folder {place} holds no images")
            paths += found
        elif Path(place).exists():
            paths.append(place)
        else:
            raise UserError(f"the image {place} does not exist")
    return paths


def read_file(path: str) -> bytes:
    return Blob(os.fsencode(path), 0, Path(path).stat().st_size).read()


def predict(
    model: Model,
    paths: PathLike | Iterable[PathLike],
    top: int = 5,
    precision: str = "auto",
    pixel_max: float | None = None,
) -> Iterator[Prediction]:
    """A prediction for each image file, and for each image below each folder. See `evaluate` for the options."""
    check_range("top", top, 1, 1_000_000, whole=True)
    found = image_paths(paths)
    predictor = with_precision(open_predictor(model, pixel_max), precision, len(found))
    names = predictor.class_names
    ids = predictor.class_ids or names

    def predictions() -> Iterator[Prediction]:
        scored = score_all(predictor, found, lambda path: [predictor.crop.pixels(read_file(path))])
        for path, scores in progress("Predicting", len(found), iterable=scored):
            if isinstance(scores, str):
                yield Prediction(path, error=scores)
            elif not np.isfinite(scores).all():
                yield Prediction(path, error="the model's scores are not numbers")
            else:
                best = np.argsort(-scores, kind="stable")[:top]
                yield Prediction(path, [names[i] for i in best], scores[best].tolist(), [ids[i] for i in best])

    return predictions()
