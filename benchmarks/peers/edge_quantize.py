"""ai-edge-quantizer's recipes with 8-bit weights and arithmetic: FLOAT.tflite PIXELS.npy FOLDER."""

import json
import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe

images, files = np.load(sys.argv[2]).astype(np.float32), {}
((key, signature),) = Interpreter(sys.argv[1]).get_signature_list().items()
(given,) = signature["inputs"]
for name in ("static_wi8_ai8", "dynamic_wi8_afp32"):
    tool = quantizer.Quantizer(sys.argv[1], getattr(recipe, name)())
    for kept_in_float in ("INPUT", "OUTPUT", "FULLY_CONNECTED", "SOFTMAX"):
        tool.update_quantization_recipe(".*", kept_in_float, algorithm_key="no_quantize")
    ranges = tool.calibrate({key: [{given: image[None]} for image in images]}) if tool.need_calibration else None
    files[f"ai-edge-quantizer, {name}"] = path = f"{sys.argv[3]}/{name}.tflite"
    tool.quantize(ranges).export_model(path)
print(json.dumps(files))
