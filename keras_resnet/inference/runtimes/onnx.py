"""Runs one of our ONNX files in ONNX Runtime, without TensorFlow."""

import base64
import os
import re
from pathlib import Path

import numpy as np

from keras_resnet.inference.answers import Answers, Scorer, without_features
from keras_resnet.inference.description import DESCRIPTION, Description, read_description
from keras_resnet.inference.runtimes import checksums
from keras_resnet.support import protobuf
from keras_resnet.support.errors import UserError, first_line
from keras_resnet.support.parallel import cores

FEATURES = "features"  # the name of a tensor that the graph does not put out
BINARY = "base64:"  # before the key of each member in the metadata that is no text
_GRAPH, _OUTPUT, _NAME = 7, 12, 1  # numbers of ONNX's fields


def open_onnx(path: Path, features: bool = False) -> tuple[Scorer, Description]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options, content = onnxruntime.SessionOptions(), path.read_bytes()
    options.intra_op_num_threads, options.log_severity_level = cores(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between batches, decoding needs the cores
    # Protocol buffers that follow each other are merged, so this adds an output to the graph.
    shows_features = protobuf.field(_NAME + 1, FEATURES.encode()) in content  # some node has that output
    more = protobuf.field(_GRAPH, protobuf.field(_OUTPUT, protobuf.field(_NAME, FEATURES.encode())))
    try:
        session = onnxruntime.InferenceSession(content + more * shows_features, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no base class of their own
        raise UserError(f"ONNX Runtime cannot open {path}: {first_line(error)}") from None
    metadata = session.get_modelmeta().custom_metadata_map
    if DESCRIPTION not in metadata or not re.fullmatch(r"\d+ \d+", metadata.get(checksums.MEMBER, "")):
        raise UserError(f"{path} was not written by keras-resnet export, or has been cut short")
    members = {
        key.removeprefix(BINARY): base64.b64decode(text) if key.startswith(BINARY) else text.encode()
        for key, text in metadata.items()
    }
    if content.endswith(stored := members[checksums.MEMBER]):  # unless another tool has written it anew
        checksums.check(path, stored)
    description = read_description(path, session.get_outputs()[0].shape[-1], members)
    assert description

    def run(images: np.ndarray) -> Answers:
        found = session.run(None, {"images": np.ascontiguousarray(images)})
        return Answers(*found) if shows_features else without_features(*found)

    return run, description
