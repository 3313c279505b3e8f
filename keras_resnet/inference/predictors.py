"""Opens any model, Keras, SavedModel, TFLite or ONNX, as one function from crops to probabilities."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from keras_resnet.data.blobs import Blob
from keras_resnet.images.crop import Crop
from keras_resnet.images.decoding import UnreadableImage
from keras_resnet.inference import locations
from keras_resnet.inference.answers import Answers, Scorer
from keras_resnet.inference.description import Description
from keras_resnet.inference.runtimes.lite import open_tflite
from keras_resnet.inference.runtimes.onnx import open_onnx
from keras_resnet.inference.runtimes.saved_model import open_saved_model
from keras_resnet.support import hardware
from keras_resnet.support.errors import check_choice
from keras_resnet.support.parallel import chunks, ordered_map
from keras_resnet.tasks import SINGLE_LABEL

if TYPE_CHECKING:
    from keras_resnet.inference.network import Network

T = TypeVar("T")
Model = Any  # a path or a pretrained name, a `keras.Model`, a `Classifier` or a `Predictor`

# How each kind of exported file is opened. The flag asks for features.
RUNTIMES: dict[str, Callable[[Path, bool], tuple[Scorer, Description]]] = {
    "tflite": open_tflite,
    "saved_model": open_saved_model,
    "onnx": open_onnx,
}
_LARGE_JOB = 200 * 224**2  # pixels, from which a graph made for the job repays its making
_SAFE_LEADS = {"bfloat16": 0.4, "int8": 0.6}  # in logits, above which that rounding does not change an answer


@dataclass(frozen=True)
class Predictor:
    scorer: Scorer
    description: Description
    network: "Network | None" = None  # of a Keras model
    twin: Path | None = None  # of an export: the same model in int8

    @property
    def crop(self) -> Crop:
        return self.description.crop

    def probabilities(self, images: np.ndarray) -> np.ndarray:
        return self.scorer(images).probabilities


def batch_size_for(crop: Crop) -> int:
    return int(np.clip(16 * 224**2 // crop.area, 1, 256))


def open_predictor(model: Model, features: bool = False, **conventions: Any) -> Predictor:
    """`conventions` are those of `Classifier.from_model`. A file is opened again only once it has changed."""
    if isinstance(model, Predictor):
        return model
    given = tuple((name, value) for name, value in conventions.items() if value is not None)
    if isinstance(model, str | os.PathLike):
        kind, path = locations.find_model(model)
        contents = [path, *path.rglob("*")] if path.exists() else []
        state = tuple(Blob.of_file(file.resolve()).stamp for file in contents)
        opened = _open_stored(kind, path if contents else os.fspath(model), state, features, given)
        return replace(opened, twin=locations.rough_twin(model))
    from keras_resnet.inference.network import Network

    network = model if isinstance(model, Network) else Network.of_model(model, **dict(given))
    return Predictor(network.live_scorer(), network.description, network)


@lru_cache(2)
def _open_stored(kind: str, path: Any, state: object, features: bool, conventions: Any) -> Predictor:
    if kind in RUNTIMES:
        return Predictor(*RUNTIMES[kind](path, features))
    from keras_resnet.inference.network import Network

    network = replace(Network.load(path, **dict(conventions)), fixed=True)
    return Predictor(network.folded_scorer(), network.description, network)


def for_job(predictor: Predictor, precision: str, count: int) -> Predictor:
    """The fastest way to score this many images.

    With "auto", a large job runs in bfloat16 where that is fast, or with an export's int8 file, and its close calls
    again in float32.
    """
    if precision != "rough":  # which is for features, and so leaves close calls as they are
        check_choice("precision", precision, ("auto", "float32"))
    network, description = predictor.network, predictor.description
    if count * predictor.crop.area < _LARGE_JOB:
        return predictor
    exact = network.folded_scorer() if network and not network.fixed else predictor.scorer
    if precision != "float32" and predictor.twin:
        rough, lead = open_onnx(predictor.twin)[0], _SAFE_LEADS["int8"]
    elif precision != "float32" and network and hardware.best_precision()[0] == "mixed_bfloat16":
        rough, lead = network.folded_scorer("bfloat16"), _SAFE_LEADS["bfloat16"]
    else:
        return replace(predictor, scorer=exact)

    def scorer(images: np.ndarray) -> Answers:
        found = rough(images)
        if (close := ~(_leads(found.probabilities, description) > lead)).any():
            found.probabilities[close], found.features[close] = exact(images[close])
        return found

    return replace(predictor, scorer=rough if precision == "rough" else scorer)


def _leads(probabilities: np.ndarray, description: Description) -> np.ndarray:
    """How far each image's logits are from giving another answer."""
    logits = description.task.logits(probabilities)
    if description.task == SINGLE_LABEL:
        second, best = np.partition(logits, -2)[:, -2:].T
        return np.asarray(best - second)
    return np.asarray(2 * np.abs(logits - description.task.logits(np.array(description.thresholds or 0.5))).min(1))


def score_all(
    predictor: Predictor, items: Iterable[T], views: Callable[[T], list[np.ndarray]]
) -> Iterator[tuple[T, Answers | str]]:
    """Each item with its one row of answers, averaged over its `views`, or with the reason why it is unreadable."""

    def load(batch: list[T]) -> list[tuple[T, list[np.ndarray] | str]]:
        loaded: list[tuple[T, list[np.ndarray] | str]] = []
        for item in batch:
            try:
                loaded.append((item, views(item)))
            except UnreadableImage as error:
                loaded.append((item, str(error)))
            except OSError as error:
                loaded.append((item, error.strerror or str(error)))
        return loaded

    size = batch_size_for(predictor.crop)
    for batch in ordered_map(load, chunks(items, size)):
        pixels = [view for _, loaded in batch if not isinstance(loaded, str) for view in loaded]
        same_shape = (part for _, run in groupby(pixels, np.shape) for part in chunks(run, size))
        rows = (row for part in same_shape for row in zip(*predictor.scorer(np.stack(part)), strict=True))
        for item, loaded in batch:
            if isinstance(loaded, str):
                yield item, loaded
            else:
                yield item, Answers(*(np.mean(part, 0) for part in zip(*islice(rows, len(loaded)), strict=True)))
