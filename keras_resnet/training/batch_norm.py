"""Recomputes BatchNorm's statistics for the final weights, as the paper's authors did for their models."""

from dataclasses import replace

import keras
import numpy as np

from keras_resnet.data.feed.augmentation import Augmentation
from keras_resnet.data.feed.streams import stream
from keras_resnet.support.console import progress
from keras_resnet.training.job import Job
from keras_resnet.training.learner import stateless

_IMAGES = 4096


def recompute_statistics(network: keras.Model, job: Job) -> None:
    """Moving statistics lag behind the weights, miss an average of them altogether, and include the mixing."""
    recipe = job.recipe
    norms = [
        layer for layer in network.layers if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
    ]
    if not norms:
        return
    size = max(recipe.batch_size // recipe.accumulate // job.replicas.count, 32)
    count = max(min(_IMAGES, recipe.steps * recipe.batch_size // 8, 2 * len(job.data.split("train"))) // size, 2)
    # The crops stay as in training: without their grey borders the paper's CIFAR recipe loses half a point.
    crops = {name: getattr(recipe, name) for name in ("crop", "min_area", "flip", "flip_vertical", "shift")}
    batches = job.batches(replace(recipe, **vars(Augmentation(**crops)), batch_size=size))

    variables = network.non_trainable_variables
    place = {id(variable): i for i, variable in enumerate(variables)}
    pairs = [(place[id(layer.moving_mean)], place[id(layer.moving_variance)]) for layer in norms]
    start = [variable.value for variable in variables]
    for i in np.ravel(pairs):
        start[i] = keras.ops.zeros(variables[i].shape)  # so that the update is the batch's own, times 1 - momentum
    rates = {layer: layer.rate for layer in network.layers if isinstance(layer, keras.layers.Dropout)}
    run = stateless(network, training=True)
    for layer in rates:
        layer.rate = 0.0
    sample = stream(batches, range(count))
    bar = progress("Recomputing BatchNorm", count, "batches", iterable=sample, disable=not job.replicas.is_chief)
    found = [run(start, pixels)[1] for pixels, _ in bar]
    for layer, rate in rates.items():
        layer.rate = rate
    for layer, pair in zip(norms, pairs, strict=True):
        means, variances = (np.array([values[i] for values in found]) / (1 - layer.momentum) for i in pair)
        layer.moving_mean.assign(means.mean(0))
        layer.moving_variance.assign(variances.mean(0) + means.var(0))
