"""One `model.fit` over a recipe's steps, which can stop after any step and go on from there exactly."""

import gc

import keras

from keras_resnet.models import provenance
from keras_resnet.models.tuned.layers import precision
from keras_resnet.support.console import say
from keras_resnet.support.errors import OutOfMemory
from keras_resnet.training.growing import legs
from keras_resnet.training.job import Job
from keras_resnet.training.learner import Objective
from keras_resnet.training.networks import empty_network, freeze_before, head_of
from keras_resnet.training.optimizer import RecipeOptimizer
from keras_resnet.training.runs import Row
from keras_resnet.training.supervisor import Supervisor


def fit(
    network: keras.Model, job: Job, phase: str, history: list[Row], first_layer: str | None = None
) -> tuple[Job, list[Row]]:
    """Trains what comes after `first_layer`. Returns the job as it ran, and `history` continued.

    A batch that a device cannot hold is split into more parts, and tried again from the last checkpoint.
    """
    start = network.get_weights()
    while True:
        try:
            with job.replicas.guarded():
                return job, _fit(network, job, phase, history, first_layer)
        except OutOfMemory:
            share, parts = job.recipe.batch_size // job.replicas.count, job.recipe.accumulate
            more = next((n for n in range(2 * parts, share + 1) if share % n == 0), None)
            if more is None or job.replicas.workers > 1:  # the other workers would not know
                raise
        say(f"A device ran out of memory with {share // parts} images, so it takes {share // more} at a time")
        job = job.in_parts(more)
        network.set_weights(start)
        gc.collect()


def _fit(network: keras.Model, job: Job, phase: str, history: list[Row], first_layer: str | None) -> list[Row]:
    """Where need be it trains a copy, in the recipe's precision and on all devices.

    The network itself thus stays in float32 and on one device, where every reader can use it.
    """
    recipe, replicas = job.recipe, job.replicas
    with replicas.scope(), precision(recipe.precision):
        working = network
        if not replicas.trains_as_it_is(recipe):
            working = empty_network(job.plan, job.data)
            working.set_weights(network.get_weights())
            provenance.normalization_layer(working).finalize_state()
        freeze_before(working, first_layer, recipe.frozen_batch_norm)
        logits = keras.Model(working.input, head_of(working).output)
        logits.input_spec = keras.InputSpec(ndim=4)  # of any size
        learner = replicas.learner(logits, Objective(job.data.task, recipe, job.offsets))
        optimizer = RecipeOptimizer(recipe, working)
        scaled = keras.optimizers.LossScaleOptimizer(optimizer) if recipe.precision == "mixed_float16" else optimizer
        learner.compile(scaled, auto_scale_loss=False)
        scaled.build(learner.trainable_weights)

    supervisor = Supervisor(job, phase, learner, _named(working, optimizer, scaled), history)
    for stop, crop in legs(job.plan.crop, recipe.steps, recipe.grow):
        if (start := supervisor.progress.step) < stop:
            with supervisor.watching(stop, crop), replicas.fitting():
                learner.fit(
                    replicas.feed(job.batches(recipe, True, crop), start, stop, recipe.accumulate),
                    steps_per_epoch=(stop - start) * recipe.accumulate,
                    callbacks=[supervisor],
                    shuffle=False,
                    verbose=0,
                )
            if stop < recipe.steps:
                gc.collect()  # of the images that these batches kept decoded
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
