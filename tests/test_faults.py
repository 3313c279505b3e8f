"""Damaged files, full disks, closed pipes, and libraries that lack a part or crash."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import keras_resnet
from keras_resnet import UserError, open_dataset, predict, read_run
from tests.helpers import CLI, execute, python, write

DAMAGE = {
    "half": lambda data: data[: len(data) // 2],
    "without its end": lambda data: data[:-30],
    "zeroed": lambda data: bytes(len(data)),
    "zeroed inside": lambda data: data[: len(data) // 2] + bytes(4096) + data[len(data) // 2 + 4096 :],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "name", ["model.keras", "tflite/float32.tflite", "onnx/float32.onnx", "saved_model/1/saved_model.pb"]
)
def test_a_damaged_model_is_refused(name, damage, run, exported, photos, tmp_path):
    path = shutil.copytree(run if name == "model.keras" else exported, tmp_path / "copy") / name
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(UserError, match=r"damaged|cannot open|cut short") as raised:
        list(predict(path.parent if path.suffix == ".pb" else path, photos / "red/red0.jpg"))
    assert "\n" not in str(raised.value)


def test_an_onnx_file_cut_anywhere_in_its_metadata_is_refused(exported, photos, tmp_path):
    content = (exported / "onnx/int8.onnx").read_bytes()
    for lost in range(1, 40):
        with pytest.raises(UserError):
            predict(write(tmp_path / f"{lost}.onnx", content[:-lost]), photos / "red/red0.jpg")


def test_a_run_without_its_model(run, photos, tmp_path):
    (shutil.copytree(run, tmp_path / "run") / "model.keras").unlink()
    with pytest.raises(UserError, match=r"has lost its model\.keras"):
        keras_resnet.evaluate(tmp_path / "run", photos)


@pytest.mark.parametrize(
    "command", ["prepare {photos} --out {disk}", "evaluate {out} --data {photos}", "export {run} --out {disk}"]
)
def test_a_full_disk_gets_one_line_and_nothing_half_made(command, run, exported, photos, tmp_path):
    if subprocess.run(["sh", "-c", "unshare -m true"], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")
    words = command.format(photos=photos, run=run, out=exported, disk=tmp_path).split()
    script = 'mount -t tmpfs -o size=40k tmpfs "$0"; "$@"; status=$?; ls "$0"; exit $status'
    cache = {"KERAS_RESNET_CACHE": str(tmp_path / ".cache")}
    done = execute("unshare", "-m", "sh", "-c", script, tmp_path, *CLI, *words, check=False, **cache)
    assert done.returncode == 1 and not done.stdout and "Traceback" not in done.stderr
    assert "No space left on device" in done.stderr.splitlines()[-1]


def test_training_outlives_the_reader_of_its_output(photos, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    flags = [f"--data={photos}", f"--out={tmp_path}", "--model=resnet8", "--image-size=8", "--epochs=2"]
    assert subprocess.run([*CLI, "train", *flags], stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    assert len(read_run(tmp_path)["history"]) == 2


def test_heat_maps_inside_a_source_are_no_class_and_bare_names_are_images(run, photos, tmp_path):
    from keras_resnet.insight.heatmaps import write_heatmaps

    source = shutil.copytree(photos, tmp_path / "source")
    bare = write(source / "red" / "photo", (photos / "red/red0.jpg").read_bytes())
    write_heatmaps(keras_resnet.Classifier.load(run), [str(bare)], source / "maps")
    assert open_dataset(source).class_ids == ("blue", "green", "red")
    assert len(list(predict(run, source))) == 91


def test_a_native_crash_names_the_log_that_has_its_reason():
    code = """
import os
from keras_resnet import cli
cli.commands.models = lambda: (os.write(2, b"CUDA is unwell"), os.abort())
cli.main()
"""
    done = execute(sys.executable, "-c", code, "models", check=False)
    log = Path(re.search(r"crashed.*logged to (.*)", done.stderr)[1])
    assert "CUDA" not in done.stderr and log.read_text() == "CUDA is unwell"
    log.unlink()


def test_private_interfaces_may_go(tmp_path):
    code = """
import keras, numpy, tensorflow as tf
del tf.lite
sys.modules.update(dict.fromkeys(["tensorflow.python.eager.record", "tensorflow.lite.python.convert_phase"]))
import keras_resnet
model = keras_resnet.create_model("resnet10", weights=None, input_shape=(16, 16, 3), classes=2)
model.compile(keras.optimizers.SGD(1e-9), "sparse_categorical_crossentropy")
model.train_on_batch(numpy.random.default_rng(0).integers(0, 256, (2, 16, 16, 3)), numpy.arange(2))
print(*keras_resnet.export(model, sys.argv[1])["artifacts"])
"""
    assert python(code, tmp_path) == "saved_model\n"
