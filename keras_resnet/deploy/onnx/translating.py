"""Translates a TFLite graph for one image into an ONNX graph for any number.

Feature maps become channels first, as ONNX has them. Each integer operator becomes its float one between
DequantizeLinear and QuantizeLinear, which runtimes fuse into integer kernels again.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx import GraphProto, TensorProto, helper, numpy_helper

from keras_resnet.deploy.lite.graph import LiteGraph, Op
from keras_resnet.inference.runtimes.onnx import FEATURES
from keras_resnet.support.errors import Unsupported

Operator = Any  # `schema.OperatorT`
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_Fused = schema.ActivationFunctionType
_ELEMENTWISE = {
    Op.ADD: "Add", Op.SUB: "Sub", Op.MUL: "Mul", Op.DIV: "Div", Op.MAXIMUM: "Max", Op.MINIMUM: "Min",
    Op.PRELU: "PRelu", Op.RELU: "Relu", Op.LOGISTIC: "Sigmoid", Op.TANH: "Tanh", Op.HARD_SWISH: "HardSwish",
    Op.ELU: "Elu", Op.EXP: "Exp", Op.LOG: "Log", Op.NEG: "Neg", Op.ABS: "Abs", Op.SQRT: "Sqrt",
    Op.QUANTIZE: "Identity", Op.DEQUANTIZE: "Identity",
}  # fmt: skip
_REDUCTIONS = {Op.MEAN: "ReduceMean", Op.REDUCE_MAX: "ReduceMax", Op.SUM: "ReduceSum"}


class _Translator:
    def __init__(self, graph: LiteGraph) -> None:
        self.graph = graph
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.names: dict[int, str] = {}  # of each tensor that has been computed
        self.makers = {tensor: operator for operator in graph.operators for tensor in operator.outputs}
        self.handlers: dict[int, Callable[[Operator], str]] = {
            **dict.fromkeys(_ELEMENTWISE, self._elementwise),
            **dict.fromkeys(_REDUCTIONS, self._reduction),
            **dict.fromkeys((Op.CONV_2D, Op.DEPTHWISE_CONV_2D), self._convolution),
            **dict.fromkeys((Op.MAX_POOL_2D, Op.AVERAGE_POOL_2D), self._pooling),
            Op.PAD: self._padding,
            Op.FULLY_CONNECTED: self._dense,
            Op.RESHAPE: self._reshaping,
            Op.CONCATENATION: self._concatenation,
            Op.SOFTMAX: lambda op: self.node("Softmax", self.read(op.inputs[0]), axis=self._axis(op.inputs[0], -1)),
            Op.RELU6: lambda op: self._activated(self.read(op.inputs[0]), _Fused.RELU6),
            Op.LEAKY_RELU: lambda op: self.node("LeakyRelu", self.read(op.inputs[0]), alpha=op.builtinOptions.alpha),
        }

    def shape(self, tensor: int) -> list[int]:
        return [int(length) for length in self.graph.tensors[tensor].shape]

    def _axis(self, tensor: int, axis: int) -> int:
        rank = len(self.shape(tensor))
        return _CHANNELS_FIRST.index(axis % 4) if rank == 4 else axis % rank

    def constant(self, value: Any, dtype: Any = None) -> str:
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def node(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output or name], name, **attributes))
        return output or name

    def _grid(self, tensor: int) -> list[str]:
        """The scale and zero of a quantised activation, if it is one. Unsigned, which x86 multiplies fastest."""
        if self.graph.is_float(tensor):
            return []
        found = self.graph.tensors[tensor].quantization
        return [self.constant(found.scale[0], np.float32), self.constant(found.zeroPoint[0] + 128, np.uint8)]

    def weights(self, tensor: int, arranged: Callable[[np.ndarray], np.ndarray] = np.asarray) -> str:
        """As floats. Once `arranged`, their first axis must be the one that has a scale for each entry."""
        value = self.graph.constant(tensor)
        if value is None:
            maker = self.makers.get(tensor)
            if maker is None or self.graph.kind(maker) != Op.DEQUANTIZE:
                raise Unsupported("our ONNX writer takes no weights that are computed")
            return self.weights(maker.inputs[0], arranged)
        name = self.constant(arranged(value))
        if self.graph.is_float(tensor):
            return name
        scales = np.squeeze(self.graph.tensors[tensor].quantization.scale)
        if not scales.ndim and scales == 1:  # ONNX Runtime casts a constant once, and dequantises it in every run
            return self.node("Cast", name, to=TensorProto.FLOAT)
        grid = self.constant(scales, np.float32), self.constant(np.zeros_like(scales), value.dtype)
        return self.node("DequantizeLinear", name, *grid, axis=0 if scales.ndim else None)

    def read(self, tensor: int, like: Sequence[int] = ()) -> str:
        """As floats. A constant is shaped to be combined with a tensor of the shape `like`."""
        rank = len(like)

        def spread(value: np.ndarray) -> np.ndarray:
            value = value.reshape((1,) * (4 - value.ndim) + value.shape)
            if value.shape == (1, 1, 1, 3):  # ONNX Runtime would take the colours three numbers at a time
                value = value.repeat(like[2], 2)
            return value.transpose(_CHANNELS_FIRST)

        if self.graph.constant(tensor) is not None:
            return self.weights(tensor, spread if rank == 4 else np.asarray)
        if rank == 4 != len(self.shape(tensor)):
            raise Unsupported("our ONNX writer does not combine a feature map with a vector")
        if tensor not in self.names:
            self._compute(self.makers[tensor])
        grid = self._grid(tensor)
        return self.node("DequantizeLinear", self.names[tensor], *grid) if grid else self.names[tensor]

    def _compute(self, operator: Operator) -> None:
        (result,), kind = operator.outputs[:1], self.graph.kind(operator)
        if kind not in self.handlers:
            name = next(name for name, code in vars(Op).items() if code == kind)
            raise Unsupported(f"our ONNX writer has no operation for {name}")
        name, grid = self.handlers[kind](operator), self._grid(result)
        if not grid:  # otherwise the grid starts at zero, and so is the ReLU
            name = self._activated(name, getattr(operator.builtinOptions, "fusedActivationFunction", _Fused.NONE))
        self.names[result] = self.node("QuantizeLinear", name, *grid) if grid else name

    def run(self) -> None:
        """Paddings and weights are left to those that read them, which may take them in."""
        for operator in self.graph.operators:
            is_weight = (
                self.graph.kind(operator) == Op.DEQUANTIZE and self.graph.constant(operator.inputs[0]) is not None
            )
            if self.graph.kind(operator) != Op.PAD and not is_weight:
                self._compute(operator)

    def _activated(self, name: str, activation: int) -> str:
        if activation in (_Fused.RELU6, _Fused.RELU_N1_TO_1):
            low, high = (0, 6) if activation == _Fused.RELU6 else (-1, 1)
            return self.node("Clip", name, self.constant(low, np.float32), self.constant(high, np.float32))
        return name if activation == _Fused.NONE else self.node("Relu" if activation == _Fused.RELU else "Tanh", name)

    def _elementwise(self, operator: Operator) -> str:
        shape, kind = self.shape(operator.outputs[0]), _ELEMENTWISE[self.graph.kind(operator)]
        inputs = [self.read(tensor, shape) for tensor in operator.inputs]
        return inputs[0] if kind == "Identity" else self.node(kind, *inputs)

    def _reduction(self, operator: Operator) -> str:
        source, kind = operator.inputs[0], _REDUCTIONS[self.graph.kind(operator)]
        axes = sorted(
            self._axis(source, int(axis)) for axis in np.asarray(self.graph.constant(operator.inputs[1])).flat
        )
        keeps = bool(operator.builtinOptions.keepDims)
        if 0 in axes or (len(self.shape(source)) == 4 and not keeps and axes != [2, 3]):
            raise Unsupported("our ONNX writer reduces feature maps only over both of their sides")
        if kind == "ReduceMean" and axes == [2, 3]:
            pooled = self.node("GlobalAveragePool", self.read(source))
            return pooled if keeps else self.node("Flatten", pooled)
        return self.node(kind, self.read(source), self.constant(axes, np.int64), keepdims=keeps)

    def _window(self, operator: Operator, size: Sequence[int], takes_zeros: bool) -> tuple[str, dict[str, Any]]:
        """A sliding window's input and attributes. If it `takes_zeros`, a padding before it becomes its own."""
        source, options = operator.inputs[0], operator.builtinOptions
        strides, pads = [options.strideH, options.strideW], np.zeros((2, 2), int)
        if options.padding == schema.Padding.SAME:
            for axis, (length, stride, reach) in enumerate(zip(self.shape(source)[1:3], strides, size, strict=True)):
                missing = max((math.ceil(length / stride) - 1) * stride + reach - length, 0)
                pads[axis] = missing // 2, missing - missing // 2
        if takes_zeros and (maker := self.makers.get(source)) and self.graph.kind(maker) == Op.PAD:
            widths = np.asarray(self.graph.constant(maker.inputs[1]))
            if not widths[[0, 3]].any() and (pads + widths[1:3]).max() < min(size):
                source, pads = maker.inputs[0], pads + widths[1:3]
        return self.read(source), {"strides": strides, "pads": pads.T.ravel().tolist()}

    def _convolution(self, operator: Operator) -> str:
        options, depthwise = operator.builtinOptions, self.graph.kind(operator) == Op.DEPTHWISE_CONV_2D
        _, *size, inputs = self.shape(operator.inputs[1])
        dilations = [options.dilationHFactor, options.dilationWFactor]
        source, window = self._window(operator, [(n - 1) * d + 1 for n, d in zip(size, dilations, strict=True)], True)
        kernel = self.weights(operator.inputs[1], lambda k: k.transpose((3, 0, 1, 2) if depthwise else _CHANNELS_FIRST))
        groups = self.shape(operator.inputs[0])[3] // (1 if depthwise else inputs)
        bias = self.weights(operator.inputs[2])
        return self.node("Conv", source, kernel, bias, group=groups, dilations=dilations, kernel_shape=size, **window)

    def _never_negative(self, tensor: int) -> bool:
        maker = self.makers.get(tensor)
        if maker and self.graph.kind(maker) == Op.PAD:
            return self._never_negative(maker.inputs[0])
        return getattr(maker and maker.builtinOptions, "fusedActivationFunction", None) in (_Fused.RELU, _Fused.RELU6)

    def _pooling(self, operator: Operator) -> str:
        size, maximum = (
            [operator.builtinOptions.filterHeight, operator.builtinOptions.filterWidth],
            self.graph.kind(operator) == Op.MAX_POOL_2D,
        )
        source, window = self._window(operator, size, maximum and self._never_negative(operator.inputs[0]))
        return self.node("MaxPool" if maximum else "AveragePool", source, kernel_shape=size, **window)

    def _padding(self, operator: Operator) -> str:
        widths = np.asarray(self.graph.constant(operator.inputs[1]))
        widths = widths[list(_CHANNELS_FIRST)] if len(widths) == 4 else widths
        return self.node("Pad", self.read(operator.inputs[0]), self.constant(widths.T.ravel(), np.int64))

    def _channels_last(self, tensor: int) -> str:
        name, shape = self.read(tensor), self.shape(tensor)
        return self.node("Transpose", name, perm=_CHANNELS_LAST) if len(shape) == 4 and shape[1:3] != [1, 1] else name

    def _reshaping(self, operator: Operator) -> str:
        count, *shape = self.shape(operator.outputs[0])
        if count != 1:
            raise Unsupported("our ONNX writer does not reshape across the images of a batch")
        name = self.node("Reshape", self._channels_last(operator.inputs[0]), self.constant([-1, *shape], np.int64))
        return self.node("Transpose", name, perm=_CHANNELS_FIRST) if len(shape) == 3 else name

    def _dense(self, operator: Operator) -> str:
        source, kernel, *bias = (tensor for tensor in operator.inputs if tensor >= 0)
        if self.shape(operator.outputs[0])[:-1] != [1]:
            raise Unsupported("our ONNX writer takes dense layers on vectors only")
        vectors = self.node(
            "Flatten", self._channels_last(source), output=FEATURES if operator is self.graph.head() else ""
        )
        return self.node("Gemm", vectors, self.weights(kernel), *map(self.weights, bias), transB=1)

    def _concatenation(self, operator: Operator) -> str:
        axis = self._axis(operator.outputs[0], operator.builtinOptions.axis)
        return self.node("Concat", *map(self.read, operator.inputs), axis=axis)


def translate(graph: LiteGraph, name: str) -> GraphProto:
    """From uint8 `images` `[batch, height, width, 3]` to `probabilities`."""
    translator, (given,), (taken,) = _Translator(graph), graph.main.inputs, graph.main.outputs
    turned = translator.node("Transpose", "images", perm=_CHANNELS_FIRST)
    translator.names[given] = translator.node("Cast", turned, to=TensorProto.FLOAT)
    translator.run()
    translator.node("Identity", translator.read(taken), output="probabilities")
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", *translator.shape(given)[1:]])
    probabilities = helper.make_tensor_value_info(
        "probabilities", TensorProto.FLOAT, ["batch", translator.shape(taken)[-1]]
    )
    return helper.make_graph(translator.nodes, name, [images], [probabilities], translator.constants)
