"""Sources in buckets. Each client has a loopback endpoint, made-up credentials, and no look-up of cloud metadata."""

import json
import shutil

import numpy as np
import pyarrow.fs
import pytest

import keras_resnet
from keras_resnet import UserError, open_dataset, prepare, read_run, train
from tests.data import storage
from tests.data.test_sources import write_records
from tests.helpers import encode, labels_of, texture, weights_of

SETTINGS = {"model": "resnet8", "image_size": 16, "crop": "resized", "epochs": 2, "batch_size": 32}


@pytest.fixture(scope="module")
def local(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("local")
    for split, shards, count in (("train", 4, 60), ("validation", 1, 8)):
        for shard in range(shards):
            labels = [shard if split == "train" else i % 4 for i in range(count)]
            rows = [{"image": encode(texture([shard, count, i])), "label": label} for i, label in enumerate(labels)]
            write_records(folder / "records" / f"{split}-{shard:05}-of-{shards:05}", rows)
    prepare(folder / "records", folder / "prepared")
    shutil.copytree(photos, folder / "my photos #1")
    shutil.make_archive(folder / "photos", "tar", photos)
    return folder


@pytest.fixture(scope="module")
def s3(local, tmp_path_factory):
    with (
        storage.seaweed(tmp_path_factory.mktemp("s3")) as port,
        storage.serving(storage.Relay(port)) as relay,
        pytest.MonkeyPatch.context() as patch,
    ):
        settings = {"ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}", "EC2_METADATA_DISABLED": "true"}
        settings |= {"ACCESS_KEY_ID": storage.KEY, "SECRET_ACCESS_KEY": storage.SECRET, "DEFAULT_REGION": "us-east-1"}
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        relay.client = pyarrow.fs.S3FileSystem(endpoint_override=settings["ENDPOINT_URL"], allow_bucket_creation=True)
        relay.client.create_dir("data")
        pyarrow.fs.copy_files(str(local), "data", destination_filesystem=relay.client)
        yield relay


def test_records_train_as_local_ones_do_through_dropped_connections_and_a_stop(s3, local, tmp_path):
    s3.drops = 2
    assert open_dataset("s3://data/records").digest == open_dataset(local / "records").digest
    assert not s3.drops

    def stop(_):
        raise KeyboardInterrupt

    s3.ranges.clear()
    s3.drops = 2
    with pytest.raises(KeyboardInterrupt):
        train("s3://data/records", tmp_path / "far", checkpoint_seconds=0, on_epoch=stop, **SETTINGS)
    of_training = [size for name, size in s3.ranges if "/train-" in name]
    assert not s3.drops and sum(size > 50_000 for size in of_training) >= 4
    s3.ranges.clear()
    train("s3://data/records/", tmp_path / "far", **SETTINGS)
    train(local / "records", tmp_path / "near", shuffle="pieces", **SETTINGS)
    np.testing.assert_array_equal(weights_of(tmp_path / "far"), weights_of(tmp_path / "near"))
    assert read_run(tmp_path / "far")["recipe"]["shuffle"] == "pieces"
    losses = [keras_resnet.evaluate(tmp_path / "far", data).loss for data in ("s3://data/prepared", local / "records")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_an_epoch_takes_one_request_for_each_piece(s3):
    batches = open_dataset("s3://data/records").train_batches(32, 72)
    s3.ranges.clear()
    assert np.bincount(np.concatenate([labels for _, labels in batches])).tolist() == [60] * 4
    assert sorted(name for name, _ in s3.ranges) == [f"/data/records/train-{i:05}-of-00004" for i in range(4)]


@pytest.mark.parametrize("name", ["prepared", "my photos #1", "photos.tar"])
def test_other_sources_read_as_local_ones_do(name, s3, local):
    far, near = open_dataset(f"s3://data/{name}"), open_dataset(local / name)
    assert (far.digest, labels_of(far)) == (near.digest, labels_of(near))
    assert far.split("train").read(0) == near.split("train").read(0)


def test_a_shard_that_goes_stops_the_run_with_its_name(s3, local, tmp_path):
    pyarrow.fs.copy_files(str(local / "prepared"), "data/going", destination_filesystem=s3.client)
    data = open_dataset("s3://data/going")
    s3.client.delete_file("data/going/train-00000-of-00001.tfrecord")
    with pytest.raises(UserError, match="cannot read s3://data/going/train-00000"):
        train(data, tmp_path / "run", weights="resnet18.a1_in1k", recipe="fast", image_size=72, steps=1)
    with pytest.raises(UserError, match="incomplete: train-00000"):
        open_dataset("s3://data/going")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("s3://data/nothing", "does not exist"),
        ("s3://key:secret@data/records", r"received 's3://\.\.\.@data/records'"),
        ("ftp://127.0.0.1/records", "gs://BUCKET/PATH or s3://BUCKET/PATH"),
    ],
)
def test_bad_addresses(source, message, s3):
    with pytest.raises(UserError, match=message):
        open_dataset(source)


def test_googles_client(s3, local, monkeypatch):
    """Google's XML interface, which the client speaks, is S3's but for the signatures."""
    s3.client.create_dir("public")
    pyarrow.fs.copy_files(str(local / "records"), "public/records", destination_filesystem=s3.client)
    address = f"127.0.0.1:{s3.server_address[1]}"
    account = dict.fromkeys(("private_key", "private_key_id", "client_email"), "made-up")
    account |= {"gcs_base_url": f"http://{address}", "disable_oauth": True}
    settings = {"SERVICE_ACCOUNT_KEY": json.dumps(account), "SKIP_SIGNATURE": "true", "ALLOW_HTTP": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"GOOGLE_{name}", value)
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, address)
    s3.drops = 2
    far = open_dataset("gs://public/records")
    assert far.digest == open_dataset(local / "records").digest and not s3.drops
    assert np.bincount(np.concatenate([labels for _, labels in far.train_batches(32, 72)])).tolist() == [60] * 4
