"""The devices that train together. Without TensorFlow there is one."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

from keras_resnet.data.feed.batches import TrainingBatches
from keras_resnet.support.errors import check_choice
from keras_resnet.support.parallel import ordered_map
from keras_resnet.training.recipes import Recipe


class Replicas:
    """One device on the JAX backend. `tf_replicas.TensorFlowReplicas` is the same for tf.distribute."""

    count = 1
    worker = 0
    workers = 1
    name = "1 device"

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def guarded(self) -> AbstractContextManager[Any]:
        """Turns the loss of another worker into `WorkerLost`."""
        return nullcontext()

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over all workers, each of which must call this."""
        return values

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        return self.total(values if self.is_chief else np.zeros_like(values))

    def learner(self, logits: keras.Model, recipe: Recipe) -> keras.Model:
        return Learner(logits, recipe)

    def feed(self, batches: TrainingBatches, start: int, stop: int, accumulate: int) -> Iterator[Any]:
        """What `fit` takes: the parts of each batch from step `start` on."""
        return ordered_map(
            lambda i: batches.batch(*divmod(i, accumulate), accumulate), range(start * accumulate, stop * accumulate)
        )

    def logits_function(self, logits: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
        """Runs the model in training, with its weights of the moment, on this worker's devices."""
        run = stateless(logits, training=False)
        return lambda images: np.asarray(run([v.value for v in logits.non_trainable_variables], images)[0])


class Learner(keras.Model):
    """What `fit` trains: a network up to its logits, whose logs are those of the last batch alone."""

    def __init__(self, logits: keras.Model, recipe: Recipe) -> None:
        super().__init__(name="learner")
        self.logits, self.smoothing = logits, recipe.label_smoothing
        self.built = True

    def call(self, images: Any, training: bool = False) -> Any:
        return self.logits(images, training=training)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        smoothed = y * (1 - self.smoothing) + self.smoothing / y.shape[-1]
        return -keras.ops.mean(keras.ops.sum(smoothed * keras.ops.log_softmax(y_pred), -1))

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        right = keras.ops.cast(keras.ops.argmax(y_pred, -1) == keras.ops.argmax(y, -1), "float32")
        return {"loss": self.compute_loss(x, y, y_pred), "accuracy": keras.ops.mean(right)}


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


def find_replicas() -> Replicas:
    if keras.backend.backend() == "jax":
        return Replicas()
    check_choice("the Keras backend for training", keras.backend.backend(), ("tensorflow", "jax"))
    from keras_resnet.training.replicas.on_tensorflow import TensorFlowReplicas

    return TensorFlowReplicas()
