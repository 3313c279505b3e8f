"""Imports timm's randomly initialised networks, and compares the logits on an odd-sized input.

python -m benchmarks.timm_families PEERS_PYTHON
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import keras_resnet


def main(peers_python: str) -> None:
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([peers_python, Path(__file__).parent / "peers" / "timm_networks.py", folder], check=True)
        for file in sorted(Path(folder).glob("*.safetensors")):
            name, stride = file.stem.split("-")
            expected = np.load(file.with_suffix(".npz"))
            model = keras_resnet.create_model(
                name, weights=file, input_shape=(None, None, 3), classifier_activation=None, output_stride=int(stride)
            )
            error = np.abs(model(expected["pixels"]) - expected["logits"]).max() / expected["logits"].std()
            worst = max(worst, error)
            print(f"{name:20} output stride {stride:2}: largest error {error:.1e} deviations of the logits", flush=True)
    sys.exit(int(worst > 1e-3))


if __name__ == "__main__":
    main(*sys.argv[1:])
