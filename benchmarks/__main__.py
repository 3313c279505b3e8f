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

from benchmarks.harness import Bench, Results

BENCHMARKS = {
    **dict.fromkeys(
        ("fit", "first_step", "fit_shapes", "train", "cifar_steps", "transfer", "time_to_accuracy"), "training"
    ),
    **dict.fromkeys(("input_pipeline", "large_photos", "stored_size", "prepare_scale"), "data"),
    **dict.fromkeys(("saved_model", "tflite", "predict"), "inference"),
    "commands": "commands",
}


def environment(peers_python: str | None) -> Results:
    info = Path("/proc/cpuinfo")
    cpu = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    wanted = ("keras", "tensorflow", "jax", "ai-edge-litert", "pillow")
    found: Results = {
        "cpu": cpu[1] if cpu else platform.processor(),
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
        script = "from importlib.metadata import version; print(*(f'{p} {version(p)}' for p in ('torch', 'timm')))"
        found["peers"] = subprocess.check_output([peers_python, "-c", script], text=True).strip()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--data", type=Path, default=Path(), help="the folder with the three archives")
    parser.add_argument("--peers", help="the Python of a venv with torch, torchvision and timm")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    if unknown := set(args.names) - BENCHMARKS.keys():
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")
    args.out.mkdir(exist_ok=True)
    for name in args.names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as work:
            os.environ["KERAS_RESNET_CACHE"] = f"{work}/cache"
            benchmark = getattr(import_module(f"benchmarks.{BENCHMARKS[name]}"), name)
            results = benchmark(Bench(args.data.resolve(), Path(work), args.peers, args.rounds))
        results = json.loads(json.dumps(results, default=float), parse_float=lambda text: float(f"{float(text):.4g}"))
        print(name, json.dumps(results), flush=True)
        (args.out / f"{name}.json").write_text(
            json.dumps({"environment": environment(args.peers), "results": results}, indent=1) + "\n"
        )


if __name__ == "__main__":
    main()
