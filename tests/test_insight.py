"""Unfamiliar images, embeddings and the audit, with pretrained features."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import keras_resnet
from keras_resnet import UserError, predict
from keras_resnet.cli.demo import write_sample
from tests.helpers import cli, encode, snapshot, texture, write


@pytest.fixture(scope="module")
def fashion(tmp_path_factory):
    """Three classes of the demo's sample, 50 images each to train on."""
    sample, folder = tmp_path_factory.mktemp("sample"), tmp_path_factory.mktemp("fashion")
    write_sample(sample)
    for name in ("trouser", "sneaker", "bag"):
        for i, path in enumerate(sorted((sample / "train" / name).iterdir())[:80]):
            write(folder / ("train" if i < 50 else "new") / name / path.name, path.read_bytes())
    return folder


def test_other_subjects_are_unfamiliar_to_the_model_and_its_exports(fashion, tmp_path):
    keras_resnet.train(fashion / "train", tmp_path / "run", model="resnet18", unfreeze="head", validation_fraction=0.3)
    keras_resnet.export(tmp_path / "run", tmp_path / "out", formats=["float16", "onnx_float32"])
    for model in ("run", "out/tflite/float16.tflite", "out/onnx/float32.onnx"):
        assert all(found.unfamiliar for found in predict(tmp_path / model, list(map(texture, range(10)))))
        assert np.mean([found.unfamiliar for found in predict(tmp_path / model, fashion / "new")]) < 0.1


def test_embeddings_are_the_pooled_features(run, exported, photos, tmp_path):
    cli("embed", run, photos / "red", "--out", tmp_path / "red.npz")
    stored, classifier = np.load(tmp_path / "red.npz"), keras_resnet.Classifier.load(run)
    pixels = np.stack([classifier.crop.apply(Image.open(path)) for path in stored["paths"]])
    pooled = type(classifier.model)(classifier.model.input, classifier.model.get_layer("avg_pool").output)
    for found in (stored["embeddings"], keras_resnet.embed(exported, photos / "red")):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, pooled(pixels), atol=1e-4)


def test_the_audit_finds_what_was_planted(fashion, tmp_path):
    data = shutil.copytree(fashion / "train", tmp_path / "data")
    shutil.move(data / "bag/003.png", data / "trouser/=wrong.png")
    write(data / "sneaker/again.jpg", encode(Image.open(data / "sneaker/005.png").resize((56, 56))))
    write(data / "bag/<b>odd.png", encode(texture(0), "PNG"))
    cli("audit", "--data", data, "--out", tmp_path / "audit", "--model", "resnet18")
    rows = list(csv.DictReader((tmp_path / "audit/audit.csv").read_text().splitlines()))
    first = {row["problem"]: (row["path"], row["suggestion"]) for row in reversed(rows)}
    assert first["label"] == ("trouser/=wrong.png", "bag") and first["outlier"] == ("bag/<b>odd.png", "")
    assert ("sneaker/again.jpg", "sneaker/005.png") in [(row["path"], row["suggestion"]) for row in rows]
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert "&lt;b&gt;odd.png" in (tmp_path / "audit/audit.html").read_text()
    before = snapshot(tmp_path / "audit")
    with pytest.raises(UserError, match="not empty"):
        keras_resnet.audit(data, tmp_path / "audit")
    assert snapshot(tmp_path / "audit") == before
