"""The first weights, and the growing images, of a run without pretrained weights."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.decomposition import PCA

import keras_resnet
from keras_resnet import Crop, UserError, open_dataset, read_run, train
from keras_resnet.training.growing import legs
from keras_resnet.training.initial_weights import copying_kernel, whitening_kernel
from keras_resnet.training.job import Job
from keras_resnet.training.learner import Learner
from tests.helpers import texture, weights_of


@given(st.integers(8, 600), st.integers(8, 600), st.integers(1, 10**6), st.floats(0, 0.999))
def test_images_only_grow_and_the_last_step_has_the_models_own_crop(height, width, steps, grow):
    crop = Crop((height, width), fit="pad")
    stops, crops = zip(*legs(crop, steps, grow), strict=True)
    assert stops[0] <= stops[1] <= grow * steps < stops[2] == steps
    assert (np.diff([one.shape for one in crops], axis=0) >= 0).all()
    assert crops[-1] == crop and {one.fit for one in crops} == {"pad"}


def test_a_growing_run_resumes_exactly_at_each_size(photos, tmp_path, monkeypatch, capsys):
    def stop(_):
        raise KeyboardInterrupt

    def call(self, images, training=False):
        traced[training].append(images.shape[1])
        return self.logits(images, training=training)

    settings = {"model": "resnet8", "image_size": 32, "crop": "resized", "epochs": 3, "grow": 0.8, "accumulate": 2}
    traced = {True: [], False: []}
    monkeypatch.setattr(Learner, "call", call)
    assert train(photos, tmp_path / "alone", **settings).model.input_shape == (None, 32, 32, 3)
    assert [list(dict.fromkeys(sizes)) for sizes in traced.values()] == [[16, 24, 32]] * 2
    assert "at 24 pixels\nEpoch 3/3" in capsys.readouterr().err
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(photos, tmp_path / "stopped", checkpoint_seconds=0, on_epoch=stop, **settings)
    train(photos, tmp_path / "stopped", **settings)
    np.testing.assert_array_equal(weights_of(tmp_path / "stopped"), weights_of(tmp_path / "alone"))


def test_a_network_of_one_size_cannot_grow(photos, tmp_path):
    with pytest.raises(UserError, match="one size only"):
        train(photos, tmp_path / "run", model="vgg16", grow=0.5)


def test_epochs_score_a_sample_of_a_large_split_and_the_result_all_of_it(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("keras_resnet.training.job._WATCHED", 10)
    train(photos, tmp_path, model="resnet8", image_size=8, epochs=1, validation_fraction=0.5)
    record = read_run(tmp_path)
    assert "on 10 of the images" in capsys.readouterr().err
    assert record["results"]["validation"]["count"] == record["data"]["sizes"]["validation"] > 30


@pytest.mark.parametrize(("sizes", "watched"), [((900, 300), 300), ((50_000, 10_000), 6250), ((10**6, 50_000), 10_000)])
def test_that_sample_is_an_eighth_of_an_epoch_within_limits(photos, sizes, watched):
    data = open_dataset(photos)
    splits = {
        name: data.split(name).subset(np.zeros(n, int)) for name, n in zip(("train", "validation"), sizes, strict=True)
    }
    assert len(Job(None, replace(data, splits=splits), None, None, 0, None).watched) == watched


def patches_of(mode, side):
    images = np.stack([texture(seed).convert(mode).convert("RGB") for seed in range(4)]) / 255
    return np.lib.stride_tricks.sliding_window_view(images, (1, side, side, 3)).reshape(-1, side, side, 3)


@pytest.mark.parametrize(("side", "filters"), [(3, 16), (3, 33), (7, 64)])
def test_the_first_filters_are_principal_components_with_both_signs(side, filters):
    patches, count = patches_of("RGB", side), filters // 2
    found = whitening_kernel(np.ones((side, side, 3, filters), np.float32), patches).reshape(-1, filters)
    components = PCA(count, svd_solver="full").fit(patches.reshape(len(patches), -1)).components_
    np.testing.assert_allclose(np.abs(components @ found[:, :count]), np.eye(count), atol=1e-4)
    np.testing.assert_array_equal(found[:, count : 2 * count], -found[:, :count])


def test_no_filter_starts_blind_on_grey_or_blank_images():
    kernel, grey = np.random.default_rng(0).normal(size=(3, 3, 3, 32)), patches_of("L", 3)
    assert np.tensordot(grey, whitening_kernel(kernel, grey), 3).std(0).min() > 1e-4
    np.testing.assert_array_equal(whitening_kernel(kernel, np.zeros((100, 3, 3, 3))), kernel)


@pytest.mark.parametrize(("groups", "filters"), [(1, 16), (1, 32), (4, 16)])
def test_a_copying_kernel_passes_each_channel_on(groups, filters):
    kernel = np.asarray(keras.initializers.HeNormal(0)((3, 3, 16 // groups, filters)))
    x = np.random.default_rng(0).normal(size=(2, 12, 12, 16)).astype(np.float32)
    y = np.asarray(keras.ops.conv(x, copying_kernel(kernel, 16), padding="same"))
    assert np.corrcoef(x.reshape(-1, 16).T, y.reshape(-1, filters).T).diagonal(16)[:16].min() > 0.85


def test_fast_starts_so_and_leaves_zeroed_branches_at_zero(photos, tmp_path):
    train(photos, tmp_path, model="resnet8v2", image_size=72, steps=1, learning_rate=0, zero_init=True)
    model = keras_resnet.load(tmp_path)
    stem, first, last = (
        model.get_layer(name).kernel.numpy() for name in ("stem_conv1", "stage1_block1_conv1", "stage1_block1_conv2")
    )
    np.testing.assert_array_equal(stem[..., :8], -stem[..., 8:])
    assert (first[1, 1].argmax(0) == np.arange(16)).all() and not last.any()
