import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies as st
from PIL import Image

from keras_resnet import UserError, open_dataset, prepare
from keras_resnet.data.store import prepared, shelf
from keras_resnet.images import decoding as images
from tests.helpers import encode, picture, write, write_classes


def test_tensorflow_reads_the_shards(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(prepared, "SHARD_BYTES", 20_000)
    monkeypatch.setattr(shelf, "_MANY", 10)  # through worker processes
    data = prepare(photos, tmp_path / "out")
    shards = sorted(map(str, data.location.glob("train-*.tfrecord")))
    features = [
        tf.train.Example.FromString(record.numpy()).features.feature for record in tf.data.TFRecordDataset(shards)
    ]
    assert len(shards) > 2 and len(features) == data.sizes["train"]
    for feature in features:
        name = feature["file_name"].bytes_list.value[0].decode()
        assert feature["image"].bytes_list.value[0] == (photos / name).read_bytes()
        assert data.class_ids[feature["label"].int64_list.value[0]] == name.partition("/")[0]


def test_leaks_and_broken_files_are_named(tmp_path):
    write_classes(tmp_path / "train", 3)
    write(tmp_path / "val/red/same.jpg", (tmp_path / "train/red/red0.jpg").read_bytes())
    write(tmp_path / "train/red/cut.jpg", encode(picture(0, (200, 200)))[:1500])
    data = open_dataset(tmp_path)
    assert data.sizes == {"train": 9, "validation": 1}
    assert data.remarks["leaked"]["examples"] == ["train/red/red0.jpg = val/red/same.jpg"]
    assert data.remarks["unreadable"]["examples"][0].startswith("train/red/cut.jpg: damaged")


def test_a_mostly_unreadable_source_stops_and_leaves_nothing(tmp_path):
    source = write_classes(tmp_path / "source", 2)
    for i in range(4):
        write(source / "red" / f"page{i}.jpg", "<html>")
    with pytest.raises(UserError, match="4 of the 10 images"):
        prepare(source, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]


def test_an_existing_folder_is_left_alone(photos, tmp_path):
    write(tmp_path / "notes.txt", "mine")
    with pytest.raises(UserError, match="not empty"):
        prepare(photos, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_cache_is_reused_and_never_stale(tmp_path):
    write_classes(tmp_path, 3)
    image = write(tmp_path / "red" / "x.bmp", encode(picture(1), "BMP"))
    seen = [open_dataset(tmp_path)]
    assert open_dataset(tmp_path).location == seen[0].location
    before = image.stat()
    image.write_bytes(encode(picture(2), "BMP"))  # the same size, and with its old time put back
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    seen.append(open_dataset(tmp_path))
    shutil.move(image, tmp_path / "blue")
    seen.append(open_dataset(tmp_path))
    (tmp_path / "blue" / "x.bmp").unlink()
    seen.append(open_dataset(tmp_path))
    assert len({data.digest for data in seen}) == 4


@given(st.integers(120, 700), st.integers(-2, 2) | st.integers(-100, 100), st.integers(1, 8))
def test_stored_copies_are_upright_small_and_indexed_at_their_size(tmp_path_factory, width, more, orientation):
    folder = tmp_path_factory.mktemp("large")
    original = encode(picture(0, (width, width + more)), orientation=orientation)
    split = prepare(([original] * 2, ["a", "b"]), folder / "out", side=64).split("train")
    stored, shown = images.open_image(split.read(0)), images.decode(original)
    assert min(stored.size) == min(64, *shown.size) and stored.size == (
        split.index["width"][0],
        split.index["height"][0],
    )
    assert stored.width / stored.height == pytest.approx(shown.width / shown.height, rel=0.01)
    assert np.abs(np.asarray(stored, int) - np.asarray(shown.resize(stored.size, Image.Resampling.BICUBIC))).mean() < 4


def test_one_more_photo_is_all_that_is_prepared(tmp_path, monkeypatch):
    def cached_bytes():
        return sum(path.stat().st_size for path in open_dataset(tmp_path).location.parent.glob("*.pack"))

    write_classes(tmp_path, 10)
    before, checked, check_all = cached_bytes(), [], shelf.check_all
    monkeypatch.setattr(shelf, "check_all", lambda orders: checked.extend(orders) or check_all(orders))
    added = write(tmp_path / "red" / "new.jpg", encode(picture(77)))
    (tmp_path / "red" / "red0.jpg").rename(tmp_path / "red" / "renamed.jpg")
    assert cached_bytes() < 1.1 * before and {os.fsdecode(order.blob.path) for order in checked} == {str(added)}


@pytest.mark.parametrize("pattern", ["*.pack", "shelf.npz", "*/train.index", "*/*.json", "*/*.names", "*.*"])
@pytest.mark.parametrize("zeroed", [False, True])
def test_a_damaged_cache_is_rebuilt(pattern, zeroed, tmp_path):
    first = open_dataset(write_classes(tmp_path, 4))
    images = [first.split("train").read(i) for i in range(first.sizes["train"])]
    for path in first.location.parent.glob(pattern):
        path.write_bytes(bytes(path.stat().st_size) if zeroed else path.read_bytes()[:50])
    again = open_dataset(tmp_path)
    assert again.digest == first.digest and [again.split("train").read(i) for i in range(len(images))] == images


def test_an_empty_folder_is_filled_and_not_replaced(photos, tmp_path, monkeypatch):
    """It may be a mount point or the working directory, and on Windows no rename replaces a folder."""
    monkeypatch.chdir(tmp_path)
    inode = tmp_path.stat().st_ino
    sizes = prepare(photos, ".").sizes
    assert tmp_path.stat().st_ino == inode and open_dataset(".").sizes == sizes
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(".")]


def test_larger_crops_get_larger_copies(tmp_path):
    source = write_classes(tmp_path / "in", 1, size=(300, 200))
    assert open_dataset(source, side=64).with_side(150, 128).split("train").index["height"].tolist() == [150] * 3
    with pytest.raises(UserError, match="--side 320"):
        prepare(source, tmp_path / "out", side=64).train_batches(image_size=224)


def test_incomplete_or_newer_datasets_are_refused(photos, tmp_path):
    folder = prepare(photos, tmp_path / "out").location
    next(folder.glob("train-*")).write_bytes(b"")
    with pytest.raises(UserError, match="cut short"):
        open_dataset(folder)
    write(folder / "dataset.json", '{"format": "dataset", "version": 99}')
    with pytest.raises(UserError, match="newer keras-resnet"):
        open_dataset(folder)
