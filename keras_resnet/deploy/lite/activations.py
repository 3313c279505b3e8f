"""Measures the activations of a float TFLite model on calibration images."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_resnet.deploy.lite.graph import LiteGraph
from keras_resnet.support.parallel import cores

_POSITIONS = 128  # of each image, for the covariance
_PENDING_IMAGES = 16


class Statistics:
    """Of one activation `[1, height, width, channels]`, for each channel."""

    def __init__(self, channels: int, with_covariance: bool) -> None:
        self.low, self.high = np.zeros((2, channels), np.float32)
        self._sum, self._count = np.zeros(channels), 0
        self._products = np.zeros((channels, channels), np.float32) if with_covariance else None
        self._pending: list[np.ndarray] = []
        self._squared_steps = self._variance = 0.0

    def add(self, value: np.ndarray, random: np.random.Generator) -> None:
        rows = value.reshape(-1, value.shape[-1])
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
        if self._products is not None:
            chosen = random.permutation(len(rows))[:_POSITIONS]
            sample = rows[chosen]
            self._sum += sample.sum(0)
            self._count += len(sample)
            self._squared_steps += float(np.square(sample - rows[chosen - 1]).mean(0).sum())
            self._variance += float(sample.var(0).sum())
            self._pending.append(sample)
            if len(self._pending) == _PENDING_IMAGES:
                self._multiplied()

    def _multiplied(self) -> np.ndarray:
        assert self._products is not None
        if self._pending:
            rows, self._pending = np.concatenate(self._pending), []
            self._products += rows.T @ rows
        return self._products

    @property
    def mean(self) -> np.ndarray:
        return self._sum / self._count

    @property
    def covariance(self) -> np.ndarray:
        return self._multiplied() / self._count - np.outer(self.mean, self.mean)

    @property
    def neighbour_correlation(self) -> float:
        return float(np.clip(1 - self._squared_steps / (2 * self._variance + 1e-30), 0, 0.98))


def measure(
    graph: LiteGraph, tensors: Sequence[int], convolved: Collection[int], images: np.ndarray
) -> dict[int, Statistics]:
    """The range of each of `tensors`, and the moments of those that are `convolved`."""
    random = np.random.default_rng(0)
    statistics = {tensor: Statistics(graph.tensors[tensor].shape[-1], tensor in convolved) for tensor in tensors}
    for values in _activations(graph, tensors, images) if tensors else ():
        for found, value in zip(statistics.values(), values, strict=True):
            found.add(value, random)
    return statistics


def _activations(graph: LiteGraph, tensors: Sequence[int], images: np.ndarray) -> Iterator[Iterator[np.ndarray]]:
    outputs, graph.main.outputs = graph.main.outputs, list(tensors)
    content, graph.main.outputs = graph.to_bytes(), outputs
    interpreter = Interpreter(model_content=content, num_threads=cores())
    interpreter.allocate_tensors()
    given = interpreter.get_input_details()[0]["index"]
    taken = [details["index"] for details in interpreter.get_output_details()]
    for image in images:
        interpreter.set_tensor(given, image[None].astype(np.float32))
        interpreter.invoke()
        yield map(interpreter.get_tensor, taken)
