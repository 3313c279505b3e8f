"""Adds the metadata and labels that MediaPipe and ML Kit read (TFLite's metadata schema, version 1.5)."""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_resnet.deploy.lite.graph import LiteGraph
from keras_resnet.inference import locations
from keras_resnet.inference.classifier import Classifier
from keras_resnet.support.console import printable

LABELS = "labels.txt"
# Values of the schema's enumerations and unions.
_RGB, _FEATURES, _IMAGE, _NORMALIZATION, _AXIS_LABELS = 1, 1, 2, 1, 2


def label_lines(names: Sequence[str]) -> str:
    return "".join(f"{printable(name)}\n" for name in names)


def _pack(builder: flatbuffers.Builder, value: Any) -> int:
    """Writes a string, an array, a list of tables, or a table as {slot: value}, in which an int is one byte."""
    if isinstance(value, str):
        return int(builder.CreateString(value))
    if isinstance(value, np.ndarray):
        return int(builder.CreateNumpyVector(value.astype(np.float32)))
    if isinstance(value, list):
        items = [_pack(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return int(builder.EndVector())
    children = {slot: _pack(builder, item) for slot, item in value.items() if not isinstance(item, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, item in value.items():
        if slot in children:
            builder.PrependUOffsetTRelativeSlot(slot, children[slot], 0)
        else:
            builder.PrependUint8Slot(slot, item, 0)
    return int(builder.EndObject())


def _metadata(classifier: Classifier) -> bytes:
    crop = classifier.crop
    how = f"Resize the shorter side to {crop.shorter_side} ({crop.interpolation}) and take the centre."
    image = {
        0: "image",
        1: f"RGB in 0-255. {how}",
        3: {0: _IMAGE, 1: {0: _RGB}},
        4: [{0: _NORMALIZATION, 1: {0: np.zeros(1), 1: np.ones(1)}}],  # the graph normalises by itself
        5: {0: np.array([255]), 1: np.zeros(1)},
    }
    probabilities = {
        0: "probabilities",
        1: "The probability of each class.",
        3: {0: _FEATURES, 1: {}},
        5: {0: np.ones(1), 1: np.zeros(1)},
        6: [{0: LABELS, 1: "The name of each class.", 2: _AXIS_LABELS}],
    }
    model = {0: classifier.model.name, 1: "Classifies one image.", 3: [{2: [image], 3: [probabilities]}], 7: "1.0.0"}
    builder = flatbuffers.Builder()
    builder.Finish(_pack(builder, model), b"M001")
    return bytes(builder.Output())


def with_metadata(graph: LiteGraph, classifier: Classifier) -> bytes:
    """The finished file: the model, followed by an uncompressed zip archive of the side files."""
    entry = schema.MetadataT(name="TFLITE_METADATA", buffer=graph.new_buffer(_metadata(classifier)))
    graph.model.metadata = [entry]  # the converter's notes would describe the float32 model
    file = io.BytesIO(graph.to_bytes())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS), label_lines(classifier.class_names))
        archive.writestr(
            zipfile.ZipInfo(locations.DESCRIPTION), locations.describe(classifier.class_ids, classifier.crop)
        )
    return file.getvalue()
