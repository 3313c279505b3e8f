"""Turns a float32 TFLite model into an int8 one that loses less than the converter's own.

The converter's error has three sources. Rounded weights shift each filter's response: here they are rounded
together (`rounding`), and the bias takes back the rest. A few large channels set an activation's range: here
the channels are levelled first, by factors that are folded into the kernels on both sides. And logits get
256 values: here the head stays in float, as do gates and whatever XNNPACK has no int8 kernel for.
"""

from collections import Counter
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_resnet.deploy.lite.activations import Statistics, measure
from keras_resnet.deploy.lite.graph import LiteGraph, Op
from keras_resnet.deploy.lite.rounding import round_kernel

Operator: TypeAlias = schema.OperatorT
# How far the channels' peaks are levelled (an exponent), and the headroom above them. A small map shows few
# values in each image, so new images often pass its measured peaks, and clipping costs more than a coarse step.
_LARGE_MAP, _SMALL_MAP = (1.0, 1.0), (0.4, 1.25)
_FLOOR = 0.05  # the least peak that a channel is taken to have, as a share of the highest
_VERSIONS = {Op.CONV_2D: 3, Op.DEPTHWISE_CONV_2D: 3, Op.ADD: 2, Op.PAD: 2, Op.MAX_POOL_2D: 2}
_LARGE_DENSE = 100_000  # weights, from which a head is worth storing in int8
_CONVOLUTIONS = (Op.CONV_2D, Op.DEPTHWISE_CONV_2D)
_SCALE_FREE = (schema.ActivationFunctionType.NONE, schema.ActivationFunctionType.RELU)


@dataclass(frozen=True)
class _Grid:
    """An activation's value is `(integer - zero) * step * channels`."""

    channels: np.ndarray
    step: float
    zero: int


def quantize(content: bytes, images: np.ndarray) -> LiteGraph:
    """`images` are uint8 crops to calibrate on."""
    graph = LiteGraph(content)
    chosen = _integer_operators(graph)
    tensors = sorted({t for operator in chosen for t in _activations(graph, operator)})
    statistics = measure(graph, tensors, {op.inputs[0] for op in chosen if graph.kind(op) in _CONVOLUTIONS}, images)
    _Rewriter(graph, chosen, _grids(graph, chosen, statistics), statistics).run()
    return graph


def _activations(graph: LiteGraph, operator: Operator) -> list[int]:
    return [*operator.inputs[: 2 if graph.kind(operator) == Op.ADD else 1], *operator.outputs]


def _integer_operators(graph: LiteGraph) -> list[Operator]:
    chosen = []
    integer: set[int] = set()
    for operator in graph.operators:
        kind, shapes = graph.kind(operator), [tuple(graph.tensors[t].shape) for t in _activations(graph, operator)]
        if kind not in _VERSIONS or any(graph.constant(t) is not None for t in _activations(graph, operator)):
            continue
        if getattr(operator.builtinOptions, "fusedActivationFunction", 0) not in _SCALE_FREE:
            continue
        if kind in _CONVOLUTIONS:  # one on a single position is a gate or a head: cheap, and sensitive
            suits = all(graph.constant(t) is not None for t in operator.inputs[1:]) and shapes[0][1:3] != (1, 1)
        else:
            suits = integer.issuperset(_activations(graph, operator)[:-1]) and (kind != Op.ADD or len(set(shapes)) == 1)
        if suits:
            chosen.append(operator)
            integer.update(_activations(graph, operator))
    return chosen


def _tied(tensors: list[int], ties: list[list[int]]) -> list[list[int]]:
    """`tensors` in groups, such that those of each tie are in one."""
    groups = {tensor: {tensor} for tensor in tensors}
    for tie in ties:
        merged = set().union(*(groups[tensor] for tensor in tie))
        groups |= dict.fromkeys(merged, merged)
    return [sorted(group) for tensor, group in groups.items() if tensor == min(group)]


