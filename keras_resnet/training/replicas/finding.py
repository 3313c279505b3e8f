"""The devices of this process, for whichever backend Keras has."""

import keras

from keras_resnet.support.errors import check_choice
from keras_resnet.training.replicas.on_jax import JaxReplicas
from keras_resnet.training.replicas.protocol import Replicas


def find_replicas() -> Replicas:
    check_choice("the Keras backend for training", keras.backend.backend(), ("tensorflow", "jax"))
    if keras.backend.backend() == "jax":
        return JaxReplicas()
    from keras_resnet.training.replicas.on_tensorflow import TensorFlowReplicas

    return TensorFlowReplicas()
