"""The shuffle for shards that lie far away."""

import tempfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given, strategies as st

from keras_resnet import Crop, open_dataset
from keras_resnet.data.blobs import Blob
from keras_resnet.data.feed import pieces
from keras_resnet.data.feed.augmentation import Augmentation
from keras_resnet.data.feed.batches import Share, TrainingBatches
from keras_resnet.data.feed.streams import stream
from keras_resnet.data.split import INDEX_ROW, Split
from tests.data.test_sources import write_records
from tests.helpers import encode, texture


def class_ordered(count, classes, shards, size=110_000):
    """An index like that of ImageNet's records, without the images."""
    index, numbers = np.zeros(count, INDEX_ROW), np.arange(count)
    index["label"], index["shard"] = numbers * classes // count, numbers * shards // count
    index["offset"] = (numbers - np.searchsorted(index["shard"], index["shard"])) * (size + 100)
    index["size"], index["height"], index["width"] = size, 375, 500
    return Split(index[np.random.default_rng(0).permutation(count)], [b""] * shards, np.zeros(count), classes)


def in_pieces(split, batch_size, share=Share()):  # noqa: B008
    return TrainingBatches(split, batch_size, Crop(8), Augmentation(), 0, in_pieces=True, share=share)


def test_batches_of_imagenets_class_ordered_shards_have_many_classes():
    """A full shuffle gives 226 classes in 256 images, and reading the shards as they lie gives one."""
    split = class_ordered(1_281_167, 1000, 1024)
    batches = in_pieces(split, 256)
    steps = [*range(0, 5005, 50), 5004, 5005]
    classes = [len(set(split.index["label"][batches.plan(step).rows])) for step in steps]
    assert min(classes) > 130 and np.mean(classes) > 150


@given(st.integers(100, 3000), st.integers(1, 3), st.integers(1, 3), st.integers(0, 2))
def test_an_epoch_has_each_image_and_workers_have_pieces_of_their_own(count, workers, turns, epoch):
    split, parts = class_ordered(count, 10, 7, size=1_000_000), 2 * workers * turns  # two devices on each
    batches = in_pieces(split, 4 * parts, Share(0, workers, turns))
    rows = [[] for _ in range(workers)]
    for step in range(epoch * batches.steps_per_epoch, (epoch + 1) * batches.steps_per_epoch):
        for part in range(parts):
            rows[part // 2 % workers] += batches.plan(step, part, parts).rows.tolist()
    assert set(np.concatenate(rows)) == set(range(count))
    numbers = pieces.Pieces(split).number_of
    read = sum(len(set(numbers[own])) for own in rows)
    assert read <= numbers.max() + 1 + workers + 4 * parts  # where shares meet, and what tops up the last batch


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    for shard in range(4):
        rows = [{"image": encode(texture([shard, i], (40, 32))), "label": shard} for i in range(150)]
        write_records(folder / f"train-{shard:05}-of-00004", rows)
    return folder


@pytest.mark.parametrize("memory", [1 << 30, 0], ids=["in threads", "in processes"])
def test_each_piece_is_read_once_and_any_step_can_be_the_first(memory, records, tmp_path, monkeypatch):
    split = open_dataset(records, validation_fraction=0).split("train")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("keras_resnet.data.feed.batches.MEMORY_BYTES", memory)
    if memory:  # other processes would not know
        monkeypatch.setattr(pieces, "PIECE_BYTES", 8000)
        monkeypatch.setattr(pieces, "MIXED_PIECES", 16)
    batches = TrainingBatches(split, 7, Crop(8), Augmentation(mixup=1, erasing=0.5), 0, fill=False, in_pieces=True)
    reads, read = [], Blob.read
    monkeypatch.setattr(Blob, "read", lambda blob: reads.append(blob.path) or read(blob))
    epoch = list(stream(batches, range(86)))
    count = batches.pieces.number_of.max() + 1
    assert count <= sum(path in split.shards for path in reads) <= count + 8  # two mixtures may share one
    for step in (0, 37, 85):
        np.testing.assert_equal(batches.batch(step), epoch[step])
    np.testing.assert_equal(next(stream(batches, range(37, 86))), epoch[37])
    assert len(epoch[-1][0]) == 5 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("kind", "far"), [("ext4", False), ("nfs4", True), ("fuse.gcsfuse", True), ("fuseblk", False)])
def test_network_disks_count_as_far(kind, far, records, monkeypatch):
    mounts = [SimpleNamespace(mountpoint=str(at), fstype=of, opts="rw") for at, of in (("/", "nfs"), (records, kind))]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert open_dataset(records, validation_fraction=0).split("train").is_far == far
