"""Median milliseconds of two files in ONNX Runtime and OpenVINO: onnx_runtimes.py OURS.onnx TIMM.onnx.

timm's is handed pixels that are normalised already, and ours does that itself. Run it without a network.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import openvino


def in_onnx_runtime(path: str) -> Callable[[np.ndarray], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda pixels: session.run(None, {session.get_inputs()[0].name: pixels})


def in_openvino(precision: str, path: str) -> Callable[[np.ndarray], object]:
    return openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": precision})


runtimes = {"ONNX Runtime": in_onnx_runtime} | {f"OpenVINO {p}": partial(in_openvino, p) for p in ("f32", "bf16")}
results = {}
for runtime, opened in runtimes.items():
    models = dict(zip(("ours", "timm"), map(opened, sys.argv[1:]), strict=True))
    for batch, rounds in ((1, 41), (16, 6)):
        pixels = np.random.default_rng(0).integers(0, 256, (batch, 224, 224, 3), np.uint8)
        inputs = {"ours": pixels, "timm": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 64 - 2}
        times: dict[str, list[float]] = {name: [] for name in models}
        for name in list(models) * rounds:
            start = time.perf_counter()
            models[name](inputs[name])
            times[name].append(1000 * (time.perf_counter() - start))
        results[f"{runtime}, batch {batch}"] = {name: statistics.median(found[1:]) for name, found in times.items()}
print(json.dumps(results))
