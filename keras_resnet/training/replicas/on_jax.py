"""Training on JAX, on all of this machine's devices. They work on one batch, so BatchNorm sees all of it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import keras
import numpy as np

from keras_resnet.data.feed.batches import TrainingBatches
from keras_resnet.data.feed.streams import stream
from keras_resnet.support import hardware
from keras_resnet.support.errors import OutOfMemory
from keras_resnet.training.learner import Learner, Objective, stateless
from keras_resnet.training.recipes import Recipe
from keras_resnet.training.replicas.protocol import TOO_LARGE, Replicas


class JaxReplicas(Replicas):
    def __init__(self) -> None:
        import jax

        devices = jax.local_devices()
        self.count, self.worker, self.workers, self.name = len(devices), 0, 1, hardware.devices_name(len(devices))
        self.distribution = keras.distribution.DataParallel(devices=devices) if self.count > 1 else None

    def scope(self) -> AbstractContextManager[Any]:
        return self.distribution.scope() if self.distribution else nullcontext()

    def fitting(self) -> AbstractContextManager[Any]:
        return self.scope()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise OutOfMemory(TOO_LARGE) from None
            raise

    def total(self, values: np.ndarray) -> np.ndarray:
        return values

    def trains_as_it_is(self, recipe: Recipe) -> bool:
        return False  # a step takes the variables' memory for its results, so one that fails leaves them empty

    def learner(self, logits: keras.Model, objective: Objective) -> Learner:
        return _JaxLearner(logits, objective)

    def feed(self, batches: TrainingBatches, start: int, stop: int, accumulate: int) -> Iterator[Any]:
        return stream(batches, range(start, stop), range(accumulate), accumulate)

    def logits_function(self, learner: Learner) -> Callable[[np.ndarray], np.ndarray]:
        import jax

        run, logits = stateless(learner.logits, training=False), learner.logits

        def call(images: np.ndarray) -> np.ndarray:
            layout = self.distribution and self.distribution.get_data_layout(images.shape).backend_layout
            others = [variable.value for variable in logits.non_trainable_variables]
            return np.asarray(run(others, jax.device_put(images, layout))[0])

        return call


class _JaxLearner(Learner):
    def make_train_function(self, force: bool = False) -> None:
        super().make_train_function(force=True)
        step: Callable[..., Any] = vars(self)["train_function"]

        def train(*arguments: Any) -> tuple[dict[str, Any], Any]:
            logs, state = step(*arguments)
            self.figures.append((logs["loss"], logs["accuracy"]))
            return {}, state

        self.train_function = train
