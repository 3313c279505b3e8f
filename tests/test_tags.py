"""Several labels for an image, from the table to each export."""

import csv
import json
import sys

import keras
import numpy as np
import pytest
from sklearn import metrics

import keras_resnet
from keras_resnet import Classifier, UserError, evaluate, export, predict, read_run, train
from keras_resnet.inference.runtimes.saved_model import load_signatures
from tests.helpers import COLOURS, ROOT, SCRIPTS, cli, execute, other_python, randomize, write_tagged


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tags")
    tags = write_tagged(folder / "data", 120)
    train(folder / "data", folder / "run", model="resnet8", image_size=15, epochs=12, validation_fraction=0.25)
    export(folder / "run", folder / "out", folder / "data")
    return folder, tags


def test_the_run_learns_the_tags_and_each_artifact_chooses_them(tagged):
    folder, tags = tagged
    result, report = (
        read_run(folder / "run")["results"]["validation"],
        json.loads((folder / "out/report.json").read_text()),
    )
    assert result["mean_average_precision"] > 0.95 and set(result["classes"]) == set(COLOURS)
    assert len(report["artifacts"]) == 6 and len(report["thresholds"]) == 3
    for model in ["run", *(f"out/{artifact['path']}" for artifact in report["artifacts"].values())]:
        found = evaluate(folder / model, folder / "data")
        assert found.mean_average_precision == pytest.approx(result["mean_average_precision"], abs=0.01)
        right = [sorted(p.chosen) == tags[p.path.rpartition("/")[2]] for p in predict(folder / model, folder / "data")]
        assert np.mean(right) > 0.9
    assert "Each tag" in (folder / "run/report.html").read_text()


def with_two_tags(tagged):
    folder, tags = tagged
    return folder / "data" / next(name for name, own in tags.items() if own == ["blue", "red"])


def test_the_command_the_server_and_the_example_give_the_chosen_tags(tagged, tmp_path):
    folder, photo = tagged[0], with_two_tags(tagged)
    outputs = [cli("predict", folder / "run", photo, "--json", "--heatmaps", tmp_path / "maps").stdout]
    for model in ("out/tflite/int8.tflite", "out/onnx/int8.onnx"):
        outputs.append(execute(sys.executable, ROOT / "export/on_device.py", folder / model, photo).stdout)
    assert [sorted(json.loads(output)["chosen"]) for output in outputs] == [["blue", "red"]] * 3
    assert sorted(path.suffixes[0] for path in (tmp_path / "maps").iterdir()) == [".blue", ".red"]
    served = load_signatures(folder / "out/saved_model/1")["serving_default"]([photo.read_bytes()])
    assert served["chosen"].tolist() == [[True, False, True]]


def test_mediapipe_returns_the_tags(tagged):
    script, model = SCRIPTS / "classify_with_mediapipe.py", tagged[0] / "out/tflite/int8.tflite"
    output = execute("unshare", "-n", other_python("MEDIAPIPE_PYTHON"), script, with_two_tags(tagged), model).stdout
    assert sorted(name for name, score in json.loads(output).items() if score > 0.5) == ["blue", "red"]


def test_finetuning_and_the_audit(tagged, tmp_path):
    tags = write_tagged(tmp_path / "data", 100)
    model = train(tmp_path / "data", tmp_path / "run", model="resnet18", image_size=64, epochs=1, balance=True)
    found = [[dict(zip(p.labels, p.scores, strict=True))[c] for c in COLOURS] for p in model.predict(tmp_path / "data")]
    assert metrics.average_precision_score([[c in tags[name] for c in COLOURS] for name in sorted(tags)], found) > 0.95
    wrong, table = with_two_tags(tagged).name, tmp_path / "data/labels.csv"
    table.write_text(table.read_text().replace(f"\n{wrong},blue red", f"\n{wrong},green"))
    keras_resnet.audit(tmp_path / "data", tmp_path / "audit", "resnet18")
    first = next(csv.DictReader((tmp_path / "audit/audit.csv").read_text().splitlines()))
    assert (first["path"], first["problem"], first["suggestion"]) == (wrong, "label", "blue; red")


def own_model(activation):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, activation)]
    return randomize(keras.Sequential([keras.Input((8, 8, 3)), *layers]))


def test_a_users_logits_go_by_the_loss_or_are_asked_about(tmp_path):
    model, pixels = own_model(None), np.full((1, 8, 8, 3), 200, np.uint8)
    assert Classifier.from_model(own_model("sigmoid")).task.name == "multi-label"
    with pytest.raises(UserError, match="--multi-label"):
        export(model, tmp_path / "out")
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    model.save(tmp_path / "mine.keras")
    export(tmp_path / "mine.keras", tmp_path / "out", formats=["float32"], fit="stretch")
    (found,) = predict(tmp_path / "out", pixels)
    np.testing.assert_allclose(found.scores, np.sort(keras.ops.sigmoid(model(pixels))[0])[::-1], atol=1e-5)
