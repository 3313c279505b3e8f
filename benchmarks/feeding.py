"""Training batches: how fast they come beside other pipelines, and what they cost the host."""

import gc
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from PIL import Image

import keras_resnet
from benchmarks.harness import PEERS, Bench, Results, json_of, run_command
from keras_resnet.data.feed import batches
from keras_resnet.data.feed.augmentation import Augmentation, crop_boxes
from keras_resnet.support import protobuf
from keras_resnet.training import recipes

_BATCH = 32
_SAMPLES, _SECONDS = 500, 4  # of the lock in each second, and for how long
_MODERN = {key: value for key, value in recipes.PHOTOS["modern"].items() if key in vars(Augmentation())}


def steady_rate(make: Callable[[], tf.data.Dataset], images: int = 3000) -> float:
    """Images a second once it is under way. The dataset is dropped, so that it does not work while others are timed."""
    stream = iter(make().repeat())
    for _ in range(2):
        count, start = 0, time.perf_counter()
        while count < images:
            count += len(next(stream)[0])
        rate = count / (time.perf_counter() - start)
    del stream
    gc.collect()
    return rate


def medians(contenders: dict[str, Callable[[], float]], rounds: int) -> Results:
    runs = [{name: rate() for name, rate in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(run[name] for run in runs) for name in contenders}


def _model_garden(shards: list[str], boxes: np.ndarray) -> tf.data.Dataset:
    """Decode-and-crop, flip, resize, normalise. It is handed our crop boxes, which spares it drawing its own."""

    def load(record: tf.Tensor, box: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        keys = {
            "image/encoded": tf.io.FixedLenFeature((), tf.string),
            "image/class/label": tf.io.FixedLenFeature((), tf.int64),
        }
        example = tf.io.parse_single_example(record, keys)
        image = tf.image.random_flip_left_right(tf.io.decode_and_crop_jpeg(example["image/encoded"], box, 3))
        image = (tf.image.resize(image, (224, 224)) - (123.68, 116.78, 103.94)) / (58.4, 57.12, 57.38)
        return image, example["image/class/label"] - 1

    records = tf.data.Dataset.zip(tf.data.TFRecordDataset(shards), tf.data.Dataset.from_tensor_slices(boxes))
    return records.shuffle(500).map(load, tf.data.AUTOTUNE).batch(_BATCH).prefetch(tf.data.AUTOTUNE)


def _ours(data: keras_resnet.Dataset, in_memory: bool, **settings: Any) -> tf.data.Dataset:
    with mock.patch.object(batches, "MEMORY_BYTES", batches.MEMORY_BYTES * in_memory):
        return data.train_batches(_BATCH, **settings)


def _beside_model_garden(bench: Bench, paths: list[Path], folder: Path) -> Results:
    (shard := folder / "records" / "train-00000-of-00001").parent.mkdir(parents=True)
    examples = ({"image/encoded": path.read_bytes(), "image/class/label": 1 + i % 10} for i, path in enumerate(paths))
    shard.write_bytes(b"".join(protobuf.record(protobuf.example(example)) for example in examples))
    widths, heights = np.array([Image.open(path).size for path in paths]).T
    boxes = crop_boxes(Augmentation(), heights, widths, np.random.default_rng(0))
    prepared = keras_resnet.prepare(shard.parent, folder / "prepared", validation_fraction=0)
    in_place = keras_resnet.open_dataset(shard.parent, 320, 0)
    pipelines = {
        "model garden": partial(_model_garden, [str(shard)], boxes),
        "prepared": partial(_ours, prepared, True),
        "prepared, too many for memory": partial(_ours, prepared, False),
        "records in place, too many for memory": partial(_ours, in_place, False),
    }
    return medians({name: partial(steady_rate, make) for name, make in pipelines.items()}, bench.rounds)


def input_pipeline(bench: Bench) -> Results:
    """Images a second, over epochs of 500 photos."""
    sets = {"imagenet": bench.unpacked("imagenet-500.tar"), "clothing": bench.data / "clothing/test"}
    return {
        name: _beside_model_garden(bench, sorted(at.glob("*/*"))[:500], bench.work / name) for name, at in sets.items()
    }


def modern_batches(bench: Bench) -> Results:
    """Images a second with all of `modern`'s augmentation. No image stays in memory."""
    photos = bench.unpacked("imagenet-500.tar")
    sides = {"ours, prepared": 320, "ours, the same JPEGs": 8192}
    contenders: dict[str, Callable[[], float]] = {
        name: partial(steady_rate, partial(_ours, keras_resnet.open_dataset(photos, side, 0), False, **_MODERN))
        for name, side in sides.items()
    }
    if timm := bench.peer("timm", "timm_loader.py", photos):
        contenders["timm"] = lambda: json_of(timm["timm"])["images_per_second"]
    return medians(contenders, bench.rounds)


def _host_costs(bench: Bench, recipe: str, backend: str) -> Results:
    """First undisturbed, and then while py-spy samples who holds the lock."""
    command = sys.executable, PEERS / "our_feed.py", bench.unpacked("imagenet-500.tar"), recipe, _SECONDS
    environment = os.environ | {"KERAS_BACKEND": backend}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stdout
        process.stdout.readline()
        costs = json.loads(process.stdout.readline())
        spy = Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "--format=raw"
        sampling = f"--rate={_SAMPLES}", f"--duration={_SECONDS}", f"--pid={process.pid}"
        told = run_command((*spy, *sampling, "--output", bench.work / "samples"))
        sampled = json.loads(process.stdout.readline())
        process.kill()
    # A stack that changes while it is read is an error, and so was a sample of the lock too.
    held = sum(map(int, re.findall(r"(?:Samples|Errors): (\d+)", told["output"]))) / _SAMPLES / _SECONDS
    return costs | {"lock_us": 1e6 * held / sampled["images_per_second"]}


def host_costs(bench: Bench) -> Results:
    """The microseconds of all cores together, and of Python's lock, for each image that `train` is fed."""
    return {
        f"{recipe}, {backend}": _host_costs(bench, recipe, backend)
        for backend in ("tensorflow", "jax")
        for recipe in recipes.PHOTOS
    }
