"""Converts a classifier to TFLite once. The smaller files are made from that float32 one."""

import re

import numpy as np
import tensorflow as tf

from keras_resnet.deploy.lite.graph import LiteGraph, Op
from keras_resnet.inference.folded import Folded
from keras_resnet.inference.network import Network
from keras_resnet.support.errors import Unsupported, UserError

WEIGHTED = (Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED)


def convert(classifier: Network) -> bytes:
    """A float32 model of built-in operations, from `[1, height, width, 3]` in 0-255 to probabilities."""
    try:
        from tensorflow.lite.python.convert_phase import ConverterError

        from_functions = tf.lite.TFLiteConverter.from_concrete_functions
    except (ImportError, AttributeError):
        raise Unsupported(f"TensorFlow {tf.__version__} has no TFLite converter") from None
    folded = Folded(classifier.model, for_lite=True)
    signature = [tf.TensorSpec((1, *classifier.crop.shape, 3), tf.float32, "image")]
    function = tf.function(lambda image: folded(image), signature, autograph=False)
    converter = from_functions([function.get_concrete_function()])
    try:
        content: bytes = converter.convert()
    except ConverterError as error:
        missing = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error))))
        raise UserError(
            f"TFLite has no built-in operation for {', '.join(missing) or 'a layer of this model'}"
        ) from None
    graph = LiteGraph(content)
    if len(graph.model.subgraphs) > 1:
        raise UserError("the model branches or loops at inference, which phones' accelerators do not")
    graph.tensors[graph.main.outputs[0]].name = "probabilities"
    return graph.to_bytes()


def to_float16(content: bytes) -> LiteGraph:
    """Stores the kernels in half precision. They are widened once, when the model is loaded."""
    graph = LiteGraph(content)
    widening = []
    for operator in graph.operators:
        kernel = graph.constant(operator.inputs[1]) if graph.kind(operator) in WEIGHTED else None
        if kernel is not None and np.abs(kernel).max() < np.finfo(np.float16).max:
            half, wide = (
                graph.new_tensor(operator.inputs[1], np.float16, kernel),
                graph.new_tensor(operator.inputs[1], np.float32),
            )
            widening.append(graph.new_operator(Op.DEQUANTIZE, 3, half, wide))
            operator.inputs[1] = wide
    graph.operators[:0] = widening
    return graph
