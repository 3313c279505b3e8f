"""Reading and preparing data."""

import io
import itertools
import shutil
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import keras_resnet
from benchmarks.feeding import medians, steady_rate
from benchmarks.harness import CLI, Bench, Results, run_command
from keras_resnet.data.feed.augmentation import Augmentation, crop_boxes
from keras_resnet.inference.predictors import open_predictor, score_all

# A child's peak memory starts at its parent's, so a small process stands in between.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"""


def large_photos(bench: Bench) -> Results:
    """Epochs over 96 JPEGs of 12 megapixels: ImageNet photos, enlarged and given a sensor's noise."""
    folder = bench.work / "photos"
    noise = np.random.default_rng(0).integers(-4, 5, (3000, 4000, 1), np.int16)
    for i, path in enumerate(sorted(bench.unpacked("imagenet-500.tar").glob("*/*"))[:96]):
        (folder / str(i % 2)).mkdir(parents=True, exist_ok=True)
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000))) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / str(i % 2) / f"{i}.jpg", quality=92)
    start = time.perf_counter()
    data = keras_resnet.prepare(folder, bench.work / "prepared-photos", validation_fraction=0)
    preparing = time.perf_counter() - start
    stock = keras.utils.image_dataset_from_directory(folder, image_size=(224, 224), verbose=False)
    start = time.perf_counter()
    cached = _cached_crops(folder)
    caching = time.perf_counter() - start
    contenders: dict[str, Callable[[], float]] = {
        "ours": lambda: steady_rate(lambda: data.train_batches(32)),
        "image_dataset_from_directory": lambda: steady_rate(lambda: stock, 192),
        "the same, cached": lambda: steady_rate(lambda: cached),
    }
    rates = medians(contenders, bench.rounds)
    return {"seconds_to_prepare": preparing, "seconds_to_cache": caching, "images_per_second": rates}


def _cached_crops(folder: Path) -> tf.data.Dataset:
    """Stock Keras at its best: small copies that stay in memory, and random crops of one size with a flip."""

    def crop(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.image.random_flip_left_right(tf.image.random_crop(image, (224, 224, 3))), label

    photos = keras.utils.image_dataset_from_directory(folder, image_size=(256, 256), batch_size=None, verbose=False)
    cached = photos.map(lambda image, label: (tf.cast(image, tf.uint8), label)).cache()
    for _ in cached:
        pass
    return cached.shuffle(96).map(crop, tf.data.AUTOTUNE).batch(32).prefetch(tf.data.AUTOTUNE)


def stored_size(bench: Bench) -> Results:
    """What storing smaller costs: ResNet-18's top-1 on the same random crops of originals and of stored copies."""
    folder, predictor = bench.unpacked("imagenet-500.tar"), open_predictor("resnet18")
    paths = sorted(folder.glob("*/*")) * 4
    sizes = np.array([Image.open(path).size[::-1] for path in paths])
    shares = crop_boxes(Augmentation(), sizes[:, 0], sizes[:, 1], np.random.default_rng(0)) / np.tile(sizes, 2)
    labels = [(predictor.description.class_ids or ()).index(path.parent.name) for path in paths]

    def score(side: int) -> Results:
        split = keras_resnet.prepare(folder, bench.work / f"side{side}", side=side).split("train")
        rows = {Path(name).name: row for row, name in enumerate(split.names)}

        def crop(i: int) -> list[np.ndarray]:
            image = Image.open(io.BytesIO(split.read(rows[paths[i].name]))).convert("RGB")
            top, left, height, width = shares[i] * np.tile(image.size[::-1], 2) * 0.99999
            return [predictor.crop.resize(image, (224, 224), (left, top, left + width, top + height))]

        answers = [np.argmax(found[0]) for _, found in score_all(predictor, range(len(paths)), crop)]
        return {"top1": np.equal(answers, labels).mean(), "kb_per_image": split.index["size"].mean() / 1000}

    return {"original": score(8192)} | {str(side): score(side) for side in (320, 256, 160)}


def _write_tar(path: Path, originals: list[Path], count: int) -> None:
    """Distinct images, made by changing one entry of each JPEG's quantisation table."""
    with tarfile.open(path, "w") as tar:
        for i, original in zip(range(count), itertools.cycle(originals), strict=False):
            data = bytearray(original.read_bytes())
            data[data.index(b"\xff\xdb") + 6] += i // len(originals)
            member = tarfile.TarInfo(f"{original.parent.name}/{i}.jpg")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def prepare_scale(bench: Bench) -> Results:
    """The time and the peak memory of the largest process of `prepare`, on CIFAR thumbnails in a tar."""
    originals = sorted(bench.unpacked("cifar10-jpeg.tar.xz").glob("*/*/*"))
    results = {}
    for count in (60_000, 600_000):
        _write_tar(bench.work / "many.tar", originals, count)
        run = run_command(
            (
                sys.executable,
                "-c",
                _PEAK,
                *CLI,
                "prepare",
                bench.work / "many.tar",
                "--out",
                bench.work / f"many{count}",
            )
        )
        results[str(count)] = {"seconds": run["seconds"], "peak_mb": int(run["output"].split()[-1])}
    return results


def reading_costs(bench: Bench) -> Results:
    """Seconds of `open_dataset`: for tables whose files share one name, and for one more photo among 10,000."""

    def seconds(source: Path) -> float:
        start = time.perf_counter()
        keras_resnet.open_dataset(source)
        return time.perf_counter() - start

    thumbnails, results = sorted(bench.unpacked("cifar10-jpeg.tar.xz").glob("train/*/*"))[::2], {}
    for count in (2_000, 20_000):
        folder, rows = bench.work / f"cases{count}", ["file,label"]
        for i, path in enumerate(thumbnails[:: len(thumbnails) // count][:count]):
            (folder / "scans" / f"case{i}").mkdir(parents=True)
            shutil.copy(path, folder / "scans" / f"case{i}" / "front.jpg")
            rows.append(f"case{i}/front.jpg,{path.parent.name}")
        (folder / "labels.csv").write_text("\n".join(rows))
        results[f"table of {count} rows"] = seconds(folder)
    folder, photos = bench.work / "growing", sorted(bench.unpacked("imagenet-500.tar").glob("*/*"))
    for i in range(10_001):
        if i == 10_000:
            results["10,000 photos"] = seconds(folder)
        (folder / str(i % 10)).mkdir(parents=True, exist_ok=True)
        photo, (down, across) = Image.open(photos[i % 500]).convert("RGB"), divmod(i // 500, 5)
        window = np.array([across, down, across + 4, down + 4]) / 8 * np.tile(photo.size, 2)
        photo.resize((400, 300), Image.Resampling.NEAREST, tuple(window)).save(folder / str(i % 10) / f"{i}.jpg")
    return results | {"one photo more": seconds(folder)}
