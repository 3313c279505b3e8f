"""Runs one of our ONNX files in ONNX Runtime, without TensorFlow."""

import base64
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.inference.answers import Answers, Scorer, without_features
from keras_resnet.inference.description import DESCRIPTION, Description, read_description
from keras_resnet.inference.runtimes import checksums
from keras_resnet.support import protobuf
from keras_resnet.support.errors import UserError, first_line
from keras_resnet.support.parallel import cores

FEATURES = "features"  # the name of a tensor that the graph does not put out
BINARY = "base64:"  # before the key of each member in the metadata that is no text
_PIXELS, _MANY_PARTS = 224**2, 8  # in a part of a batch, and the parts from which each gets a core of its own
_VERSION, _GRAPH, _OUTPUT, _NAME = 3, 7, 12, 1  # numbers of ONNX's fields


def open_onnx(path: Path, features: bool = False) -> tuple[Scorer, Description]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    content = path.read_bytes()
    # Protocol buffers that follow each other are merged, so this adds an output to the graph.
    shows_features = protobuf.field(_NAME + 1, FEATURES.encode()) in content  # some node has that output
    more = protobuf.field(_GRAPH, protobuf.field(_OUTPUT, protobuf.field(_NAME, FEATURES.encode())))

    @cache
    def session_of(threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, decoding needs the cores
        if protobuf.field(_VERSION, b"1.1.0") in content[:64]:  # its int8 weights overflow on CPUs without VNNI
            options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            return onnxruntime.InferenceSession(content + more * shows_features, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no base class of their own
            raise UserError(f"ONNX Runtime cannot open {path}: {first_line(error)}") from None

    session = session_of(cores())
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

    pool, together = ThreadPoolExecutor(cores()), max(_PIXELS // description.crop.area, 1)

    def run(images: np.ndarray) -> Answers:
        parts = [{"images": np.ascontiguousarray(images[i : i + together])} for i in range(0, len(images), together)]
        if len(parts) < max(_MANY_PARTS, cores() // 4):
            found = session.run(None, {"images": np.ascontiguousarray(images)})
        else:  # an image on each core stays in that core's cache, and no core waits for another
            found = list(map(np.concatenate, zip(*pool.map(partial(session_of(1).run, None), parts), strict=True)))
        return Answers(*found) if shows_features else without_features(*found)

    return run, description
