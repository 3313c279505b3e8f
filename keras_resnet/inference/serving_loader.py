"""Loads a SavedModel as TF Serving does: as a frozen graph in a `tf.compat.v1.Session`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_resnet.support.errors import UserError


@dataclass(frozen=True)
class Signature:
    session: tf.compat.v1.Session
    definition: Any

    @property
    def classes(self) -> int:
        return int(self.definition.outputs["probabilities"].tensor_shape.dim[1].size)

    def probabilities(self, value: Any) -> np.ndarray:
        return self(value)["probabilities"]

    def __call__(self, value: Any) -> dict[str, np.ndarray]:
        (given,) = self.definition.inputs.values()
        return self.session.run({key: out.name for key, out in self.definition.outputs.items()}, {given.name: value})


def load_signatures(path: Path) -> dict[str, Signature]:
    from google.protobuf.message import DecodeError

    session = tf.compat.v1.Session(graph=tf.Graph())
    try:
        with session.graph.as_default():
            graph = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
    except (OSError, DecodeError, tf.errors.OpError) as error:
        raise UserError(f"the SavedModel {path} is damaged: {str(error).strip().splitlines()[0]}") from None
    return {name: Signature(session, definition) for name, definition in graph.signature_def.items()}
