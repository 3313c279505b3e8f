"""The stored form of a dataset: a description, and for each split an index, names and TFRecord shards."""

import io
import json
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.data.buckets import Url, is_url
from keras_resnet.data.dataset import Dataset
from keras_resnet.data.split import INDEX_ROW, Names, Split
from keras_resnet.data.store import version1
from keras_resnet.support import files, protobuf
from keras_resnet.support.console import progress
from keras_resnet.support.errors import UserError
from keras_resnet.support.parallel import chunks

DESCRIPTION = "dataset.json"
SHARD_BYTES = 128 << 20


def is_prepared(source: object) -> bool:
    if not isinstance(source, Path | Url) or not (source / DESCRIPTION).is_file():
        return False
    if isinstance(source, Url):
        return any(name.endswith(".index") for name in source.objects())
    return any(source.glob("*.index")) or files.is_ours("dataset", source / DESCRIPTION)


def write_dataset(dataset: Dataset, folder: Path, with_images: bool) -> None:
    """Into an empty folder. Without the images, the index points to where they lie now."""
    splits = {}
    for name, split in dataset.splits.items():
        index, shards = _write_records(split, name, folder) if with_images else _only_used_shards(split)
        (folder / f"{name}.index").write_bytes(index.data)
        with (folder / f"{name}.names").open("w", encoding="ascii", newline="") as names:
            for start in range(0, len(split), 10_000):
                part = json.dumps(split.name_array[start : start + 10_000].tolist(), separators=("\n", ":"))
                names.write(part[1:-1] + "\n")
        splits[name] = {"count": len(split), "shards": shards}
    description = {"class_ids": dataset.class_ids, "tag_sets": dataset.split().tag_sets, "splits": splits}
    description |= {
        key: getattr(dataset, key) for key in ("side", "levels", "held_out", "digest", "reading", "remarks")
    }
    (folder / DESCRIPTION).write_text(files.dump_json("dataset", description))


def _only_used_shards(split: Split) -> tuple[np.ndarray, list[str]]:
    index = split.index.copy()
    used, index["shard"] = np.unique(index["shard"], return_inverse=True)
    return index, [os.fsdecode(split.shards[i]) for i in used]


def _write_records(split: Split, name: str, folder: Path) -> tuple[np.ndarray, list[str]]:
    index = split.index.copy()
    count = min(math.ceil(index["size"].sum() / SHARD_BYTES), len(split))
    shards = [f"{name}-{i:05}-of-{count:05}.tfrecord" for i in range(count)]
    with progress(f"Writing {name}", len(split)) as bar:
        for number, rows in enumerate(np.array_split(np.arange(len(split)), count)):
            index["shard"][rows] = number
            with (folder / shards[number]).open("wb") as shard:
                for row in rows:
                    image, label = split.read(row), int(index["label"][row])
                    tags = label if split.tag_sets is None else list(split.tag_sets[label])
                    features = {"file_name": split.name_array[row].encode(), "label": tags, "image": image}
                    shard.write(protobuf.record(protobuf.example(features)))
                    index["offset"][row] = shard.tell() - protobuf.RECORD_FOOTER - len(image)  # the image comes last
                    bar.update()
    return index, shards


def read_dataset(folder: Path | Url) -> Dataset:
    description = files.parse_json("dataset", (folder / DESCRIPTION).read_bytes(), folder / DESCRIPTION)
    first_version = description.pop("version") == 1
    class_ids, tag_sets = tuple(description.pop("class_ids")), description.pop("tag_sets", None)
    row = version1.INDEX_ROW if first_version else INDEX_ROW
    splits = {
        name: Split(*_read_split(folder, name, row, **split), len(class_ids), tag_sets)
        for name, split in description.pop("splits").items()
    }
    dataset = Dataset(folder, str(folder), class_ids, splits, **description)
    if first_version:
        return version1.upgraded(dataset, description["held_out"])
    return replace(dataset, levels=dataset.levels and (dataset.levels[0], dataset.levels[1]))


def _read_split(folder: Path | Url, name: str, row: np.dtype, count: int, shards: list[str]) -> tuple[Any, Any, Any]:
    def incomplete(file: str) -> UserError:
        return UserError(f"{folder} is incomplete: {file} is missing or cut short")

    listed = {file: found.size for file, found in folder.objects().items()} if isinstance(folder, Url) else {}

    def size_of(file: str) -> int:
        path = folder / file
        return listed.get(file, 0) if isinstance(path, Url) else path.stat().st_size if path.is_file() else 0

    def content(file: str) -> bytes:
        return (folder / file).read_bytes() if size_of(file) else b""

    index = np.frombuffer(content(f"{name}.index"), row, size_of(f"{name}.index") // row.itemsize).copy()
    if len(index) != count or index["shard"].max() >= len(shards) or not index["size"].all():
        raise incomplete(f"{name}.index")
    ends = np.zeros(len(shards), np.uint64)
    np.maximum.at(ends, index["shard"], index["offset"] + index["size"])
    paths = list(map(os.fsencode, shards))
    for i, shard in enumerate(shards):
        if not is_url(paths[i]):  # the cache points into a bucket only as long as the listing of that stays the same
            paths[i] = os.fsencode(str(folder / shard))
            if size_of(shard) < ends[i]:
                raise incomplete(Path(shard).name)
    try:
        lines = io.BytesIO(content(f"{name}.names"))
        parts = [np.array(json.loads(b"[%s]" % b",".join(part)), Names) for part in chunks(lines, 10_000)]
    except (OSError, ValueError):
        parts = []
    if sum(map(len, parts)) != count:
        raise incomplete(f"{name}.names")
    return index, paths, np.concatenate(parts)
