"""Loads an artifact in its real runtime and compares its answers with the source model's."""

import io
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

from keras_resnet.deploy.samples import Samples
from keras_resnet.images.crop import synthetic_images
from keras_resnet.inference.locations import Location
from keras_resnet.inference.metrics import evaluation_of
from keras_resnet.inference.network import Network
from keras_resnet.inference.predictors import RUNTIMES, batch_size_for
from keras_resnet.inference.runtimes.saved_model import Signature, load_signatures
from keras_resnet.models.tuned.layers import in_float32
from keras_resnet.support.errors import UserError
from keras_resnet.tasks import MULTI_LABEL

TOLERANCE = 1e-3  # for the probabilities of float32 artifacts
MIN_AGREEMENT = 0.9  # of the answers of the others
GREY_LEVELS = 2  # by which a server's resizing may round a pixel another way
_TIE = 1e-4
Scores = Callable[[np.ndarray], np.ndarray]


@contextmanager
def on_the_cpu() -> Iterator[None]:
    """A GPU rounds float32 convolutions to TensorFloat-32, by more than verification allows."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        with tf.device("/CPU:0"):
            yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


class Verifier:
    def __init__(self, classifier: Network, samples: Samples) -> None:
        self.description, self.crop, self.samples = classifier.description, classifier.crop, samples
        model = classifier.model
        # Keras's own layers give the reference, not the folded ones that the artifacts share.
        call = tf.function(
            lambda x: model(tf.cast(x, tf.float32), training=False), autograph=False, reduce_retracing=True
        )

        def source(images: np.ndarray) -> np.ndarray:
            with in_float32(model):
                return call(images).numpy()

        self.source = source
        self.expected = self._run(source)

    def _run(self, scores: Scores) -> np.ndarray:
        pixels, size = self.samples.pixels, batch_size_for(self.crop)
        return np.concatenate([scores(pixels[i : i + size]) for i in range(0, len(pixels), size)])

    def accuracy(self, probabilities: np.ndarray) -> float | None:
        """Top-1, or with several labels the mean average precision."""
        if self.samples.targets is None or not np.isfinite(probabilities).all():
            return None
        each = np.arange(len(probabilities))
        scored = zip(self.samples.targets, probabilities, strict=True)
        return evaluation_of(
            self.description, scored, split="", rows=each, groups=each, near_training=each < 0
        ).headline

    def _agreement(self, found: np.ndarray) -> float:
        """The share of the images with the same best class or, with tags, of the chosen ones that both have."""
        if self.description.task == MULTI_LABEL:
            ours, theirs = self.description.chosen(found), self.description.chosen(self.expected)
            differ = (ours != theirs) & (np.abs(found - self.expected) > 10 * _TIE)
            return float(1 - differ.sum() / max((ours | theirs).sum(), len(found)))
        chosen = np.take_along_axis(self.expected, found.argmax(1)[:, None], 1)[:, 0]
        return float(np.mean(chosen >= self.expected.max(1) - _TIE))

    def is_source_of(self, artifact: Location) -> bool:
        """For an export of release 1.0, which does not name its model."""
        try:
            scorer, theirs = RUNTIMES[artifact.kind](artifact.path, False)
        except UserError:
            return False
        if theirs.as_json() != self.description.as_json():
            return False
        return bool(np.abs(self._run(lambda x: scorer(x).probabilities) - self.expected).max() <= 5 * TOLERANCE)

    def check(self, artifact: Location, exact: bool) -> dict[str, Any]:
        """The artifact's line of the report. Its `problem` is None if it passed."""
        scores, signatures = self._opened(artifact)
        found = self._run(scores)
        error, agreement = float(np.abs(found - self.expected).max()), self._agreement(found)
        problem = None
        if not np.isfinite(error):
            problem = "it, or the source model, puts out NaN"
        elif exact and error > TOLERANCE:
            problem = f"its probabilities differ by up to {error:.2g}, and {TOLERANCE} is allowed"
        elif agreement < MIN_AGREEMENT:
            problem = f"it agrees on {agreement:.1%} of the answers, and {MIN_AGREEMENT:.0%} are needed"
        elif signatures:
            problem = self._serving_problem(signatures)
        return {
            "agreement": agreement,
            "max_error": error if np.isfinite(error) else None,
            "accuracy": self.accuracy(found),
            "bytes": _size(artifact.path),
            "latency_ms": _latency(scores, self.samples.pixels[:1]),
            "problem": problem,
        }

    def _opened(self, artifact: Location) -> tuple[Scores, dict[str, Signature]]:
        if artifact.path.is_dir():
            signatures = load_signatures(artifact.path, on_cpu=True)
            return signatures["pixels"].probabilities, signatures
        scorer = RUNTIMES[artifact.kind](artifact.path, False)[0]
        return lambda images: scorer(images).probabilities, {}

    def _serving_problem(self, signatures: dict[str, Signature]) -> str | None:
        """The pixels and the network are checked apart, since one grey level can move a sensitive model's answers."""
        encoded = self._encoded_images()
        crops = signatures["crops"](encoded)["images"]
        if (apart := np.abs(crops.astype(int) - np.stack(list(map(self.crop.pixels, encoded)))).max()) > GREY_LEVELS:
            return f"its pixels differ by up to {apart} grey levels, and {GREY_LEVELS} are allowed"
        served, expected = (
            signatures["serving_default"].probabilities(encoded),
            signatures["pixels"].probabilities(crops),
        )
        if not (drift := np.abs(served - expected).max()) <= TOLERANCE:
            return f"from encoded images its probabilities differ by up to {drift:.2g}"
        return None

    def _encoded_images(self) -> list[bytes]:
        """A turned JPEG and a PNG, of different sizes. They are smooth, so that no overshoot is clipped."""
        image, files = Image.fromarray(synthetic_images(3, self.crop.size)[2] // 2 + 64), [io.BytesIO(), io.BytesIO()]
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        image.resize((image.width * 3 // 2, image.height * 2)).save(files[0], "JPEG", exif=exif)
        image.save(files[1], "PNG")
        return [file.getvalue() for file in files]


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def _latency(scores: Scores, image: np.ndarray) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        scores(image)
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times), 2)
