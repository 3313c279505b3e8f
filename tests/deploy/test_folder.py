"""At every moment an export's folder is one model."""

import json
import shutil

import numpy as np
import pytest

import keras_resnet
from keras_resnet import UserError, export, predict
from keras_resnet.deploy import formats
from keras_resnet.deploy.lite.graph import LiteGraph
from keras_resnet.support import files
from tests.helpers import snapshot, write

RENAMED = ["sky", "grass", "rose"]


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "export")


def answers(folder, photos):
    """What each artifact, and the list of labels, calls a red photo."""
    models = [folder, folder / "saved_model", *folder.glob("*/*.tflite"), *folder.glob("*/*.onnx")]
    found = {next(predict(model, photos / "red/red0.jpg")).labels[0] for model in models}
    return found | {(folder / "labels.txt").read_text().split()[2]}


def contents(folder):
    return {path: content for path, (_, content) in snapshot(folder).items()}


def test_another_model_replaces_every_format_or_none(run, folder, photos):
    before = contents(folder)
    with pytest.raises(UserError, match=r"holds 'tflite/int8\.tflite'.* needs --data"):
        export(run, folder, formats=["float32"], class_ids=RENAMED)
    assert contents(folder) == before
    export(run, folder, photos, formats=["float32"], class_ids=RENAMED)
    assert answers(folder, photos) == {"rose"} and set(before) < set(contents(folder))


def test_formats_are_added_for_the_same_model(run, photos, tmp_path):
    export(run, tmp_path, photos, formats=["int8"])
    int8 = (tmp_path / "tflite/int8.tflite").read_bytes()
    assert next(predict(tmp_path, photos / "red/red0.jpg")).labels[0] == "red"
    export(run, tmp_path, formats=["float16"])
    assert (tmp_path / "tflite/int8.tflite").read_bytes() == int8
    assert set(json.loads((tmp_path / "report.json").read_text())["artifacts"]) == {"int8", "float16"}


def test_labels_in_another_order_are_refused(run, tmp_path):
    with pytest.raises(UserError, match="'red' in place 1, and the model has it in place 3"):
        export(run, tmp_path, class_ids=["red", "green", "blue"])


def test_a_failed_artifact_is_not_published_and_a_users_change_is_kept(run, photos, tmp_path, monkeypatch):
    def spoilt(content, _):
        graph = LiteGraph(content)
        head = graph.head()
        head.inputs[1] = graph.new_tensor(head.inputs[1], np.float32, -graph.constant(head.inputs[1]))
        return graph

    monkeypatch.setattr(formats, "quantize", spoilt)
    with pytest.raises(UserError, match=r"int8 was not published: it agrees on 0\.0%"):
        export(run, tmp_path, photos, formats=["saved_model", "float32", "int8"], bfloat16=True)
    assert sorted(path.name for path in tmp_path.glob("[st]*/*")) == ["1", "float32.tflite"]
    write(tmp_path / "labels.txt", "my own\n")
    with pytest.raises(UserError, match=r"labels\.txt was changed"):
        export(run, tmp_path)


def test_no_moment_of_a_replacement_shows_two_models(run, photos, tmp_path, monkeypatch):
    export(run, tmp_path, formats=["float32", "onnx_float32"])
    publish, seen = files.publish, []

    def watched(draft, target):
        publish(draft, target)
        models = [*tmp_path.glob("tflite/*.tflite"), *tmp_path.glob("onnx/*.onnx")]
        seen.append({next(keras_resnet.predict(model, photos / "red/red0.jpg")).labels[0] for model in models})

    monkeypatch.setattr(files, "publish", watched)
    export(run, tmp_path, formats=["float32"], class_ids=RENAMED)
    assert (seen[0], seen[-1]) == ({"red"}, {"rose"}) and max(map(len, seen)) == 1


def test_real_names_stay_as_they_are(run, tmp_path):
    names = ["a", "A", "\u0645\u06cc\u200c\u0631\u0648\u0645"]
    export(run, tmp_path, formats=["float16"], class_ids=names)
    assert (tmp_path / "labels.txt").read_text("utf-8").splitlines() == names
    assert (tmp_path / "labels.txt").read_bytes() in (tmp_path / "tflite/float16.tflite").read_bytes()
