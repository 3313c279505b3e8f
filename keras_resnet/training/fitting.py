"""One `model.fit` over a recipe's steps, which can stop after any step and go on from there exactly."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import keras
import numpy as np

from keras_resnet.data.feed.batches import EvaluationCrops
from keras_resnet.inference.predictors import batch_size_for
from keras_resnet.models import provenance
from keras_resnet.models.tuned.layers import precision
from keras_resnet.support.console import progress, say
from keras_resnet.support.errors import Diverged, Interrupted, UserError, some
from keras_resnet.training.job import Job
from keras_resnet.training.learner import Learner, Objective
from keras_resnet.training.networks import empty_network, freeze_before, head_of
from keras_resnet.training.optimizer import RecipeOptimizer, Schedule
from keras_resnet.training.runs import Row


@dataclass
class Progress:
    """What a checkpoint holds beside the variables. The step also fixes the data's position and randomness."""

    history: list[Row]
    step: int = 0
    seconds: float = 0.0
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])  # loss, accuracy and batches of this epoch


def fit(network: keras.Model, job: Job, phase: str, history: list[Row], first_layer: str | None = None) -> list[Row]:
    """Trains what comes after `first_layer`, and returns `history` continued.

    Where need be it trains a copy, in the recipe's precision and on all devices. The network itself thus stays in
    float32 and on one device, where every reader can use it.
    """
    recipe, replicas = job.recipe, job.replicas
    with replicas.scope(), precision(recipe.precision):
        working = network
        if not replicas.trains_as_it_is(recipe):
            working = empty_network(job.plan, job.data)
            working.set_weights(network.get_weights())
            provenance.normalization_layer(working).finalize_state()
        freeze_before(working, first_layer, recipe.frozen_batch_norm)
        for layer in working.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.synchronized = recipe.sync_batch_norm and replicas.count > 1
        logits = keras.Model(working.input, head_of(working).output)
        learner = replicas.learner(logits, Objective(job.data.task, recipe, job.offsets))
        optimizer = RecipeOptimizer(recipe, working)
        scaled = keras.optimizers.LossScaleOptimizer(optimizer) if recipe.precision == "mixed_float16" else optimizer
        learner.compile(scaled, auto_scale_loss=False)
        scaled.build(learner.trainable_weights)

    batches = job.batches(recipe)
    supervisor = _Supervisor(job, phase, learner, _named(working, optimizer, scaled), batches.steps_per_epoch, history)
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
    if working is not network:
        network.set_weights(working.get_weights())
    return supervisor.progress.history


def _named(network: keras.Model, optimizer: RecipeOptimizer, outer: keras.Optimizer) -> dict[str, keras.Variable]:
    """All that a checkpoint holds, by names that depend on the layers alone. `outer` may wrap the optimiser."""
    names = {
        id(variable): f"{'normalize' if layer.name.startswith('normalize') else layer.name}/{variable.name}"
        for layer in network.layers
        for variable in layer.variables
    }
    for slot, variables in optimizer.slots.items():
        names |= {id(v): f"{slot}/{names[id(w)]}" for v, w in zip(variables, network.trainable_weights, strict=True)}
    for prefix, owner in (("optimizer", optimizer), ("loss_scale", outer)):
        names = {id(variable): f"{prefix}/{variable.name}" for variable in owner.variables} | names
    return {names[id(variable)]: variable for variable in (*network.variables, *outer.variables)}


class _Supervisor(keras.callbacks.Callback):
    """Counts steps and epochs across interruptions; validates, saves and stops."""

    def __init__(
        self,
        job: Job,
        phase: str,
        learner: Learner,
        state: dict[str, keras.Variable],
        per_epoch: int,
        history: list[Row],
    ) -> None:
        super().__init__()
        self.job, self.phase, self.state, self.per_epoch = job, phase, state, per_epoch
        self.logits = job.replicas.logits_function(learner)
        # A test split is only watched. Nothing is ever chosen by it.
        self.split = job.data.split_name()
        self.crops = EvaluationCrops(job.data.splits[self.split], job.plan.crop) if self.split != "train" else None
        self.progress = Progress(list(history), seconds=history[-1]["seconds"] if history else 0.0)
        if saved := job.run.checkpoints.load(phase, list(state)):
            shapes = [{name: tuple(v.shape) for name, v in named.items()}.items() for named in (state, saved.arrays)]
            if odd := sorted({name for name, _ in shapes[0] ^ shapes[1]}):
                raise UserError(f"the checkpoint in {job.run.folder} is of another network: see {some(odd, 3)}")
            for name, variable in state.items():
                variable.assign(saved.arrays[name])
            self.progress = Progress(**saved.state)
            say(f"Resuming at step {self.progress.step:,} of {job.recipe.steps:,}")
        steps = job.replicas.total(np.eye(job.replicas.workers)[job.replicas.worker] * self.progress.step)
        if len(set(steps)) > 1:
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
        arrays = {name: variable.numpy() for name, variable in self.state.items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise self._diverged()
        self.job.run.checkpoints.save(self.phase, arrays, asdict(self.progress))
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

    def _validate(self, crops: EvaluationCrops) -> list[float]:
        """The loss and accuracy over each image once. Each worker takes a share; padding is not counted."""
        replicas, task, split = self.job.replicas, self.job.data.task, crops.split
        rows = np.arange(replicas.worker, len(split), replicas.workers)
        local = replicas.count // replicas.workers
        size = min(batch_size_for(crops.crop), math.ceil(len(split) / replicas.count)) * local
        sums = np.zeros(2)
        for start, pixels in zip(range(0, len(rows), size), crops.batches(rows, size), strict=True):
            logits = self.logits(np.resize(pixels, (size, *pixels.shape[1:])))[: len(pixels)].astype(np.float64)
            targets = split.targets(rows[start : start + size])
            sums += task.loss(targets, logits).sum(), task.accuracy(targets, logits).sum()
        return (replicas.total(sums) / len(split)).tolist()
