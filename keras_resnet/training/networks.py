"""The network that a run starts from."""

import random
from typing import Any

import keras
import numpy as np

from keras_resnet.data.dataset import Dataset
from keras_resnet.inference.classifier import Classifier
from keras_resnet.models import provenance
from keras_resnet.models.applications import load_keras_weights
from keras_resnet.models.architectures import architecture_of
from keras_resnet.models.builder import build
from keras_resnet.models.pretrained import checkpoints, timm_import
from keras_resnet.support.errors import UserError
from keras_resnet.training.initial_weights import start_from_scratch
from keras_resnet.training.origins import is_checkpoint, is_stored_model
from keras_resnet.training.plan import Plan


def empty_network(plan: Plan, data: Dataset) -> keras.Model:
    """The same each time for the same plan, under the caller's precision and strategy."""
    recipe, state = plan.recipe, random.getstate()
    random.seed(recipe.seed)  # where Keras draws the seed of each initializer and dropout layer
    try:
        return build(
            architecture_of(plan.spec, recipe.stochastic_depth, recipe.zero_init),
            classes=len(data.class_ids),
            classifier_activation=data.task.activation,
            crop=plan.crop,
        )
    finally:
        random.setstate(state)


def initial_network(plan: Plan, data: Dataset) -> keras.Model:
    network, weights = empty_network(plan, data), plan.recipe.weights
    if is_stored_model(weights):
        _continue_from(network, weights, data)
    elif is_checkpoint(weights):
        checkpoint = checkpoints.find_weights(plan.spec.name, weights)[1]
        assert checkpoint.file
        tensors = timm_import.read_tensors(checkpoint.file)
        same_head = data.class_ids == timm_import.class_ids(checkpoint, tensors)
        timm_import.import_weights(network, checkpoint, tensors, same_head and not plan.spec.pools_maximum)
    elif weights != "none":
        load_keras_weights(network, weights)
    else:
        start_from_scratch(network, plan, data.split("train"))
    return network


def head_of(network: keras.Model) -> keras.layers.Dense:
    return network.layers[-2]


def freeze_before(network: keras.Model, first_layer: str | None, batch_norm_too: bool = False) -> None:
    """Freezes all that comes before the layer of this name, and nothing else but, if asked, BatchNorm."""
    end = network.layers.index(network.get_layer(first_layer)) if first_layer else 0
    for i, layer in enumerate(network.layers):
        layer.trainable = i >= end and not (batch_norm_too and isinstance(layer, keras.layers.BatchNormalization))


def _layout(network: keras.Model) -> dict[str, Any]:
    """What two networks must share, from the stem to the head, for one's weights to mean the same in the other."""
    body = network.layers[network.layers.index(provenance.normalization_layer(network)) + 1 : -2]
    return {
        layer.name: (getattr(layer, "strides", None), [weight.shape for weight in layer.weights])
        for layer in body
        if not isinstance(layer, keras.layers.Dropout)
    }


def _continue_from(network: keras.Model, source: str, data: Dataset) -> None:
    """Copies the weights of an earlier model; those of its head too, if it had the same classes."""
    earlier = Classifier.load(source, multi_label=False)
    theirs = earlier.model
    if not any(layer.name.startswith("normalize") for layer in theirs.layers) or _layout(theirs) != _layout(network):
        raise UserError(
            f"{source} holds another network than {network.name}; name it with --model, --shortcut and --span"
        )
    for name in _layout(network):
        network.get_layer(name).set_weights(theirs.get_layer(name).get_weights())
    mean, variance, _ = provenance.normalization_layer(theirs).get_weights()
    provenance.normalization_layer(network).set_weights([mean, variance, np.array(0)])
    provenance.normalization_layer(network).finalize_state()
    if earlier.class_ids == data.class_ids:
        head_of(network).set_weights(head_of(theirs).get_weights())
