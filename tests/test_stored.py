"""What earlier releases wrote must open, whole. The samples in tests/stored are never regenerated."""

import json
import shutil

import numpy as np
import pytest

import keras_resnet
from tests.helpers import ROOT

STORED = ROOT / "tests" / "stored"


def assert_same_weights(resumed, finished):
    """BatchNorm's statistics are left out, since the release that finishes a run computes them anew."""
    for found, wanted in zip(resumed.trainable_weights, finished.trainable_weights, strict=True):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5)


def test_a_prepared_dataset_of_version_1_with_its_runs_and_export(tmp_path):
    folder = shutil.copytree(STORED / "1", tmp_path / "stored")
    expected = json.loads((folder / "expected.json").read_text())
    data = keras_resnet.open_dataset(folder / "dataset")
    assert {name: split.names for name, split in data.splits.items()} == expected["names"]
    for model in ("run", "export/tflite/float16.tflite"):
        scored = keras_resnet.evaluate(folder / model, data)
        np.testing.assert_allclose(scored.label_probability, expected["label_probability"], atol=5e-3)
    resumed = keras_resnet.train(data, folder / "unfinished", **expected["settings"])
    assert_same_weights(resumed.model, keras_resnet.load(folder / "run"))
    report = keras_resnet.export(folder / "run", folder / "export", formats=["saved_model"])
    assert report["artifacts"]["saved_model"]["path"] == "saved_model/1"
    assert (folder / "export/tflite/float16.tflite").exists()


@pytest.fixture(params=["1-from-photos", "2"])
def expected(request, tmp_path, monkeypatch):
    """Runs hold the whole path of their starting weights, in which the samples have HERE."""
    monkeypatch.chdir(folder := shutil.copytree(STORED / request.param, tmp_path / "stored"))
    for record in folder.glob("finetune*/run.json"):
        record.write_text(record.read_text().replace("HERE", folder.as_posix()))
    return json.loads((folder / "expected.json").read_text())


def test_models_give_the_same_answers_and_know_what_they_held_out(expected, tmp_path):
    for model, tolerance in (("scratch", 1e-5), ("export", 1e-5), ("export/tflite/int8.tflite", 0.05)):
        scores = [found.scores for found in keras_resnet.predict(model, "photos")]
        np.testing.assert_allclose(scores, expected["scores"], atol=tolerance)
        scored = keras_resnet.evaluate(model, "photos")
        assert (scored.count, scored.loss) == (expected["held_out"], pytest.approx(expected["loss"], abs=2 * tolerance))
    keras_resnet.train("photos", "more", weights="scratch", validation_fraction=0.6, unfreeze="head")
    assert keras_resnet.evaluate("more", "photos").count <= expected["held_out"]
    for dataset in tmp_path.glob("stored/dataset"):
        assert keras_resnet.evaluate("scratch", dataset).loss == pytest.approx(expected["loss"], abs=1e-5)


@pytest.mark.parametrize("name", ["scratch", "finetune"])
def test_unfinished_runs_resume(name, expected):
    finished = keras_resnet.train("photos", name, **expected["settings"][name])
    resumed = keras_resnet.train("photos", f"{name}-unfinished", **expected["settings"][name])
    assert_same_weights(resumed.model, finished.model)


def test_a_search_goes_on(expected):
    keras_resnet.tune("photos", "search", trials=2, **expected["settings"]["search"])
    first, second = (keras_resnet.read_run(f"search/trial-00{i}") for i in (1, 2))
    assert first["recipe"].items() >= expected["winner"].items() and first["data"]["sizes"] == second["data"]["sizes"]


@pytest.mark.parametrize("version", ["3", "4"])
def test_runs_that_shuffle_pieces_or_grow(version, tmp_path):
    folder, data = shutil.copytree(STORED / version, tmp_path / "stored"), STORED / "2" / "dataset"
    expected = json.loads((folder / "expected.json").read_text())
    assert keras_resnet.evaluate(folder / "scratch", data).loss == pytest.approx(expected["loss"], abs=1e-5)
    resumed = keras_resnet.train(data, folder / "scratch-unfinished", **expected["settings"])
    assert_same_weights(resumed.model, keras_resnet.load(folder / "scratch"))
