"""Training on tf.distribute: one device, MirroredStrategy, or several machines through TF_CONFIG."""

import json
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_resnet.data.feed import pipeline
from keras_resnet.data.feed.batches import TrainingBatches
from keras_resnet.data.feed.streams import Stream, stream
from keras_resnet.inference.folded import Folded
from keras_resnet.support import hardware
from keras_resnet.support.errors import DeviceFailed, OutOfMemory, UserError, WorkerLost
from keras_resnet.training.learner import Learner, Objective
from keras_resnet.training.recipes import Recipe
from keras_resnet.training.replicas.protocol import TOO_LARGE, Replicas


def _cluster() -> tuple[int, int]:
    """This worker's number, the chief being 0, and how many there are."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not config.get("cluster"):
            return 0, 1
        tasks = [(kind, i) for kind in ("chief", "worker") for i in range(len(config["cluster"].get(kind, ())))]
        return tasks.index((config["task"]["type"], int(config["task"]["index"]))), len(tasks)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"TF_CONFIG must be JSON with a cluster of workers and this task among them ({error})"
        ) from None


@cache
def _strategy(workers: int) -> tf.distribute.Strategy:
    if workers > 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    gpus = tf.config.list_logical_devices("GPU")
    devices = gpus or tf.config.list_logical_devices("CPU")
    if len(devices) == 1:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy(devices, None if gpus else tf.distribute.ReductionToOneDevice())


def xla_works() -> bool:
    """Keras knows where it does not, such as on Apple's GPUs and with op determinism, and then refuses the setting."""
    model = keras.Sequential()
    with warnings.catch_warnings(action="ignore"):
        model.jit_compile = True
    return bool(model.jit_compile)


def wants_xla(recipe: Recipe) -> bool:
    """XLA pays on GPUs and not on CPUs. It cannot hold synchronised BatchNorm's all-reduces."""
    return bool(tf.config.get_visible_devices("GPU")) and not recipe.sync_batch_norm and xla_works()


class TensorFlowReplicas(Replicas):
    def __init__(self) -> None:
        self.worker, self.workers = _cluster()
        self.strategy = _strategy(self.workers)
        self.count = self.strategy.num_replicas_in_sync
        self.name = hardware.devices_name(self.count)
        if self.count > 1:
            self.name += " under " + ("MultiWorkerMirroredStrategy" if self.workers > 1 else "MirroredStrategy")
        self._feed_error: Exception | None = None  # tf.data passes on only its text

    def scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope() if self.count > 1 else nullcontext()

    def fitting(self) -> AbstractContextManager[Any]:
        return nullcontext()  # a model keeps its strategy

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError:
            raise OutOfMemory(TOO_LARGE) from None
        except tf.errors.OpError as error:
            if self._feed_error:
                raise self._feed_error from None
            if self.workers > 1 and re.search("[Cc]ollective|[Cc]oordination|/job:", error.message):
                raise WorkerLost("another worker has gone; the run resumes once all are started again") from None
            if found := re.search(r".*(CUDA|cuDNN|cuBLAS|DNN library|libdevice|NCCL).*", error.message, re.IGNORECASE):
                raise DeviceFailed(f"the GPU failed: {found[0].strip()[:300]}") from None
            raise

    def _per_replica(self, value_of: Callable[[int], Any]) -> Any:
        """A value for each of this worker's devices, which are numbered from 0."""
        local = self.count // self.workers
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(value_of(context.replica_id_in_sync_group % local))
        )

    def total(self, values: np.ndarray) -> np.ndarray:
        if self.workers == 1:
            return values
        shares = self._per_replica(lambda device: np.asarray(values, np.float64) * (device == 0))
        return self.strategy.reduce("SUM", shares, axis=None).numpy().astype(values.dtype)

    def trains_as_it_is(self, recipe: Recipe) -> bool:
        return self.count == 1 and (recipe.precision == "float32" or recipe.frozen_batch_norm)

    def learner(self, logits: keras.Model, objective: Objective) -> Learner:
        for layer in logits.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.synchronized = objective.recipe.sync_batch_norm and self.count > 1
        return _DistributedLearner(logits, objective)

    def feed(self, batches: TrainingBatches, start: int, stop: int, accumulate: int) -> Any:
        local = self.count // self.workers
        parts = self.count * accumulate

        # Each worker reads only what its own devices get, which is in turn.
        own = [part for part in range(parts) if part % self.count // local == self.worker]

        def source(position: int) -> Stream:
            steps, skipped = divmod(position, len(own))
            try:
                yield from islice(stream(batches, range(start + steps, stop), own, parts), skipped, None)
            except (UserError, OSError) as error:
                self._feed_error = error
                raise

        def own_parts(_: Any = None) -> tf.data.Dataset:
            shape = batches.batch_size // parts, *batches.crop.shape, 3
            count = (stop - start) * len(own)
            data = pipeline.feed(source, tf.data.Dataset.range(count), shape, batches.split.classes, last=count - 1)
            return data.prefetch(2 * local)

        return self.strategy.distribute_datasets_from_function(own_parts) if self.count > 1 else own_parts()

    def logits_function(self, learner: Learner) -> Callable[[np.ndarray], np.ndarray]:
        local = self.count // self.workers

        @tf.function(autograph=False)
        def run(images: Any) -> Any:
            return self.strategy.experimental_local_results(self.strategy.run(lambda x: learner.call(x), (images,)))

        def call(images: np.ndarray) -> np.ndarray:
            return np.concatenate(run(self._per_replica(np.split(images, local).__getitem__)))

        return call


class _DistributedLearner(Learner):
    def __init__(self, logits: keras.Model, objective: Objective) -> None:
        super().__init__(logits, objective)
        self.xla = wants_xla(objective.recipe)

    def call(self, images: Any, training: bool = False) -> Any:
        """Frozen BatchNorm is folded into the kernels, which spares a third of the passes over the activations."""
        recipe = self.objective.recipe
        if not recipe.frozen_batch_norm:
            return super().call(images, training)
        return Folded(self.logits, recipe.precision.removeprefix("mixed_"), learns=True, training=training)(images)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """All is built already, and Keras's way to find that out fails with several workers."""

    def make_train_function(self, force: bool = False) -> None:
        strategy = self.distribute_strategy
        replicas = strategy.num_replicas_in_sync

        def forward_and_backward(images: tf.Tensor, targets: tf.Tensor) -> Any:
            with tf.GradientTape() as tape:
                logs = self.compute_metrics(images, targets, self.call(images, training=True))
                loss = self.optimizer.scale_loss(logs["loss"] / replicas)
            return tape.gradient(loss, self.trainable_weights), tf.stack([logs["loss"], logs["accuracy"]])

        def update(gradients: Any) -> None:
            self.optimizer.apply(gradients, self.trainable_weights)

        if replicas == 1 and self.objective.recipe.optimizer == "adamw" and xla_works():  # a dozen passes become one
            update = tf.function(update, jit_compile=True, autograph=False)

        def replica_step(batch: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            # Keras turns XLA off under a strategy because of the all-reduce, which here stays outside it.
            run = (
                tf.function(forward_and_backward, jit_compile=True, autograph=False)
                if self.xla
                else forward_and_backward
            )
            gradients, logs = run(*batch)
            if replicas > 1:
                gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
            update(gradients)
            return logs

        @tf.function(autograph=False)
        def step(batch: Any) -> tf.Tensor:
            return strategy.reduce("SUM", strategy.run(replica_step, (batch,)), axis=None) / replicas

        def train(batches: Iterator[Any]) -> dict[str, Any]:
            self.figures.append(step(next(batches)))
            return {}

        self.train_function = train
