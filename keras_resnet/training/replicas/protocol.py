"""What training asks of the devices."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import keras
import numpy as np

from keras_resnet.data.feed.batches import TrainingBatches
from keras_resnet.training.learner import Learner, Objective
from keras_resnet.training.recipes import Recipe

TOO_LARGE = "a device ran out of memory; train into a new folder with a higher --accumulate, or a smaller --image-size"


class Replicas(Protocol):
    count: int  # of devices, on all workers
    worker: int
    workers: int
    name: str

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def scope(self) -> AbstractContextManager[Any]:
        """Variables that are made inside live on all devices."""

    def fitting(self) -> AbstractContextManager[Any]:
        """What `fit` has to run inside, to use them all."""

    def guarded(self) -> AbstractContextManager[Any]:
        """Turns the failures of devices and of other workers into our errors."""

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over all workers, each of which must call this."""

    def wait_for_all(self) -> None:
        self.total(np.zeros(1))

    def trains_as_it_is(self, recipe: Recipe) -> bool:
        """Whether a float32 network on one device serves, so that none need be built for training."""

    def learner(self, logits: keras.Model, objective: Objective) -> Learner: ...

    def feed(self, batches: TrainingBatches, start: int, stop: int, accumulate: int) -> Any:
        """What `fit` takes: the parts of each batch from step `start` on."""

    def logits_function(self, learner: Learner) -> Callable[[np.ndarray], np.ndarray]:
        """Runs the model in training, with its weights of the moment, on this worker's devices."""
