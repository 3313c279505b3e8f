"""The input pipeline, and preparing."""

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
from benchmarks.harness import CLI, Bench, Results, race_functions, run_command
from keras_resnet.data.feed.augmentation import Augmentation, crop_boxes
from keras_resnet.inference.predictors import open_predictor, score_all

_BATCH, _BATCHES = 50, 40
# A child's peak memory starts at its parent's, so a small process stands in between.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"""


def _taking(batches: tf.data.Dataset) -> Callable[[], object]:
    """Each call starts a new iterator, so that none works ahead while the others are timed."""
    return lambda: sum(1 for _ in batches)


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


def input_pipeline(bench: Bench) -> Results:
    """Training batches in images a second, from four copies of each ImageNet JPEG in classic records."""
    paths = sorted(bench.unpacked("imagenet-500.tar").glob("*/*"))
    paths = paths * (_BATCH * _BATCHES // len(paths))
    shard = bench.work / "records" / "train-00000-of-00001"
    shard.parent.mkdir()
    with tf.io.TFRecordWriter(str(shard)) as writer:
        for i, path in enumerate(paths):
            example = tf.train.Example()
            example.features.feature["image/encoded"].bytes_list.value.append(path.read_bytes())
            example.features.feature["image/class/label"].int64_list.value.append(i % 500 * 2 + 1)
            writer.write(example.SerializeToString())
    widths, heights = np.array([Image.open(path).size for path in paths]).T
    pipelines = {
        "model garden": _model_garden(
            [str(shard)], crop_boxes(Augmentation(), heights, widths, np.random.default_rng(0))
        ),
        "ours, records in place": keras_resnet.open_dataset(shard.parent, validation_fraction=0).train_batches(_BATCH),
        "ours, prepared": keras_resnet.prepare(
            shard.parent, bench.work / "prepared", validation_fraction=0
        ).train_batches(_BATCH),
    }
    times = race_functions({name: _taking(batches) for name, batches in pipelines.items()}, 3 * bench.rounds)
    return {name: {"images_per_second": len(paths) / seconds} for name, seconds in times.items()}


def large_photos(bench: Bench) -> Results:
    """An epoch over 96 JPEGs of 12 megapixels: ImageNet photos, enlarged and given a sensor's noise."""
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
    times = race_functions(
        {"ours": _taking(data.train_batches(32)), "image_dataset_from_directory": _taking(stock)}, bench.rounds
    )
    return {"seconds_to_prepare": preparing, "seconds_per_epoch": times}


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