def _grids(graph: LiteGraph, chosen: list[Operator], statistics: dict[int, Statistics]) -> dict[int, _Grid]:
    ties = {kind: [_activations(graph, op) for op in chosen if graph.kind(op) == kind] for kind in _VERSIONS}
    copies = ties[Op.PAD] + ties[Op.MAX_POOL_2D]
    lows, highs = ({tensor: getattr(found, end) for tensor, found in statistics.items()} for end in ("low", "high"))
    readers = Counter(tensor for operator in graph.operators for tensor in operator.inputs)
    for operator in chosen:  # what is too negative to survive the sum and its ReLU needs no range
        if graph.kind(operator) == Op.ADD and operator.builtinOptions.fusedActivationFunction:
            for term, other in (operator.inputs, operator.inputs[::-1]):
                if readers[term] == 1:
                    lows[term] = np.maximum(lows[term], -highs[other])

    def trust(tensor: int) -> tuple[float, float]:
        return _LARGE_MAP if np.prod(graph.tensors[tensor].shape[1:3]) >= 28 * 28 else _SMALL_MAP

    channels: dict[int, np.ndarray] = {}
    for group in _tied(list(statistics), copies + ties[Op.ADD]):  # only a convolution can change a channel's scale
        peaks = [np.maximum(highs[tensor], -lows[tensor]) for tensor in group]
        if len(set(map(len, peaks))) > 1:  # shortcut A has added channels
            channels |= {tensor: np.ones_like(highs[tensor]) for tensor in group}
        else:
            shared = np.max([peak / (peak.max() or 1) for peak in peaks], 0)
            channels |= dict.fromkeys(group, np.maximum(shared, _FLOOR) ** trust(group[-1])[0])
    grids: dict[int, _Grid] = {}
    for group in _tied(list(statistics), copies):
        low, high = (
            min((lows[t] / channels[t]).min() for t in group),
            max((highs[t] / channels[t]).max() for t in group),
        )
        step, zero = max(float(high - low), 1e-6) / 255, round(-128 - 255 * low / max(high - low, 1e-6))
        grids |= {tensor: _Grid(channels[tensor], step * trust(group[-1])[1], zero) for tensor in group}
    return grids


def _scaled(kernel: np.ndarray, least: np.ndarray | float = 1e-12) -> tuple[np.ndarray, np.ndarray]:
    """The kernel in units of each filter's scale, and those scales; the first axis is the filters."""
    scales = np.maximum(np.abs(kernel).reshape(len(kernel), -1).max(1) / 127, least)
    scaled = kernel / scales.reshape(-1, *[1] * (kernel.ndim - 1))
    return scaled, scales


def _scales_for_pairs(kernel: np.ndarray) -> np.ndarray:
    """The least scale of each filter at which two neighbouring weights add up to 128 at most.

    On x86 CPUs without VNNI, ONNX Runtime and OpenVINO add two such weights, times bytes, in 16 bits, and cut off what
    does not fit. With an odd number of channels, as in the stem, any two weights may meet.
    """
    pairs = 2 * kernel if kernel.shape[3] % 2 else kernel[..., ::2] + kernel[..., 1::2]
    return np.asarray(np.abs(pairs).max((1, 2, 3)) / 128)


