"""What earlier releases wrote must open, whole. The samples in tests/stored are never regenerated."""

import json
import shutil

import numpy as np
import pytest

import keras_resnet
from tests.helpers import ROOT

VERSIONS = sorted((ROOT / "tests" / "stored").iterdir())


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_datasets_runs_and_exports_open(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "stored")
    expected = json.loads((folder / "expected.json").read_text())
    data = keras_resnet.open_dataset(folder / "dataset")
    assert {name: split.names for name, split in data.splits.items()} == expected["names"]
    for model in ("run", "export/tflite/float16.tflite"):
        scored = keras_resnet.evaluate(folder / model, data)
        np.testing.assert_allclose(scored.label_probability, expected["label_probability"], atol=5e-3)
    resumed = keras_resnet.train(data, folder / "unfinished", **expected["settings"])
    # BatchNorm's statistics are left out, since the release that finishes a run computes them anew.
    finished = keras_resnet.load(folder / "run")
    for found, wanted in zip(resumed.model.trainable_weights, finished.trainable_weights, strict=True):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5)
    report = keras_resnet.export(folder / "run", folder / "export", formats=["saved_model"])
    assert report["artifacts"]["saved_model"]["path"] == "saved_model/1"
