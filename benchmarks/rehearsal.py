"""A dress rehearsal of ImageNet: as many images, classes and shards, but small images and a small network."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmarks.harness import Bench, Results
from keras_resnet.support import protobuf
from keras_resnet.support.parallel import ordered_map

_SPLITS = {"train": (1_281_167, 1024), "validation": (50_000, 128)}
_SIDE = 32
_FLAGS = "--model=resnet8", f"--image-size={_SIDE}", "--batch-size=256", "--steps=300", "--checkpoint-seconds=10"


def _write_shard(place: tuple[Path, str, int]) -> None:
    """In the order of the classes. Each image is its class's colour, under a pattern of its own."""
    folder, split, number = place
    count, shards = _SPLITS[split]
    random, colours = np.random.default_rng([count, number]), np.random.default_rng(0).uniform(50, 205, (1000, 3))
    with (folder / f"{split}-{number:05}-of-{shards:05}").open("wb") as shard:
        for i in range(number * count // shards, (number + 1) * count // shards):
            label = i * 1000 // count
            coarse = (colours[label] + random.uniform(-50, 50, (8, 8, 1))).astype(np.uint8)
            image = cv2.imencode(".jpg", cv2.resize(coarse, (_SIDE, _SIDE)))[1].tobytes()
            shard.write(protobuf.record(protobuf.example({"image/class/label": label + 1, "image/encoded": image})))


def _run(records: Path, out: Path, kill: bool) -> Results:
    """With `kill`, until there is a checkpoint. Memory is that of all its processes together."""
    command = sys.executable, "-m", "benchmarks.peers.eight_devices", str(records), f"--out={out}", *_FLAGS
    start, peak = time.perf_counter(), 0
    marks = {"prepared": out / "data", "trained": out / "run/model.keras", "exported": out / "release/report.json"}
    seconds = dict.fromkeys((name for name, path in marks.items() if path.exists()), 0.0)
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process, ThreadPoolExecutor(1) as pool:
        lines = pool.submit(lambda: [(time.perf_counter() - start, line) for line in process.stdout])
        while not lines.done():
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
                if kill and (out / "run/checkpoints/train.safetensors").exists():
                    process.kill()
            seconds = {name: time.perf_counter() - start for name, path in marks.items() if path.exists()} | seconds
            time.sleep(0.2)
    if process.returncode and not (kill and lines.result()):
        raise RuntimeError(f"{command} failed")
    (seconds["first step"], first), (seconds["end"], last) = lines.result()[0], lines.result()[-1]
    found = {"from_step": int(first.split()[-1]), "seconds": seconds, "peak_mb": peak >> 20}
    return found if kill else found | {"top1": {view: score["top1"] for view, score in json.loads(last).items()}}


def rehearsal(bench: Bench) -> Results:
    records, out = bench.kept / "rehearsal-records", bench.work / "rehearsal"
    if not records.exists():
        (draft := bench.kept / "rehearsal-draft").mkdir(exist_ok=True)
        places = [(draft, split, number) for split, (_, shards) in _SPLITS.items() for number in range(shards)]
        list(ordered_map(_write_shard, places, processes=True))
        draft.rename(records)
    results = {"killed": _run(records, out, kill=True), "resumed": _run(records, out, kill=False)}
    sizes = {
        name: sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
        for name, folder in {"records": records, **{name: out / name for name in ("data", "run", "release")}}.items()
    }
    return results | {"megabytes": sizes}
