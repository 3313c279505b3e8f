"""Times keras_resnet beside what one would use instead. docs/performance.md explains each benchmark."""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
from importlib import import_module, metadata
from pathlib import Path

import keras_resnet
from benchmarks.harness import Bench, Results
from keras_resnet.support import hardware

PEER_PACKAGES = ("torch", "timm", "fastai", "cleanlab", "openvino", "ai-edge-quantizer")
_INSTRUCTIONS = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16")
_MODULES = {
    "training": "fit first_step fit_shapes train cifar_steps transfer time_to_accuracy",
    "from_scratch": "imagenette_time imagenette recipes",
    "finetuning": "fine_tune accuracy tiles other_data",
    "trust": "estimates grouped_estimates audit unfamiliar tags",
    "data": "large_photos stored_size prepare_scale reading_costs",
    "feeding": "input_pipeline modern_batches host_costs",
    "rehearsal": "rehearsal",
    "inference": "second_call predict",
    "exports": "runtimes int8",
    "commands": "commands",
}
BENCHMARKS = {name: module for module, names in _MODULES.items() for name in names.split()}


def environment(peers_python: str | None) -> Results:
    info = Path("/proc/cpuinfo")
    cpu = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    wanted = ("keras", "tensorflow", "jax", "ai-edge-litert", "onnxruntime", "pillow", "opencv-python-headless")
    found: Results = {
        "keras_resnet": keras_resnet.__version__,
        "cpu": cpu[1] if cpu else platform.processor(),
        "instructions": sorted(hardware.cpu_features() & set(_INSTRUCTIONS)),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }
    found |= {
        package.name: package.version
        for package in metadata.distributions()
        if package.name.replace("_", "-") in wanted
    }
    found["backend"] = os.environ.get("KERAS_BACKEND", "tensorflow")
    if shutil.which("nvidia-smi"):
        found["gpu"] = subprocess.check_output(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True
        ).strip()
    if peers_python:
        script = "import sys, importlib.metadata as m; print(*(f'{p} {m.version(p)}' for p in sys.argv[1:]))"
        found["peers"] = subprocess.check_output([peers_python, "-c", script, *PEER_PACKAGES], text=True).strip()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--data", type=Path, default=Path(), help="the folder with the archives and datasets")
    parser.add_argument("--peers", help=f"the Python of a venv with {', '.join(PEER_PACKAGES)}")
    parser.add_argument("--work", type=Path, help="a folder that keeps untimed runs, which several benchmarks share")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    if unknown := set(args.names) - BENCHMARKS.keys():
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    args.out.mkdir(exist_ok=True)
    for name in args.names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as work:
            os.environ["KERAS_RESNET_CACHE"] = f"{work}/cache"
            benchmark = getattr(import_module(f"benchmarks.{BENCHMARKS[name]}"), name)
            results = benchmark(
                Bench(args.data.resolve(), Path(work), args.peers, args.rounds, args.work or Path(work))
            )
        results = json.loads(json.dumps(results, default=float), parse_float=lambda text: float(f"{float(text):.4g}"))
        print(name, json.dumps(results), flush=True)
        (args.out / f"{name}.json").write_text(
            json.dumps({"environment": environment(args.peers), "results": results}, indent=1) + "\n"
        )


if __name__ == "__main__":
    main()
