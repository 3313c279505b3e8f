"""Opens any model, Keras, SavedModel or TFLite, as one function from crops to probabilities."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Union

import numpy as np

from keras_resnet.images.decoding import Crop, UnreadableImage
from keras_resnet.inference import locations
from keras_resnet.support.errors import UserError, check_choice
from keras_resnet.support.files import PathLike
from keras_resnet.support.parallel import chunks, ordered_map

if TYPE_CHECKING:
    import keras

    from keras_resnet.inference.classifier import Classifier

T = TypeVar("T")
Scorer = Callable[[np.ndarray], np.ndarray]

_LARGE_JOB = 200 * 224**2  # pixels, from which a second, bfloat16 graph repays its making
_SAFE_LEAD = 1.5  # the ratio of the two best probabilities above which bfloat16's rounding does not swap them


@dataclass(frozen=True)
class Predictor:
    scores: Scorer  # from uint8 `[batch, size, size, 3]` to probabilities `[batch, classes]`
    classes: int
    class_ids: tuple[str, ...] | None
    crop: Crop
    held_out: Sequence[str] = ()
    classifier: "Classifier | None" = None

    @property
    def class_names(self) -> list[str]:
        return locations.class_names(self.class_ids, self.classes)

    @property
    def batch_size(self) -> int:
        return batch_size_for(self.crop)


Model = Union[PathLike, "keras.Model", "Classifier", Predictor]


def batch_size_for(crop: Crop) -> int:
    return int(np.clip(16 * 224**2 // crop.size**2, 1, 256))


def open_predictor(model: Model, pixel_max: float | None = None) -> Predictor:
    if isinstance(model, Predictor):
        return model
    if isinstance(model, str | os.PathLike):
        kind, path = locations.find_model(model)
        if kind in ("tflite", "saved_model"):
            opened = open_tflite(path) if kind == "tflite" else open_saved_model(path)
            return replace(opened, held_out=locations.read_held_out(path))
    classifier = open_classifier(model, pixel_max)
    classes = classifier.model.output_shape[-1]
    return Predictor(
        classifier.scorer(), classes, classifier.class_ids, classifier.crop, classifier.held_out, classifier
    )


def open_classifier(model: Any, pixel_max: float | None = None) -> "Classifier":
    from keras_resnet.inference.classifier import Classifier

    if isinstance(model, Classifier):
        return model
    if isinstance(model, str | os.PathLike):
        return Classifier.load(model, pixel_max)
    return Classifier.from_model(model, pixel_max=pixel_max)


def open_saved_model(path: Path) -> Predictor:
    described = locations.read_description(path)
    if described is None:
        raise UserError(f"the SavedModel {path} was not written by keras-resnet export")
    from keras_resnet.inference.serving_loader import load_signatures

    pixels = load_signatures(path)["pixels"]
    return Predictor(pixels.probabilities, pixels.classes, *described)


def open_tflite(path: Path) -> Predictor:
    """Opens one of our files, or any other that takes one RGB image in 0-255 and puts out class scores."""
    import loky
    from ai_edge_litert.interpreter import Interpreter

    try:
        interpreter = Interpreter(model_path=str(path), num_threads=min(loky.cpu_count(), 8))
        (given, *more), (taken, *others) = interpreter.get_input_details(), interpreter.get_output_details()
        interpreter.allocate_tensors()
    except (ValueError, RuntimeError) as error:
        raise UserError(f"LiteRT cannot open {path}: {str(error).strip().splitlines()[0]}") from None
    shape, classes = given["shape"].tolist(), int(taken["shape"][-1])
    if (
        more
        or others
        or shape[:1] + shape[3:] != [1, 3]
        or not 1 < shape[1] == shape[2]
        or taken["shape"].prod() != classes
    ):
        raise UserError(f"{path} is not a classifier of one square RGB image; it takes {shape}")
    described = locations.read_description(path)
    if described is None:
        labels = (locations.read_member(path, "labels.txt") or b"").decode(errors="replace").splitlines()
        described = tuple(labels) if len(set(labels)) == len(labels) == classes else None, Crop.default(shape[1])

    def run(image: np.ndarray) -> np.ndarray:
        if given["dtype"] == np.int8:
            scale, zero = given["quantization"]
            image = (image / scale + zero).round().clip(-128, 127)
        interpreter.set_tensor(given["index"], image[None].astype(given["dtype"]))
        interpreter.invoke()
        scale, zero = taken["quantization"]
        scores = (interpreter.get_tensor(taken["index"]).astype(np.float32).ravel() - zero) * (scale or 1)
        if scores.min() < 0 or scores.sum() > 1.1:  # logits
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        return scores

    return Predictor(lambda images: np.stack(list(map(run, images))), classes, *described)


def with_precision(predictor: Predictor, precision: str, count: int) -> Predictor:
    """With "auto", a large job for a Keras model runs in bfloat16 where that is fast, and close calls in float32."""
    check_choice("precision", precision, ("auto", "float32"))
    if precision == "float32" or predictor.classifier is None or count * predictor.crop.size**2 < _LARGE_JOB:
        return predictor
    from keras_resnet.support import hardware

    if hardware.best_precision()[0] != "mixed_bfloat16":
        return predictor
    rough = predictor.classifier.scorer("bfloat16")

    def scores(images: np.ndarray) -> np.ndarray:
        result = rough(images)
        second, best = np.partition(result, -2)[:, -2:].T
        if (close := ~(best > _SAFE_LEAD * second)).any():
            result[close] = predictor.scores(images[close])
        return result

    return replace(predictor, scores=scores)


def score_all(
    predictor: Predictor, items: Iterable[T], views: Callable[[T], list[np.ndarray]]
) -> Iterator[tuple[T, np.ndarray | str]]:
    """Each item with its probabilities, averaged over its `views`, or with the reason why it is unreadable."""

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

    for batch in ordered_map(load, chunks(items, predictor.batch_size)):
        pixels = [view for _, loaded in batch if not isinstance(loaded, str) for view in loaded]
        same_shape = (part for _, run in groupby(pixels, np.shape) for part in chunks(run, predictor.batch_size))
        scores = (row for part in same_shape for row in predictor.scores(np.stack(part)))
        for item, loaded in batch:
            yield item, loaded if isinstance(loaded, str) else np.mean(list(islice(scores, len(loaded))), 0)
