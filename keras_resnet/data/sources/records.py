"""Finds the images inside existing TFRecords, in the classic (Inception, TPU, TF-Slim) and the TFDS layout."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_resnet.data.blobs import Blob
from keras_resnet.data.sources import splits
from keras_resnet.data.sources.catalog import Catalog, File, Row, clean
from keras_resnet.data.sources.grids import text_of
from keras_resnet.support import imagenet, protobuf
from keras_resnet.support.console import progress
from keras_resnet.support.errors import UserError, first_line, some
from keras_resnet.support.parallel import ordered_map

Shards = dict[str, list[File]]  # of each split
_SHARD = re.compile(r"(.*?)(?:[-_.](\d+)-of-(\d+)(\.tfrecords?|\.tfrec)?|\.tfrecords?|\.tfrec)")
_IMAGENET_SHARE = 0.5  # of the labels 1 to 1000, from which nameless classic records are taken for ImageNet's


def find_shards(catalog: Catalog) -> Shards:
    shards: Shards = {}
    for file in catalog.other_files():
        folder, _, last = file.name.rpartition("/")
        if (match := _SHARD.fullmatch(last)) and not match[1].endswith(".data"):  # that is a checkpoint
            own = match[1].removesuffix(".tfrecord").rpartition("-")[2]
            split = splits.mentioned(own) or splits.mentioned(match[1]) or splits.mentioned(folder.rpartition("/")[2])
            shards.setdefault(split or "", []).append(file)
    return shards


def label_records(catalog: Catalog, shards: Shards) -> None:
    if list(shards) == [""]:
        shards = {"train": shards[""]}
    for file in shards.pop("", []):  # such as TFDS's "extra" and "unlabelled"
        catalog.remarks.add("ignored", file.name)
    listed = _listed_classes(catalog)
    own_names: dict[int, str] = {}  # of each label, where the records carry them
    classic = False
    total = sum(file.blob.size for split in shards.values() for file in split)

    def rows(split: str, shard: File) -> Iterator[Row]:
        nonlocal classic
        for number, (offset, record) in enumerate(_records(shard.name, shard.blob)):
            features = _features(record, f"record {number} of {shard.name}")
            image, label, name = _fields(features, shard.name)
            bar.update(len(record))
            name = name or f"{shard.name}#{number}"
            if label < 0:  # ImageNet's test split
                catalog.remarks.add("unlabelled", name)
                continue
            if label not in own_names:
                classic = "image/encoded" in features
                own_names[label] = _text(features, "image/class/synset") or _text(features, "image/class/text")
            yield Row(name, split, str(label), "", shard.blob.part(offset + record.find(image), len(image)))

    with progress("Reading records", total, "B", unit_scale=True) as bar:
        for split, files in shards.items():
            found: Iterator[Iterable[Row]] = (rows(split, file) for file in files)
            for some_rows in ordered_map(list, found) if catalog.is_far else found:  # several downloads at a time
                catalog.add_rows(some_rows)
    names, origin = _class_names(dict(sorted(own_names.items())), listed, classic, shards)
    catalog.rename_labels({str(label): name for label, name in names.items()})
    catalog.declared_classes = tuple(dict.fromkeys(names.values()))
    counts = ", ".join(f"{len(files):,} for {split}" for split, files in shards.items())
    catalog.reading.append(f"Records: shards named for their splits ({counts}); classes: {origin}")


def _class_names(
    own: dict[int, str], listed: dict[int, str], classic: bool, shards: Shards
) -> tuple[dict[int, str], str]:
    """The class of each label, and where that comes from."""
    wordnet = dict(enumerate(imagenet.classes(), int(classic)))
    if own and all(own.values()):
        if all(wordnet.get(label) == name for label, name in own.items()):
            return wordnet, "ImageNet's"
        return own, "the names in the records"
    if listed:
        first = int(classic and 0 not in own and len(listed) in own)  # a plain list for labels that count from 1
        if unknown := [label for label in own if label - first not in listed]:
            raise UserError(f"the records have the label {unknown[0]}, but only {len(listed)} classes are named")
        return {label + first: name for label, name in listed.items()}, "the list beside them"
    says_so = any("imagenet2012-" in file.name for files in shards.values() for file in files)
    looks_so = classic and (1000 in own or len(own) >= _IMAGENET_SHARE * 1000)
    if (says_so or looks_so) and own.keys() <= wordnet.keys():
        return wordnet, "ImageNet's"
    return {label: str(label) for label in own}, "the labels' numbers"


def _features(record: bytes, place: str) -> Any:
    import tensorflow as tf
    from google.protobuf.message import DecodeError

    try:
        return tf.train.Example.FromString(record).features.feature
    except DecodeError:
        raise UserError(f"{place} is not a tf.train.Example") from None


def _records(name: str, shard: Blob) -> Iterator[tuple[int, bytes]]:
    if "array_record" in name:
        raise UserError(f"{name} is an ArrayRecord; prepare the dataset with file_format='tfrecord'")
    with shard.open() as file:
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


def _listed_classes(catalog: Catalog) -> dict[int, str]:
    """The class of each label, from TFDS's list of names or TF-Slim's of "number:name"."""
    others = catalog.other_files()
    if len(infos := [file.name for file in others if file.name.endswith("dataset_info.json")]) > 1:
        raise UserError(f"{catalog.title} holds several datasets or versions: {some(infos)}")
    for file in others:
        if file.name.rpartition("/")[2] in ("label.labels.txt", "labels.txt"):
            lines = [clean(line.strip()) for line in text_of(file.blob.read()).splitlines() if line.strip()]
            numbered = [match for line in lines if (match := re.fullmatch(r"(\d+):(.+)", line))]
            slim = len(numbered) == len(lines)
            names = {int(match[1]): match[2].strip() for match in numbered} if slim else dict(enumerate(lines))
            return imagenet.distinct(names)
    return {}


def tfds_folder(name: str) -> Path:
    """The folder of a tensorflow-datasets dataset, which is downloaded and prepared if it is not there yet."""
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name, try_gcs=False)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise UserError(f"{name!r} is no file or folder, and tensorflow-datasets says: {first_line(error)}") from None
    features = builder.info.features
    image, label = (dict(features.items()).get(key) for key in ("image", "label"))
    if not isinstance(image, tfds.features.Image) or not isinstance(label, tfds.features.ClassLabel):
        raise UserError(f"the dataset {name!r} needs the features 'image' and 'label'; it has {some(features.keys())}")
    try:
        if not builder.is_prepared():
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config, file_format="tfrecord")
    except Exception as error:  # it asks for a manual download by an assertion, and each builder fails in its own way
        raise UserError(f"tensorflow-datasets could not prepare {name!r}: {' '.join(str(error).split())}") from None
    return Path(builder.data_dir)
