"""Loads an artifact in its real runtime and compares its answers with the source model's."""

import io
import statistics
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

from keras_resnet.deploy.samples import Samples
from keras_resnet.inference.classifier import Classifier
from keras_resnet.inference.predictors import Scorer, batch_size_for, open_tflite
from keras_resnet.inference.serving_loader import load_signatures
from keras_resnet.models.tuned.layers import in_float32

TOLERANCE = 1e-3  # for the probabilities of float32 artifacts
MIN_AGREEMENT = 0.9  # of the top-1 answers of the others
_TIE = 1e-4


class Verifier:
    def __init__(self, classifier: Classifier, samples: Samples) -> None:
        self.crop, self.samples = classifier.crop, samples
        model: keras.Model = classifier.model
        # Keras's own layers give the reference, not the folded ones that the artifacts share.
        call = tf.function(
            lambda x: model(tf.cast(x, tf.float32), training=False), autograph=False, reduce_retracing=True
        )

        def source(images: np.ndarray) -> np.ndarray:
            with in_float32(model):
                return call(images).numpy()

        self.source = source
        self.expected = self._run(source)

    def _run(self, scores: Scorer) -> np.ndarray:
        pixels, size = self.samples.pixels, batch_size_for(self.crop)
        return np.concatenate([scores(pixels[i : i + size]) for i in range(0, len(pixels), size)])

    def accuracy(self, scores: np.ndarray) -> float | None:
        return None if self.samples.labels is None else float(np.mean(scores.argmax(1) == self.samples.labels))

    def check(self, path: Path, exact: bool) -> dict[str, Any]:
        """The artifact's line of the report. Its `problem` is None if it passed."""
        scores: Scorer
        if path.is_dir():
            signatures = load_signatures(path)
            scores = signatures["pixels"].probabilities
            encoded = self._encoded_images()
            served = signatures["serving_default"].probabilities(encoded)
            drift = np.abs(served - self.source(np.stack(list(map(self.crop.pixels, encoded))))).max()
        else:
            scores, drift = open_tflite(path).scores, 0.0
        found = self._run(scores)
        error = float(np.abs(found - self.expected).max())
        chosen = np.take_along_axis(self.expected, found.argmax(1)[:, None], 1)[:, 0]
        agreement = float(np.mean(chosen >= self.expected.max(1) - _TIE))
        problem = None
        if not np.isfinite(error):
            problem = "it, or the source model, puts out NaN"
        elif exact and error > TOLERANCE:
            problem = f"its probabilities differ by up to {error:.2g}, and {TOLERANCE} is allowed"
        elif agreement < MIN_AGREEMENT:
            problem = f"it agrees on {agreement:.1%} of the top-1 answers, and {MIN_AGREEMENT:.0%} are needed"
        elif exact and not drift <= 10 * TOLERANCE:  # resizing may round single pixels the other way
            problem = f"from encoded images its probabilities differ by up to {drift:.2g}"
        return {
            "agreement": agreement,
            "max_error": error if np.isfinite(error) else None,
            "accuracy": self.accuracy(found),
            "bytes": sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()),
            "latency_ms": _latency(scores, self.samples.pixels[:1]),
            "problem": problem,
        }

    def _encoded_images(self) -> list[bytes]:
        """A turned JPEG and a PNG, of different sizes."""
        image, files = Image.fromarray(self.samples.pixels[0]), [io.BytesIO(), io.BytesIO()]
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        image.resize((image.width * 3 // 2, image.height * 2)).save(files[0], "JPEG", exif=exif)
        image.save(files[1], "PNG")
        return [file.getvalue() for file in files]


def _latency(scores: Scorer, image: np.ndarray) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        scores(image)
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times), 2)
