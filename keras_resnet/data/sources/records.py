"""Finds the images inside existing TFRecords, in the classic (Inception, TPU) and the TFDS layout."""

import os
import re
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_resnet.data.sources.catalog import Blob, Catalog, clean
from keras_resnet.data.sources.folders import split_named
from keras_resnet.support import imagenet, protobuf
from keras_resnet.support.console import progress
from keras_resnet.support.errors import UserError, some

_SHARD = re.compile(r"(.*?)(?:[-_.](\d+)-of-(\d+)(\.tfrecords?|\.tfrec)?|\.tfrecords?|\.tfrec)")


def find_shards(catalog: Catalog) -> dict[str, list[tuple[str, Blob]]]:
    """The shards of each split."""
    shards: dict[str, list[tuple[str, Blob]]] = {}
    for name, blob in catalog.other_files():
        folder, _, last = name.rpartition("/")
        if match := _SHARD.fullmatch(last):
            if "array_record" in last:
                raise UserError(f"{name} is an ArrayRecord; prepare the dataset with file_format='tfrecord'")
            own = match[1].removesuffix(".tfrecord").rpartition("-")[2]
            split = split_named(own) or split_named(match[1]) or split_named(folder.rpartition("/")[2])
            shards.setdefault(split or "", []).append((name, blob))
    unnamed = shards.pop("", [])  # such as TFDS's "extra" and "unlabelled"
    if not shards and unnamed:
        return {"train": unnamed}
    for name, _ in unnamed:
        catalog.remarks.add("ignored", name)
    return shards


def label_records(catalog: Catalog, shards: dict[str, list[tuple[str, Blob]]]) -> None:
    import tensorflow as tf
    from google.protobuf.message import DecodeError

    declared = _tfds_classes(catalog, shards)
    classic: dict[int, str] = {}
    total = sum(blob.size for split in shards.values() for _, blob in split)
    with progress("Reading records", total, "B", unit_scale=True) as bar:
        for split, files in shards.items():
            for shard, blob in files:
                for number, (offset, record) in enumerate(_records(shard, blob)):
                    try:
                        features = tf.train.Example.FromString(record).features.feature
                    except DecodeError:
                        raise UserError(f"record {number} of {shard} is not a tf.train.Example") from None
                    image, label, name = _fields(features, shard)
                    bar.update(len(record))
                    name = name or f"{shard}#{number}"
                    if label < 0:  # ImageNet's test split
                        catalog.remarks.add("unlabelled", name)
                        continue
                    if "image/encoded" in features:
                        class_id = classic.setdefault(label, _classic_class(features, label, shard))
                    elif declared and label >= len(declared):
                        raise UserError(f"{shard} has the label {label}, but only {len(declared)} classes are named")
                    else:
                        class_id = declared[label] if declared else str(label)
                    catalog.add_image(name, split, class_id, Blob(blob.path, offset + record.find(image), len(image)))
    catalog.from_records = True
    wordnet = tuple(imagenet.classes())
    if classic and all(wordnet[label - 1 : label] == (class_id,) for label, class_id in classic.items()):
        catalog.declared_classes = wordnet
    elif classic:
        catalog.declared_classes = tuple(dict.fromkeys(classic[label] for label in sorted(classic)))
    else:
        catalog.declared_classes = declared or tuple(sorted(catalog.class_ids(), key=int))


def _records(name: str, shard: Blob) -> Iterator[tuple[int, bytes]]:
    with Path(os.fsdecode(shard.path)).open("rb") as file:
        file.seek(shard.offset)
        end = shard.offset + shard.size
        while file.tell() < end:
            header = file.read(protobuf.RECORD_HEADER)
            if protobuf.checksum(header[:8]) != header[8:]:
                raise UserError(f"{name} is damaged, compressed or not a TFRecord file")
            (length,), offset = struct.unpack("<Q", header[:8]), file.tell()
            record = file.read(min(length, end - offset))
            if protobuf.checksum(record) != file.read(protobuf.RECORD_FOOTER):
                raise UserError(f"{name} is damaged or cut short at byte {offset - shard.offset:,}")
            yield offset, record


def _first(features: Any, *keys: str) -> Any:
    values = (
        v for key in keys if key in features for v in features[key].bytes_list.value or features[key].int64_list.value
    )
    return next(values, None)


def _text(features: Any, *keys: str) -> str:
    value = _first(features, *keys)
    return clean(os.fsdecode(value)) if isinstance(value, bytes) else ""


def _fields(features: Any, shard: str) -> tuple[bytes, int, str]:
    image, label = _first(features, "image/encoded", "image"), _first(features, "image/class/label", "label")
    if not isinstance(image, bytes) or not isinstance(label, int):
        raise UserError(
            f"the records of {shard} have the keys {some(sorted(features), 10)}; accepted are 'image/encoded' with "
            "'image/class/label', and 'image' with 'label'"
        )
    return image, label, _text(features, "image/filename", "file_name")


def _classic_class(features: Any, label: int, shard: str) -> str:
    if named := _text(features, "image/class/synset") or _text(features, "image/class/text"):
        return named
    if not 1 <= label <= 1000:
        raise UserError(f"{shard} has the label {label} and no class names; classic ImageNet records count 1 to 1000")
    return tuple(imagenet.classes())[label - 1]


def _tfds_classes(catalog: Catalog, shards: dict[str, list[tuple[str, Blob]]]) -> tuple[str, ...]:
    """The class names in TFDS's side files."""
    side_files = [(name, blob) for name, blob in catalog.other_files() if name.endswith("dataset_info.json")]
    if len(side_files) > 1:
        raise UserError(f"{catalog.source} holds several datasets or versions: {some([n for n, _ in side_files])}")
    for name, blob in catalog.other_files():
        if name.rpartition("/")[2] == "label.labels.txt":
            names = [clean(line.strip()) for line in blob.read().decode("utf-8-sig").splitlines() if line.strip()]
            repeated = Counter(names)  # a name is not a key
            return tuple(name if repeated[name] == 1 else f"{name} ({i})" for i, name in enumerate(names))
    is_imagenet = any("imagenet2012-" in name for files in shards.values() for name, _ in files)
    return tuple(imagenet.classes()) if is_imagenet else ()


def tfds_folder(name: str) -> Path:
    """The folder of a tensorflow-datasets dataset, which is downloaded and prepared if it is not there yet."""
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name, try_gcs=False)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"{name!r} is no file or folder, and tensorflow-datasets says: {reason}") from None
    features = builder.info.features
    image, label = (dict(features.items()).get(key) for key in ("image", "label"))
    if not isinstance(image, tfds.features.Image) or not isinstance(label, tfds.features.ClassLabel):
        raise UserError(f"the dataset {name!r} needs the features 'image' and 'label'; it has {some(features.keys())}")
    try:
        if not builder.is_prepared():
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config, file_format="tfrecord")
    except (AssertionError, tfds.download.DownloadError) as error:  # the first asks for a manual download
        raise UserError(f"tensorflow-datasets could not prepare {name!r}: {' '.join(str(error).split())}") from None
    return Path(builder.data_dir)
