"""Loads a SavedModel as TF Serving does: as a frozen graph in a `tf.compat.v1.Session`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.inference.answers import Answers, Scorer, without_features
from keras_resnet.inference.description import Description, read_description, read_member
from keras_resnet.inference.runtimes import checksums
from keras_resnet.support.errors import UserError, first_line


@dataclass(frozen=True)
class Signature:
    session: Any
    definition: Any

    @property
    def classes(self) -> int:
        return int(self.definition.outputs["probabilities"].tensor_shape.dim[1].size)

    def probabilities(self, value: Any) -> np.ndarray:
        return self(value)["probabilities"]

    def __call__(self, value: Any) -> dict[str, np.ndarray]:
        (given,) = self.definition.inputs.values()
        return self.session.run({key: out.name for key, out in self.definition.outputs.items()}, {given.name: value})


def load_signatures(path: Path, on_cpu: bool = False) -> dict[str, Signature]:
    import tensorflow as tf
    from google.protobuf.message import DecodeError

    session = tf.compat.v1.Session(
        graph=tf.Graph(), config=tf.compat.v1.ConfigProto(device_count={"GPU": 0} if on_cpu else {})
    )
    try:
        with session.graph.as_default():
            graph = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
    except (OSError, DecodeError, tf.errors.OpError, RuntimeError, ValueError, KeyError, IndexError) as error:
        raise UserError(f"the SavedModel {path} is damaged: {first_line(error)}") from None
    return {name: Signature(session, definition) for name, definition in graph.signature_def.items()}


def open_saved_model(path: Path, features: bool = False) -> tuple[Scorer, Description]:
    if read_description(path) is None:
        raise UserError(f"the SavedModel {path} was not written by keras-resnet export, or has lost its assets.extra")
    checksums.check(path / "saved_model.pb", read_member(path, checksums.MEMBER))
    signatures = load_signatures(path)
    pixels = signatures["pixels"]
    description = read_description(path, pixels.classes)
    assert description
    if "features" not in signatures:  # as release 1.0 wrote it
        return lambda images: without_features(pixels.probabilities(images)), description
    return lambda images: Answers(**signatures["features"](images)), description


def write_digest(path: Path) -> None:
    """The graph holds the weights, and has no checksum of its own."""
    (path / "assets.extra" / checksums.MEMBER).write_bytes(checksums.of((path / "saved_model.pb").read_bytes()))
