import json

import pytest

from keras_resnet import open_dataset
from keras_resnet.cli import commands
from tests.helpers import cli, python, write


@pytest.mark.parametrize("artifact", ["tflite/int8.tflite", "onnx/int8.onnx", "."])
def test_help_and_exported_files_need_no_tensorflow(artifact, exported, photos, held_out):
    code = "from keras_resnet.cli import main; main()"
    assert "--learning-rate" in python(code, "train", "--help", without=["tensorflow", "keras"])
    output = python(code, "predict", exported / artifact, photos / "red", "--json", without=["tensorflow", "keras"])
    assert [json.loads(line)["labels"][0] for line in output.splitlines()] == ["red"] * 30
    output = python(code, "evaluate", exported / artifact, "--data", photos, "--json", without=["tensorflow", "keras"])
    assert json.loads(output)["count"] == held_out


def test_evaluate_is_quiet(run, photos, held_out):
    done = cli("evaluate", run, "--data", photos, "--json")
    assert json.loads(done.stdout).items() >= {"count": held_out, "top1": 1.0, "balanced": 1.0}.items()
    assert all(line.startswith("Evaluating") for line in done.stderr.splitlines())


def test_prepare_reports_counts(photos, tmp_path):
    output = cli("prepare", photos, "--out", tmp_path / "out", "--validation_fraction=0.2").stdout
    counts = open_dataset(photos, validation_fraction=0.2).class_counts()["blue"]
    assert output.splitlines()[1].split() == ["blue", str(30 - counts["validation"]), str(counts["validation"])]


def test_predict_goes_on_past_a_broken_file_and_draws_heat_maps(run, photos, tmp_path):
    broken = write(tmp_path / "broken.jpg", "no")
    done = cli("predict", run, broken, photos / "red/red0.jpg", "--heatmaps", tmp_path / "maps", check=False)
    assert done.returncode == 1 and "broken.jpg: not an image" in done.stderr and "red0.jpg: red " in done.stdout
    assert [path.name for path in (tmp_path / "maps").iterdir()] == ["red0.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --data {tmp}/nowhere --out {tmp}/run", "does not exist"),
        ("train --data {photos} --out {tmp}/run --model resnet21", "unknown model 'resnet21'"),
        ("train --data {photos} --out {tmp}/run --model resnet8 --span 5", "received 5"),
        ("train --data {photos} --out {tmp}/run --epochs many", "invalid int value"),
        ("train --data {photos}", "--out"),
        ("prepare {tmp}/junk.keras --out {tmp}/run", "not a folder, a table or a whole tar or zip"),
        ("prepare {photos} --out {tmp}/junk.keras/run", "junk.keras"),
        ("evaluate {tmp}/junk.keras --data {photos}", "Keras cannot open"),
        ("predict {tmp}/junk.tflite {photos}", "LiteRT cannot open"),
        ("predict {tmp}/missing.tflite {photos}", "does not exist"),
        ("predict {photos} {photos}", "neither a run nor an export"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, photos, tmp_path):
    for name in ("junk.keras", "junk.tflite"):
        write(tmp_path / name, "junk")
    done = cli(*arguments.format(tmp=tmp_path, photos=photos).split(), check=False)
    assert done.returncode and not done.stdout and len(done.stderr.splitlines()) == 1 and message in done.stderr
    assert not (tmp_path / "run").exists()


def test_models_lists_costs_and_weights(monkeypatch, capsys):
    monkeypatch.setattr("keras_resnet.models.cost.LISTED", ("resnet18", "resnet110"))
    commands.models()
    rows = {name: rest for name, *rest in map(str.split, capsys.readouterr().out.splitlines())}
    assert rows["resnet18"] == ["224", "11,689,512", "1.81e9", "a1_in1k", "(71.5%),", "tv_in1k", "(69.8%)"]
    assert rows["resnet110"][:2] == ["32", "1,727,962"]