class _Rewriter:
    """Gives each tensor an integer twin, and converts between the two where an operator needs the other."""

    def __init__(
        self, graph: LiteGraph, chosen: list[Operator], grids: dict[int, _Grid], statistics: dict[int, Statistics]
    ) -> None:
        self.graph, self.chosen, self.grids, self.statistics = graph, set(map(id, chosen)), grids, statistics
        self.twins: dict[int, int] = {}
        self.integer_only: set[int] = set()
        self.operators: list[Operator] = []

    def run(self) -> None:
        graph = self.graph
        for operator in graph.operators:
            kind = graph.kind(operator)
            if id(operator) in self.chosen:
                *sources, result = _activations(graph, operator)
                if kind in _CONVOLUTIONS:
                    self._convolution(operator, sources[0], result)
                operator.inputs[: len(sources)] = map(self._as_integer, sources)
                operator.outputs = [self._twin(result)]
                self.integer_only.add(result)
                graph.set_kind(
                    operator, kind, max(_VERSIONS[kind], graph.model.operatorCodes[operator.opcodeIndex].version)
                )
            else:
                for tensor in operator.inputs:
                    self._as_float(tensor)
                if kind == Op.FULLY_CONNECTED:
                    self._dense(operator)
                    continue
            self.operators.append(operator)
        self._as_float(graph.main.outputs[0])
        graph.operators[:] = self.operators

    def _twin(self, tensor: int) -> int:
        grid = self.grids[tensor]
        self.twins[tensor] = self.graph.new_tensor(tensor, np.int8, scale=[grid.step], zero=grid.zero)
        return self.twins[tensor]

    def _multiply(self, source: int, factors: np.ndarray, result: int) -> None:
        operator = self.graph.new_operator(Op.MUL, 1, source, result)
        operator.inputs.append(self.graph.new_tensor(source, np.float32, factors))
        operator.builtinOptionsType, operator.builtinOptions = schema.BuiltinOptions.MulOptions, schema.MulOptionsT()
        self.operators.append(operator)

    def _as_integer(self, tensor: int) -> int:
        if tensor not in self.twins:
            scaled = self.graph.new_tensor(tensor, np.float32)
            self._multiply(tensor, 1 / self.grids[tensor].channels, scaled)
            self.operators.append(self.graph.new_operator(Op.QUANTIZE, 1, scaled, self._twin(tensor)))
        return self.twins[tensor]

    def _as_float(self, tensor: int) -> None:
        if tensor in self.integer_only:
            self.integer_only.remove(tensor)
            scaled = self.graph.new_tensor(tensor, np.float32)
            self.operators.append(self.graph.new_operator(Op.DEQUANTIZE, 2, self.twins[tensor], scaled))
            self._multiply(scaled, self.grids[tensor].channels, tensor)

    def _convolution(self, operator: Operator, source: int, result: int) -> None:
        graph, given, taken = self.graph, self.grids[source], self.grids[result]
        kernel, bias = (np.asarray(graph.constant(tensor)) for tensor in operator.inputs[1:3])
        axis = 3 if graph.kind(operator) == Op.DEPTHWISE_CONV_2D else 0
        kernel = kernel.swapaxes(0, axis)  # [filters, height, width, the inputs of one group]

        def seen_by_filters(values: np.ndarray) -> np.ndarray:
            groups = values.reshape(-1, kernel.shape[3])
            return np.repeat(groups, len(kernel) // len(groups), 0)[:, None, None]

        kernel = kernel * seen_by_filters(given.channels) / taken.channels[:, None, None, None]
        bias = bias / taken.channels
        least = np.abs(bias) / given.step / 2**30 + 1e-12  # the bias must fit in 32 bits
        scaled, scales = _scaled(kernel, least if axis else np.maximum(least, _scales_for_pairs(kernel)))
        found = self.statistics[source]
        if kernel.shape[3] == len(given.channels):
            covariance = found.covariance / np.outer(given.channels, given.channels)
            integers = round_kernel(scaled, covariance, found.neighbour_correlation)
        else:  # in groups
            integers = scaled.round()
        # Rounding shifts each filter's mean response, which the bias takes back.
        error = integers * scales[:, None, None, None] - kernel
        bias = bias - (error * seen_by_filters(found.mean / given.channels)).sum((1, 2, 3))
        operator.inputs[1:3] = [
            graph.new_tensor(operator.inputs[1], np.int8, integers.swapaxes(0, axis), scales, axis=axis),
            graph.new_tensor(operator.inputs[2], np.int32, (bias / (scales * given.step)).round(), scales * given.step),
        ]

    def _dense(self, operator: Operator) -> None:
        """Only the weights are int8, so the logits keep their full resolution.

        Phones' GPU and NNAPI delegates take DEQUANTIZE with one scale for a whole tensor, and not with one for each
        class. So the classes' own scales and the bias are applied to the logits.
        """
        graph, kernel = self.graph, self.graph.constant(operator.inputs[1])
        if kernel is None or kernel.size < _LARGE_DENSE or operator.builtinOptions.fusedActivationFunction:
            self.operators.append(operator)
            return
        scaled, scales = _scaled(kernel)
        small = graph.new_tensor(operator.inputs[1], np.int8, scaled.round(), [1.0])
        (result,), unscaled = operator.outputs, graph.new_tensor(operator.outputs[0], np.float32)
        bias = graph.constant(operator.inputs[2]) if len(operator.inputs) > 2 else None
        offsets = graph.new_tensor(result, np.float32, (0 if bias is None else bias) / scales)
        operator.inputs[1:], operator.outputs = [graph.new_tensor(small, np.float32), offsets], [unscaled]
        self.operators += [graph.new_operator(Op.DEQUANTIZE, 2, small, operator.inputs[1]), operator]
        self._multiply(unscaled, scales, result)
