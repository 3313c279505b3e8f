"""Adds the metadata and labels that MediaPipe and ML Kit read (TFLite's metadata schema, version 1.5)."""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_resnet.deploy.lite.graph import LiteGraph
from keras_resnet.inference.description import Description
from keras_resnet.inference.runtimes import checksums
from keras_resnet.inference.runtimes.lite import LABELS
from keras_resnet.support.console import one_line
from keras_resnet.tasks import MULTI_LABEL

# The schema's tables, with their fields in the order of their slots.
_TABLES = {
    "Model": "name description version subgraph_metadata author license associated_files min_parser_version",
    "SubGraph": "name description input_tensor_metadata output_tensor_metadata",
    "Tensor": "name description dimension_names content process_units stats associated_files",
    "Content": "properties_type properties range",
    "ImageProperties": "color_space default_size",
    "FeatureProperties": "",
    "ProcessUnit": "options_type options",
    "NormalizationOptions": "mean std",
    "Stats": "max min",
    "AssociatedFile": "name description type locale",
}
# Values of its enumerations and unions.
_RGB, _FEATURES, _IMAGE, _NORMALIZATION, _DESCRIPTIONS, _AXIS_LABELS = 1, 1, 2, 1, 1, 2
THRESHOLDS = "thresholds.txt"


def label_lines(names: Sequence[str]) -> str:
    return "".join(f"{one_line(name)}\n" for name in names)


def _table(kind: str, **fields: Any) -> dict[int, Any]:
    return {_TABLES[kind].split().index(name): value for name, value in fields.items()}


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


def _metadata(name: str, description: Description) -> bytes:
    normalization = _table("NormalizationOptions", mean=np.zeros(1), std=np.ones(1))  # the graph normalises by itself
    image = _table(
        "Tensor",
        name="image",
        description=f"RGB in 0-255. {description.crop.explained()}",
        content=_table("Content", properties_type=_IMAGE, properties=_table("ImageProperties", color_space=_RGB)),
        process_units=[_table("ProcessUnit", options_type=_NORMALIZATION, options=normalization)],
        stats=_table("Stats", max=np.array([255]), min=np.zeros(1)),
    )
    side_files = [_table("AssociatedFile", name=LABELS, description="The name of each class.", type=_AXIS_LABELS)]
    if description.task == MULTI_LABEL:
        meaning = "For each tag, the probability from which it is chosen."
        side_files.append(_table("AssociatedFile", name=THRESHOLDS, description=meaning, type=_DESCRIPTIONS))
    probabilities = _table(
        "Tensor",
        name="probabilities",
        description=f"The probability of each class ({description.task.name}).",
        content=_table("Content", properties_type=_FEATURES, properties=_table("FeatureProperties")),
        stats=_table("Stats", max=np.ones(1), min=np.zeros(1)),
        associated_files=side_files,
    )
    graph = _table("SubGraph", input_tensor_metadata=[image], output_tensor_metadata=[probabilities])
    model = _table(
        "Model", name=name, description="Classifies one image.", subgraph_metadata=[graph], min_parser_version="1.0.0"
    )
    builder = flatbuffers.Builder()
    builder.Finish(_pack(builder, model), b"M001")
    return bytes(builder.Output())


def with_metadata(graph: LiteGraph, name: str, description: Description) -> bytes:
    """The finished file: the model, followed by an uncompressed zip archive of the side files."""
    entry = schema.MetadataT(name="TFLITE_METADATA", buffer=graph.new_buffer(_metadata(name, description)))
    graph.model.metadata = [entry]  # the converter's notes would describe the float32 model
    content = graph.to_bytes()
    members = {LABELS: label_lines(description.class_names).encode(), **description.members(for_a_device=True)}
    if description.task == MULTI_LABEL:
        members[THRESHOLDS] = label_lines(
            list(map(str, description.thresholds or [0.5] * description.classes))
        ).encode()
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a") as archive:
        for member, data in (members | {checksums.MEMBER: checksums.of(content)}).items():
            archive.writestr(zipfile.ZipInfo(member), data)
    return file.getvalue()
