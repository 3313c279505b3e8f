"""One `model.fit` over a recipe's steps, which can stop after any step and go on from there exactly."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import keras
import numpy as np

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.feed.batches import CentreCrops, TrainingBatches
from keras_resnet.images.decoding import Crop
from keras_resnet.inference.predictors import batch_size_for
from keras_resnet.models.tuned.layers import precision
from keras_resnet.support.console import progress, say
from keras_resnet.support.errors import Diverged, Interrupted, UserError
from keras_resnet.training.networks import head_of, initial_classifier
from keras_resnet.training.optimizer import RecipeOptimizer, Schedule
from keras_resnet.training.recipes import Recipe
from keras_resnet.training.replicas.protocol import Replicas
from keras_resnet.training.runs import Row, Run

Weights = list[np.ndarray]


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    data: Dataset
    run: Run
    replicas: Replicas
    checkpoint_seconds: float
    on_epoch: Callable[[Row], None] | None

    def batches(self, crop: Crop, recipe: Recipe) -> TrainingBatches:
        return TrainingBatches(
            self.data.split("train"), len(self.data.class_ids), recipe.batch_size, crop, recipe, recipe.seed
        )


@dataclass
class Progress:
    """What a checkpoint holds beside the variables. The step also fixes the data's position and randomness."""

    history: list[Row]
    step: int = 0
    seconds: float = 0.0
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])  # loss, accuracy and batches of this epoch


def freeze_before(network: keras.Model, first_layer: str | None) -> None:
    """Freezes all that comes before the layer of this name."""
    end = network.layers.index(network.get_layer(first_layer)) if first_layer else 0
    for i, layer in enumerate(network.layers):
        layer.trainable = i >= end


def fit(
    job: Job, phase: str, history: list[Row], weights: Weights | None = None, first_layer: str | None = None
) -> tuple[Weights, list[Row]]:
    """Trains from `weights`, or from the recipe's initial ones. Returns the weights, and `history` continued.

    It trains a network of its own, in the recipe's precision and on all devices. The one that the caller
    saves is thus in float32 and on one device, where every reader can use it.
    """
    recipe, replicas = job.recipe, job.replicas
    with replicas.scope(), precision(recipe.precision):
        classifier = initial_classifier(recipe, job.data)
        network = classifier.model
        if weights:
            network.set_weights(weights)
        freeze_before(network, first_layer)
        for layer in network.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.synchronized = recipe.sync_batch_norm and replicas.count > 1
        learner = replicas.learner(keras.Model(network.input, head_of(network).output), recipe)
        optimizer = RecipeOptimizer(recipe, network)
        scaled = keras.optimizers.LossScaleOptimizer(optimizer) if recipe.precision == "mixed_float16" else optimizer
        learner.compile(scaled, auto_scale_loss=False)
        scaled.build(learner.trainable_weights)

    batches = job.batches(classifier.crop, recipe)
    state = [*network.variables, *scaled.variables]
    supervisor = _Supervisor(job, phase, learner, state, batches.steps_per_epoch, classifier.crop, history)
    start = supervisor.progress.step
    if start < recipe.steps:
        with supervisor.watching():
            learner.fit(
                replicas.feed(batches, start, recipe.steps, recipe.accumulate),
                steps_per_epoch=(recipe.steps - start) * recipe.accumulate,
                callbacks=[supervisor],
                shuffle=False,
                verbose=0,
            )
    optimizer.adopt_average()
    return network.get_weights(), supervisor.progress.history


