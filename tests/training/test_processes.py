"""Runs that are killed, and runs on several devices and machines."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from keras_resnet import read_run, train
from keras_resnet.training.recipes import HEAVY_AUGMENTATION
from tests.helpers import CLI, SCRIPTS, execute, python, weights_of, write_tagged

KILLS = int(os.environ.get("KILLS", "2"))


def start(photos, out, settings, **environment):
    flags = [f"--{name}={value}" for name, value in settings.items()]
    command = [*CLI, "train", f"--data={photos}", f"--out={out}", "--checkpoint-seconds=0", *flags]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    )


def wait_for_a_new_checkpoint(run, process):
    def written():
        return [path.stat().st_mtime_ns for path in run.glob("checkpoints/train.safetensors")]

    before, deadline = written(), time.monotonic() + 200
    while written() == before:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_killed_run_ends_with_the_same_weights(photos, tmp_path):
    """Each step saves, so most kills land in a save. KILLS=20 runs the long version."""
    settings = {"model": "resnet8", "image_size": 24, "recipe": "modern", "crop": "resized", "steps": 30 * (KILLS + 2)}
    settings |= {"stochastic_depth": 0.3, "batch_size": 16, "accumulate": 2, **HEAVY_AUGMENTATION}
    train(photos, tmp_path / "alone", **settings)
    moments = random.Random(0)
    for number in [signal.SIGKILL] * KILLS + [signal.SIGTERM, signal.SIGINT]:
        with start(photos, tmp_path / "killed", settings) as process:
            wait_for_a_new_checkpoint(tmp_path / "killed", process)
            time.sleep(moments.uniform(0, 0.3))
            process.send_signal(number)
            errors = process.communicate()[1]
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number and "stopped and saved" in errors and "Traceback" not in errors
    train(photos, tmp_path / "killed", **settings)
    np.testing.assert_array_equal(weights_of(tmp_path / "killed"), weights_of(tmp_path / "alone"))
    losses = [[row["loss"] for row in read_run(tmp_path / name)["history"]] for name in ("killed", "alone")]
    assert losses[0] == losses[1]
    assert not list(tmp_path.rglob("*.partial"))


SYNCHRONISED = {
    "model": "resnet8",
    "image_size": 16,
    "recipe": "paper",
    "batch_size": 16,
    "precision": "float32",
    "sync_batch_norm": True,
    "calibrate": False,  # whose steps would hide how close two runs are
}


def test_two_logical_devices(photos, run, tmp_path):
    settings = SYNCHRONISED | {"steps": 3}
    write_tagged(tmp_path / "tagged", 40)
    execute(
        sys.executable, SCRIPTS / "two_devices.py", photos, tmp_path, json.dumps(settings), run, tmp_path / "tagged"
    )
    train(photos, tmp_path / "one", **settings)
    train(tmp_path / "tagged", tmp_path / "tags alone", **settings)
    train(photos, tmp_path / "tuned alone", weights=run, steps=3, batch_size=16, precision="float32", unfreeze="all")
    assert read_run(tmp_path / "tuned")["kept"] == "all"
    for name, tolerance in (("tags", 2e-3), ("tuned", 1e-4)):
        np.testing.assert_allclose(weights_of(tmp_path / name), weights_of(tmp_path / f"{name} alone"), atol=tolerance)
    assert read_run(tmp_path / "two")["environment"]["devices"] == "2 CPU devices under MirroredStrategy"
    np.testing.assert_allclose(weights_of(tmp_path / "two"), weights_of(tmp_path / "one"), atol=2e-3)
    np.testing.assert_allclose(weights_of(tmp_path / "xla"), weights_of(tmp_path / "plain"), atol=2e-3)
    one, two = (read_run(tmp_path / name)["history"][-1] for name in ("one", "two"))
    assert two["val_loss"] == pytest.approx(one["val_loss"], rel=1e-3)
    assert np.isfinite(read_run(tmp_path / "float16")["history"][-1]["loss"])


def test_all_of_jaxs_devices_give_what_one_gives(photos, run, tmp_path):
    code = """
import json, jax, keras_resnet
photos, out, settings, run = sys.argv[1:]
keras_resnet.train(photos, f"{out}/four", **json.loads(settings))
keras_resnet.train(photos, f"{out}/tuned", weights=run, steps=3, batch_size=16, precision="float32", unfreeze="all")
"""
    settings = SYNCHRONISED | {"steps": 3, "weights": str(run), "model": None, "grow": 0.7}
    python(code, photos, tmp_path, json.dumps(settings), run, KERAS_BACKEND="jax", JAX_NUM_CPU_DEVICES="4")
    train(photos, tmp_path / "one", **settings)
    train(photos, tmp_path / "tuned alone", weights=run, steps=3, batch_size=16, precision="float32", unfreeze="all")
    assert read_run(tmp_path / "four")["environment"]["devices"] == "4 CPU devices"
    for name, alone in (("four", "one"), ("tuned", "tuned alone")):
        np.testing.assert_allclose(weights_of(tmp_path / name), weights_of(tmp_path / alone), rtol=2e-3, atol=2e-3)
        ours, theirs = (read_run(tmp_path / folder)["history"][-1] for folder in (name, alone))
        assert ours["val_loss"] == pytest.approx(theirs["val_loss"], rel=1e-2)


def test_two_workers_survive_the_loss_of_one(photos, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    settings = SYNCHRONISED | {"steps": 24, "learning_rate": 0.001, "grow": 0.5}

    def worker(index):
        return start(
            photos,
            tmp_path / "two",
            settings,
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
        )

    workers = [worker(0), worker(1)]
    try:
        wait_for_a_new_checkpoint(tmp_path / "two", workers[0])
        workers[1].kill()
        workers[1].communicate()
        workers[1] = worker(1)
        errors = [process.communicate(timeout=240)[1] for process in workers]
    finally:
        for process in workers:
            process.kill()
    assert [process.returncode for process in workers] == [0, 0], errors
    assert "Resuming at step" in errors[0]
    train(photos, tmp_path / "one", **settings)
    np.testing.assert_allclose(weights_of(tmp_path / "two"), weights_of(tmp_path / "one"), atol=5e-3)
    one, two = (read_run(tmp_path / name)["history"][-1] for name in ("one", "two"))
    assert two["val_loss"] == pytest.approx(one["val_loss"], rel=1e-2)
