"""What `fit` trains."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_resnet.tasks import Task
from keras_resnet.training.recipes import Recipe


@dataclass(frozen=True)
class Objective:
    task: Task
    recipe: Recipe
    offsets: np.ndarray  # see `Job.offsets`

    def loss(self, targets: Any, logits: Any) -> Any:
        smoothed = self.task.smoothed(targets, self.recipe.label_smoothing, self.task.probabilities(self.offsets))
        return keras.ops.mean(self.task.loss(smoothed, logits + self.offsets, keras.ops))


class Learner(keras.Model):
    """A network up to its logits, whose logs are those of the last batch alone.

    Keras waits for a step's logs before it starts the next. So the steps put theirs into `figures` instead.
    """

    def __init__(self, logits: keras.Model, objective: Objective) -> None:
        super().__init__(name="learner")
        self.logits, self.objective = logits, objective
        self.figures: deque[Any] = deque()  # of [loss, accuracy], still on the device
        self.built = True

    def take_figures(self) -> list[list[float]]:
        return [np.asarray(self.figures.popleft()).tolist() for _ in range(len(self.figures))]

    def call(self, images: Any, training: bool = False) -> Any:
        return self.logits(images, training=training)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        return self.objective.loss(y, y_pred)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        accuracy = self.objective.task.accuracy(y, y_pred, keras.ops)
        return {"loss": self.compute_loss(x, y, y_pred), "accuracy": keras.ops.mean(accuracy)}


def stateless(model: keras.Model, training: bool) -> Callable[[list[Any], np.ndarray], tuple[Any, list[Any]]]:
    """A compiled function from (non-trainable values, images) to (outputs, new values). It changes no variable."""

    def call(trainable: list[Any], others: list[Any], images: Any) -> Any:
        return model.stateless_call(trainable, others, images, training=training)

    if keras.backend.backend() == "jax":
        import jax

        compiled = jax.jit(call)
    else:
        import tensorflow as tf

        compiled = tf.function(call, autograph=False)
    return lambda others, images: compiled([v.value for v in model.trainable_variables], others, images)
