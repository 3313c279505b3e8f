import json
import signal
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import keras_resnet
from keras_resnet.support import hardware
from keras_resnet.support.errors import Interrupted
from pipelines import architecture, degradation, imagenet, shortcuts, span, why
from tests.data.test_sources import write_ilsvrc
from tests.helpers import python, write_classes


@pytest.fixture(scope="module")
def conduct(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    write_classes(folder / "data" / "train", 5, size=(8, 8))
    write_classes(folder / "data" / "test", 2, start=9, size=(8, 8))

    def run(study, *flags):
        training = [] if study is architecture else [f"--data={folder / 'data'}", "--steps=2"]
        study.main([f"--out={folder}", *training, *flags])
        name = study.__name__.rpartition(".")[2]
        assert np.asarray(Image.open(folder / f"{name}.png")).std() > 5
        return json.loads((folder / f"{name}.json").read_text())

    return run


def test_degradation_and_its_resumption(conduct):
    results = conduct(degradation, "--depths=8", "--seeds=2")
    found = [(run["recipe"]["model"], run["recipe"]["seed"], run["curves"]["step"]) for run in results["runs"]]
    assert found == [("plain8", 0, [1, 2]), ("resnet8", 0, [1, 2]), ("resnet8", 1, [1, 2])]
    assert {run["recipe"]["warmup"] for run in results["runs"]} == {0.1}
    assert conduct(degradation, "--depths=8", "--seeds=2") == results


@pytest.mark.parametrize(("job", "words"), [(degradation, ["--data=images"]), (imagenet, ["images"])])
def test_a_job_that_is_stopped_says_so_in_one_line(job, words, tmp_path, monkeypatch, capsys):
    (tmp_path / "data").mkdir()  # so there is nothing to prepare
    monkeypatch.setattr(keras_resnet, "train", Mock(side_effect=Interrupted("stopped and saved", signal.SIGTERM)))
    with pytest.raises(SystemExit) as ended:
        job.main([*words, f"--out={tmp_path}"])
    assert (ended.value.code, capsys.readouterr().err) == (143, "stopped and saved\n")


@pytest.mark.skipif("avx2" not in hardware.cpu_features(), reason="TensorFlow's default is kept on this CPU")
def test_a_job_turns_onednn_on_before_tensorflow_loads():
    code = "import os; del os.environ[sys.argv[1]]; import pipelines; print(os.environ[sys.argv[1]], *sys.modules)"
    setting, *modules = python(code, "TF_ENABLE_ONEDNN_OPTS").split()
    assert setting == "1" and "tensorflow" not in modules


def test_why(conduct):
    for network in conduct(why, "--depths=8")["networks"]:
        assert (
            len(network["responses"]) == len(network["initial_gradients"]) == 7 and min(network["final_gradients"]) > 0
        )


def test_shortcuts(conduct):
    a, b, c, _ = (run["parameters"] for run in conduct(shortcuts, "--depth=8", "--seeds=1")["runs"])
    assert (b - a, c - b) == (16 * 32 + 32 * 64 + 2 * 96, 16 * 16 + 2 * 16)


def test_span(conduct):
    one, two, again = conduct(span, "--depths=8", "--seeds=2", "--spans", "1", "2")["runs"]
    assert (again["span"], again["recipe"]["seed"]) == (2, 1)
    assert (one["recipe"]["span"], one["parameters"]) == (1, two["parameters"])


def test_architecture(conduct):
    graphs = conduct(architecture)["graphs"]
    assert [len(graph["boxes"]) for graph in graphs.values()] == [16 + 5, 34 + 2, 34 + 2]
    skips = graphs["ResNet-34 B"]["shortcuts"]
    assert [skip["to"] - skip["from"] for skip in skips] == [2] * 16 and sum(
        not skip["identity"] for skip in skips
    ) == 3


def test_imagenet_from_the_archives_to_a_release(tmp_path, capsys):
    downloads = write_ilsvrc(tmp_path / "downloads", 8)
    imagenet.main(
        [str(downloads), f"--out={tmp_path}", "--model=resnet10", "--recipe=paper", "--image-size=72", "--epochs=2"]
    )
    assert json.loads(capsys.readouterr().out)["ten-crop"]["count"] == 2
    assert (tmp_path / "release" / "labels.txt").read_text() == "tench\nsea_snake\n"
