"""The table of export formats. A new one is a row here, and a way to open it in `predictors.RUNTIMES`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from keras_resnet.deploy.lite import converting
from keras_resnet.deploy.lite.graph import LiteGraph
from keras_resnet.deploy.lite.metadata import with_metadata
from keras_resnet.deploy.lite.quantization import quantize
from keras_resnet.deploy.onnx.writing import onnx_file
from keras_resnet.deploy.serving.saved_model import write_saved_model
from keras_resnet.inference.network import Network


@dataclass(frozen=True)
class Material:
    """What artifacts are made from. Each graph is made once, however many formats hold it."""

    classifier: Network
    range_images: np.ndarray | None  # crops that show int8 the ranges of the activations
    bfloat16: bool

    @cached_property
    def _float32(self) -> bytes:
        return converting.convert(self.classifier)

    @cached_property
    def _int8(self) -> bytes:
        assert self.range_images is not None
        return quantize(self._float32, self.range_images).to_bytes()

    def graph(self, dtype: str) -> LiteGraph:
        if dtype == "float16":
            return converting.to_float16(self._float32)
        return LiteGraph(self._int8 if dtype == "int8" else self._float32)


@dataclass(frozen=True)
class Format:
    path: str  # in the export; a SavedModel's version goes in place of {}
    runtime: str
    write: Callable[[Material, Path], object]
    exact: bool = False  # whether its probabilities must match, and not only most of its answers
    needs_data: bool = False


def _saved_model(material: Material, path: Path) -> None:
    write_saved_model(material.classifier, path, "bfloat16" if material.bfloat16 else "float32")


def _file(packed: Callable[..., bytes], dtype: str, material: Material, path: Path) -> None:
    path.write_bytes(packed(material.graph(dtype), material.classifier.model.name, material.classifier.description))


SAVED_MODEL = "saved_model"
FORMATS = {
    SAVED_MODEL: Format("saved_model/{}", "saved_model", _saved_model, exact=True),
    "float32": Format("tflite/float32.tflite", "tflite", partial(_file, with_metadata, "float32"), exact=True),
    "float16": Format("tflite/float16.tflite", "tflite", partial(_file, with_metadata, "float16")),
    "int8": Format("tflite/int8.tflite", "tflite", partial(_file, with_metadata, "int8"), needs_data=True),
    "onnx_float32": Format("onnx/float32.onnx", "onnx", partial(_file, onnx_file, "float32"), exact=True),
    "onnx_int8": Format("onnx/int8.onnx", "onnx", partial(_file, onnx_file, "int8"), needs_data=True),
}
