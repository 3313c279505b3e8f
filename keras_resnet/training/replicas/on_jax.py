"""Training on JAX, on one device."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

from keras_resnet.data.feed.batches import TrainingBatches
from keras_resnet.support.parallel import ordered_map
from keras_resnet.training.learner import Learner, Objective, stateless
from keras_resnet.training.recipes import Recipe
from keras_resnet.training.replicas.protocol import Replicas


class JaxReplicas(Replicas):
    def __init__(self) -> None:
        self.count, self.worker, self.workers, self.name = 1, 0, 1, "1 device"

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def guarded(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def total(self, values: np.ndarray) -> np.ndarray:
        return values

    def trains_as_it_is(self, recipe: Recipe) -> bool:
        return recipe.precision == "float32"

    def learner(self, logits: keras.Model, objective: Objective) -> Learner:
        return Learner(logits, objective)

    def feed(self, batches: TrainingBatches, start: int, stop: int, accumulate: int) -> Iterator[Any]:
        return ordered_map(
            lambda i: batches.batch(*divmod(i, accumulate), accumulate), range(start * accumulate, stop * accumulate)
        )

    def logits_function(self, learner: Learner) -> Callable[[np.ndarray], np.ndarray]:
        run, logits = stateless(learner.logits, training=False), learner.logits
        return lambda images: np.asarray(run([v.value for v in logits.non_trainable_variables], images)[0])
