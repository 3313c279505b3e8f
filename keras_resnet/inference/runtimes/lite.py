"""Runs a TFLite file in LiteRT, without TensorFlow."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.images.crop import Crop, as_size
from keras_resnet.inference.answers import Answers, Scorer
from keras_resnet.inference.description import Description, damaged, read_description, read_member
from keras_resnet.inference.runtimes import checksums
from keras_resnet.support.errors import UserError, first_line
from keras_resnet.support.parallel import cores
from keras_resnet.tasks import SINGLE_LABEL

LABELS = "labels.txt"
_METADATA = b"TFLITE_METADATA"
_OUTPUTS_SLOT = 8  # where a subgraph's vtable has its outputs


def open_tflite(path: Path, features: bool = False) -> tuple[Scorer, Description]:
    """Opens one of our files, or any other that takes one RGB image in 0-255 and puts out class scores."""
    interpreter = _interpreter(path)
    (given, *more), (taken, *others) = interpreter.get_input_details(), interpreter.get_output_details()
    shape, classes = given["shape"].tolist(), int(taken["shape"][-1])
    if more or others or shape[:1] + shape[3:] != [1, 3] or min(shape[1:3]) < 2 or taken["shape"].prod() != classes:
        raise UserError(f"{path} is not a classifier of one RGB image; it takes {shape}")
    ours = read_description(path, classes)
    checksums.check(path, read_member(path, checksums.MEMBER))
    description = ours or _of_another_maker(path, classes, Crop.default(as_size(shape[1:3])))
    if features or description.familiarity:
        interpreter = _interpreter(path, _showing_features(path))
    interpreter.allocate_tensors()

    def run(image: np.ndarray) -> list[np.ndarray]:
        if given["dtype"] == np.int8:
            scale, zero = given["quantization"]
            image = (image / scale + zero).round().clip(-128, 127)
        interpreter.set_tensor(given["index"], image[None].astype(given["dtype"]))
        interpreter.invoke()
        scores, *found = (_read(interpreter, details) for details in outputs)
        if not ours and (scores.min() < 0 or scores.sum() > 1.1):  # logits
            scores = SINGLE_LABEL.probabilities(scores)
        return [scores, found[0] if found else scores[:0]]

    outputs = interpreter.get_output_details()
    return lambda images: Answers(*map(np.stack, zip(*map(run, images), strict=True))), description


def _interpreter(path: Path, content: bytes | None = None) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    model = {"model_content": content} if content else {"model_path": str(path)}
    try:
        return Interpreter(**model, num_threads=min(cores(), 8))
    except (ValueError, RuntimeError) as error:
        raise UserError(f"LiteRT cannot open {path}: {first_line(error)}") from None


def _read(interpreter: Any, details: dict[str, Any]) -> np.ndarray:
    scale, zero = details["quantization"]
    return np.asarray((interpreter.get_tensor(details["index"]).astype(np.float32).ravel() - zero) * (scale or 1))


def _of_another_maker(path: Path, classes: int, crop: Crop) -> Description:
    """The labels end the file, so one that was cut short may still run, and have lost them."""
    labels = read_member(path, LABELS)
    if labels is None and _METADATA in (content := path.read_bytes()) and LABELS.encode() in content:
        raise damaged(path)
    names = (labels or b"").decode(errors="replace").splitlines()
    return Description(classes, tuple(names) if len(set(names)) == len(names) == classes else None, crop)


def _showing_features(path: Path) -> bytes | None:
    """The file with what its last dense layer reads as a second output, which phones' task libraries would refuse.

    A flatbuffer points forwards to its lists, so a longer list of outputs can be put at its end.
    """
    from ai_edge_litert import schema_py_generated as schema

    content = bytearray(path.read_bytes())
    model = schema.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    operators = [graph.Operators(i) for i in range(graph.OperatorsLength())]
    codes = [model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode() for operator in operators]
    dense = [op for op, code in zip(operators, codes, strict=True) if code == schema.BuiltinOperator.FULLY_CONNECTED]
    wide = [op.Inputs(0) for op in dense if graph.Tensors(op.Inputs(0)).ShapeAsNumpy()[-1] > 1]
    if not wide:
        return None
    pointer, end = graph._tab.Pos + graph._tab.Offset(_OUTPUTS_SLOT), len(content) + -len(content) % 4
    outputs = struct.pack("<3i", 2, graph.Outputs(0), wide[-1])
    struct.pack_into("<I", content, pointer, end - pointer)
    return b"".join([content, bytes(end - len(content)), outputs])
