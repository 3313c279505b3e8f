"""What a user with GPUs meets, as far as it can be shown without one."""

import os
import platform
import sys

import numpy as np
import pytest
import tensorflow as tf

from keras_resnet import UserError, read_run, train
from keras_resnet.support import hardware
from keras_resnet.training.learner import Learner
from keras_resnet.training.replicas import on_tensorflow
from tests.helpers import python, weights_of, write

SETTINGS = {"model": "resnet8", "image_size": 16, "epochs": 2, "batch_size": 32, "precision": "float32"}


def fit_only(images, monkeypatch):
    """Stands in for a GPU that holds no more than this many images in a step."""

    def call(self, batch, training=False):
        if training and batch.shape[0] > images:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        return self.logits(batch, training=training)

    monkeypatch.setattr(Learner, "call", call)


def test_a_batch_that_does_not_fit_is_split(photos, tmp_path, monkeypatch, capsys):
    def stop(_):
        raise KeyboardInterrupt

    train(photos, tmp_path / "asked", accumulate=4, **SETTINGS)
    fit_only(8, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path / "split", checkpoint_seconds=0, on_epoch=stop, **SETTINGS)
    assert "ran out of memory with 16 images, so it takes 8 at a time" in capsys.readouterr().err
    train(photos, tmp_path / "split", **SETTINGS)
    np.testing.assert_array_equal(weights_of(tmp_path / "split"), weights_of(tmp_path / "asked"))
    assert read_run(tmp_path / "split")["recipe"]["accumulate"] == 4
    fit_only(0, monkeypatch)
    with pytest.raises(UserError, match="smaller --image-size"):
        train(photos, tmp_path / "never", **SETTINGS | {"batch_size": 2})


def test_the_loss_is_not_fetched_at_every_step(photos, tmp_path, monkeypatch):
    taken, take = [], Learner.take_figures
    monkeypatch.setattr(Learner, "take_figures", lambda self: taken.append(len(self.figures)) or take(self))
    train(photos, tmp_path, model="resnet8", image_size=8, batch_size=2, steps=36)
    assert [count for count in taken if count] == [16, 16, 4]
    assert read_run(tmp_path)["environment"]["devices"] == "the CPU"


def test_a_card_that_cannot_be_used_is_named_with_the_remedy(tmp_path, monkeypatch):
    write(tmp_path / "nvidia-smi", "#!/bin/sh\necho Tesla T4\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert all(words in hardware.unused_card() for words in ("Tesla T4", "pip install 'tensorflow[and-cuda]'"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hardware.unused_card() is None


def test_onednn_never_takes_its_reference_code_for_one_image_or_a_tiny_feature_map():
    code = """
import numpy as np, keras_resnet
model = keras_resnet.create_model("resnet8", weights=None)
images = np.random.default_rng(0).integers(0, 255, (2, 32, 32, 3), np.uint8)
for answers in (model, lambda some: keras_resnet.embed(model, some)):
    np.testing.assert_allclose(answers(images[:1]), answers(images)[:1], rtol=1e-3, atol=1e-3)

import tensorflow as tf
from keras_resnet.inference.folded import Folded
model = keras_resnet.create_model("resnet8", weights=None, input_shape=(8, 4, 3))
for forward in (model, Folded(model, learns=True)):
    @tf.function(autograph=False)
    def gradients(x):
        with tf.GradientTape() as tape:
            loss = forward(x)[:, 0]
        return tape.gradient(loss, model.trainable_weights)
    gradients(tf.ones((2, 8, 4, 3)))
"""
    log = python(code, TF_ENABLE_ONEDNN_OPTS="1", ONEDNN_VERBOSE="1")
    assert ",convolution,ref" not in log and (",convolution," in log or platform.machine() != "x86_64")


def test_xla_stays_off_with_op_determinism(monkeypatch):
    assert on_tensorflow.xla_works()
    monkeypatch.setattr(sys.modules["tensorflow.python.framework.config"], "is_op_determinism_enabled", lambda: True)
    assert not on_tensorflow.xla_works()
