"""An ONNX file with what its user has to know in its metadata."""

import base64
import json

from onnx import ModelProto, StringStringEntryProto, helper

from keras_resnet import __version__
from keras_resnet.deploy.lite.graph import LiteGraph
from keras_resnet.deploy.onnx.translating import translate
from keras_resnet.inference.description import DESCRIPTION, Description
from keras_resnet.inference.runtimes import checksums
from keras_resnet.inference.runtimes.onnx import BINARY

_OPSET, _IR_VERSION = 18, 8  # which runtimes have taken since 2023


def onnx_file(graph: LiteGraph, name: str, description: Description) -> bytes:
    model = helper.make_model(
        translate(graph, name),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="keras_resnet",
        producer_version=__version__,
        doc_string=f"RGB in 0-255. {description.crop.explained()}",
    )
    facts = description.as_json() | {"classes": description.class_names}
    metadata = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for key, value in facts.items()
    }
    members = description.members(for_a_device=True)
    metadata[DESCRIPTION] = members.pop(DESCRIPTION).decode()
    metadata |= {BINARY + member: base64.b64encode(content).decode() for member, content in members.items()}
    helper.set_model_props(model, metadata)
    content: bytes = model.SerializeToString()
    # Protocol buffers that follow each other are merged, so the checksum can come after all that it covers.
    checksum = StringStringEntryProto(key=checksums.MEMBER, value=checksums.of(content))
    return content + bytes(ModelProto(metadata_props=[checksum]).SerializeToString())