class _Supervisor(keras.callbacks.Callback):
    """Counts steps and epochs across interruptions; validates, saves and stops."""

    def __init__(
        self,
        job: Job,
        phase: str,
        learner: keras.Model,
        state: list[keras.Variable],
        per_epoch: int,
        crop: Crop,
        history: list[Row],
    ) -> None:
        super().__init__()
        self.job, self.phase, self.state, self.per_epoch = job, phase, state, per_epoch
        self.logits = job.replicas.logits_function(learner.logits)
        # A test split is only watched. Nothing is ever chosen by it.
        self.split = job.data.split_name()
        self.crops = CentreCrops(job.data.splits[self.split], crop) if self.split != "train" else None
        self.progress = Progress(list(history), seconds=history[-1]["seconds"] if history else 0.0)
        if saved := job.run.load_checkpoint(phase):
            for variable, value in zip(state, saved[0], strict=True):
                variable.assign(value)
            self.progress = Progress(**saved[1])
            say(f"Resuming at step {self.progress.step:,} of {job.recipe.steps:,}")
        step = np.array([self.progress.step])
        if job.replicas.total((job.replicas.from_chief(step) != step).astype(int))[0]:
            raise UserError(f"the workers see different checkpoints; {job.run.folder} must be a folder that they share")
        self.signal = 0
        self.ticked = self.saved_at = time.monotonic()
        self.save_cost = 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        def note(number: int, _: Any) -> None:
            if self.signal == number == signal.SIGINT:
                raise KeyboardInterrupt  # a second Ctrl-C does not wait
            self.signal = number

        in_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
        recipe = self.job.recipe
        done, total = (steps * recipe.batch_size for steps in (self.progress.step, recipe.steps))
        try:
            with progress("Training", total, initial=done, disable=not self.job.replicas.is_chief) as self.bar:
                yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        job, now = self.job, self.progress
        if not math.isfinite(logs["loss"]):
            raise self._diverged()
        now.sums = [
            total + float(value) for total, value in zip(now.sums, (logs["loss"], logs["accuracy"], 1), strict=True)
        ]
        if (batch + 1) % job.recipe.accumulate:
            return
        now.step += 1
        self.bar.update(job.recipe.batch_size)
        finished = now.step == job.recipe.steps
        epoch_ended = finished or now.step % self.per_epoch == 0
        if epoch_ended:
            self._end_epoch()
        stop = self.signal
        if job.replicas.workers > 1:  # all must stop at one step; asking now and then keeps that cheap
            stop = signal.SIGTERM if now.step % 8 == 0 and job.replicas.total(np.array([stop]))[0] else 0
        waited = time.monotonic() - self.saved_at
        if finished or stop or waited >= job.checkpoint_seconds or (epoch_ended and waited > 20 * self.save_cost):
            self._save()
        if stop:
            raise Interrupted(f"stopped and saved at step {now.step:,}; run the same command again to resume", stop)
        if epoch_ended and job.on_epoch:
            job.on_epoch(now.history[-1])

    def _diverged(self) -> Diverged:
        return Diverged(
            f"the loss or the weights turned NaN at step {self.progress.step + 1:,}; the last good checkpoint is kept. "
            f"Train into a new folder with a learning rate below {self.job.recipe.learning_rate:g}"
        )

    def _tick(self) -> None:
        """Counts the time, and brings the variables up to date: on JAX, `Callback.model` does that."""
        _ = self.model
        now = time.monotonic()
        self.progress.seconds, self.ticked = self.progress.seconds + now - self.ticked, now

    def _save(self) -> None:
        self._tick()
        arrays = [variable.numpy() for variable in self.state]
        if not all(np.isfinite(array).all() for array in arrays):
            raise self._diverged()
        self.job.run.save_checkpoint(self.phase, arrays, asdict(self.progress))
        self.saved_at = time.monotonic()
        self.save_cost = self.saved_at - self.ticked

    def _end_epoch(self) -> None:
        self._tick()
        recipe, now = self.job.recipe, self.progress
        loss, accuracy, batches = now.sums
        rate = float(Schedule(recipe)(np.array((now.step - 1) * recipe.accumulate)))
        row: Row = {
            "phase": self.phase,
            "epoch": math.ceil(now.step / self.per_epoch),
            "step": now.step,
            "learning_rate": rate,
        }
        row |= {"loss": loss / batches, "accuracy": accuracy / batches}
        line = f"Epoch {row['epoch']}/{recipe.epochs}: loss {row['loss']:.3f}, accuracy {row['accuracy']:.1%}"
        if self.crops:
            prefix = "val" if self.split == "validation" else "test"
            row[f"{prefix}_loss"], row[f"{prefix}_accuracy"] = self._validate(self.crops)
            line += f", {self.split} accuracy {row[f'{prefix}_accuracy']:.1%}"
        self._tick()
        now.history.append(row | {"seconds": round(now.seconds, 2)})
        now.sums = [0.0, 0.0, 0.0]
        self.job.run.write_history(now.history)
        if self.job.replicas.is_chief:
            say(line)

    def _validate(self, crops: CentreCrops) -> list[float]:
        """The loss and accuracy over each image once. Each worker takes a share; padding is not counted."""
        replicas, labels = self.job.replicas, crops.split.labels
        rows = np.arange(replicas.worker, len(labels), replicas.workers)
        local = replicas.count // replicas.workers
        size = min(batch_size_for(crops.crop), math.ceil(len(labels) / replicas.count)) * local
        sums = np.zeros(2)
        for start, pixels in zip(range(0, len(rows), size), crops.batches(rows, size), strict=True):
            logits = self.logits(np.resize(pixels, (size, *pixels.shape[1:])))[: len(pixels)].astype(np.float64)
            wanted = labels[rows[start : start + size]]
            losses = np.logaddexp.reduce(logits, 1) - logits[np.arange(len(wanted)), wanted]
            sums += losses.sum(), (logits.argmax(1) == wanted).sum()
        return (replicas.total(sums) / len(labels)).tolist()
