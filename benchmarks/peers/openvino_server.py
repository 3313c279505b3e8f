"""Answers each 224-pixel image on standard input with its probabilities: openvino_server.py FILE.onnx.

Run it without a network.
"""

import sys

import numpy as np
import openvino

request = openvino.Core().compile_model(sys.argv[1], "CPU").create_infer_request()
while image := sys.stdin.buffer.read(224 * 224 * 3):
    sys.stdout.buffer.write(request.infer(np.frombuffer(image, np.uint8).reshape(1, 224, 224, 3))[0].tobytes())
    sys.stdout.flush()
