"""The model as users hold it."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_resnet.inference import prediction
from keras_resnet.inference.network import Network
from keras_resnet.inference.predictors import Model


class Classifier(Network):
    """A Keras `model` with its `class_ids`, `crop` and `task`, and the knowledge of what it was trained on."""

    def predict(self, images: Any, **options: Any) -> Iterator[prediction.Prediction]:
        """See `keras_resnet.predict`."""
        return prediction.predict(self, images, **options)

    def embed(self, images: Any) -> np.ndarray:
        """See `keras_resnet.embed`."""
        return prediction.embed(self, images)

    def scorer(self, dtype: str = "float32") -> Callable[[np.ndarray], np.ndarray]:
        """A function from uint8 crops to probabilities, with the weights of the moment when it is first called."""
        folded = self.folded_scorer(dtype)
        return lambda images: folded(images).probabilities


def open_classifier(model: Model, **conventions: Any) -> Classifier:
    """`conventions` are those of `Classifier.from_model`."""
    if isinstance(model, Classifier):
        return model.with_fit(conventions.get("fit"))
    if isinstance(model, str | os.PathLike):
        return Classifier.load(model, **conventions)
    return Classifier.from_model(model, **conventions)
