"""ONNX Runtime's static quantiser, for each channel and with the head in float: FLOAT.onnx PIXELS.npy FOLDER."""

import json
import sys
from pathlib import Path

import numpy as np
from onnxruntime import quantization


class Reader(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self.batches = ({"images": image[None]} for image in np.load(sys.argv[2]))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


# Its manual asks for weights of 7 bits on CPUs without VNNI.
reduced = "vnni" not in Path("/proc/cpuinfo").read_text()
source, files = f"{sys.argv[3]}/prepared.onnx", {}
quantization.quant_pre_process(sys.argv[1], source, skip_symbolic_shape=True)
for method in (quantization.CalibrationMethod.MinMax, quantization.CalibrationMethod.Percentile):
    files[f"ONNX Runtime, {method.name}"] = path = f"{sys.argv[3]}/{method.name}.onnx"
    quantization.quantize_static(
        source,
        path,
        Reader(),
        op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
        per_channel=True,
        reduce_range=reduced,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=method,
    )
print(json.dumps(files))
