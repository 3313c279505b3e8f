import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies as st

from keras_resnet import Crop, open_dataset
from keras_resnet.data.feed import augmentation, pipeline
from keras_resnet.data.feed.augmentation import Augmentation
from keras_resnet.data.feed.batches import TrainingBatches
from tests.helpers import encode, picture, write


@given(st.integers(1, 3000), st.integers(1, 3000), st.sampled_from(["resized", "jitter"]), st.integers(0, 99))
def test_boxes_lie_inside(height, width, crop, seed):
    boxes = augmentation.crop_boxes(
        Augmentation(crop=crop), np.full(20, height), np.full(20, width), np.random.default_rng(seed)
    )
    assert (
        (boxes[:, :2] >= 0).all()
        and (boxes[:, 2:] >= 1).all()
        and (boxes[:, :2] + boxes[:, 2:] <= (height, width)).all()
    )


def test_box_distributions():
    sizes, random = (np.full(4000, 480), np.full(4000, 640)), np.random.default_rng(0)
    resized = augmentation.crop_boxes(Augmentation(), *sizes, random)
    area, ratio = resized[:, 2] * resized[:, 3] / (480 * 640), resized[:, 3] / resized[:, 2]
    np.testing.assert_allclose([area.min(), area.max(), ratio.min(), ratio.max()], [0.08, 1, 3 / 4, 4 / 3], atol=0.05)
    shorter = 480 * 224 / augmentation.crop_boxes(Augmentation(crop="jitter"), *sizes, random)[:, 2]
    np.testing.assert_allclose(np.quantile(shorter, [0, 0.5, 1]), [256, 368, 480], atol=5)


@given(st.sampled_from([{"mixup": 1.0}, {"cutmix": 1.0}]), st.integers(0, 999))
def test_mixed_labels_are_the_share_of_the_pixels(settings, seed):
    pixels = np.stack([np.zeros((16, 16, 3), np.uint8), np.full((16, 16, 3), 255, np.uint8)])
    mixed, targets = augmentation.mix(Augmentation(**settings), pixels, np.eye(2), np.random.default_rng(seed))
    np.testing.assert_allclose(mixed.mean((1, 2, 3)) / 255, targets[:, 1], atol=0.005)
    np.testing.assert_allclose(targets.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize("settings", [{"trivial_augment": True}, {"colour": 0.3}, {"erasing": 1.0}])
def test_variations_are_seeded(settings):
    pixels = np.stack([np.asarray(picture(i, (24, 24))) for i in range(80)])
    first, again, other = (
        augmentation.vary(Augmentation(**settings), pixels, np.random.default_rng(seed)) for seed in (0, 0, 1)
    )
    assert first.dtype == np.uint8 and np.array_equal(first, again)
    assert (first != pixels).any((1, 2, 3)).mean() > 0.7 and not np.array_equal(first, other)


def test_shift_pads_and_crops():
    pixels = np.asarray(picture(0, (8, 8)))[None]
    moved = augmentation.shifted(pixels, 4, np.array([[2, 5]]))[0]
    np.testing.assert_array_equal(moved[2:, :7], pixels[0, :6, 1:])
    assert (moved[:2] == 128).all()


@pytest.mark.parametrize("crop", [Crop(80), Crop((48, 96), fit="stretch"), Crop((80, 64), fit="pad")], ids=repr)
def test_tensorflows_fast_path_shows_what_pillow_shows(crop, tmp_path):
    large = picture(0, (900, 700))
    kinds = [
        encode(large),
        encode(large.convert("L")),
        encode(large.convert("CMYK")),
        encode(large, orientation=6),
        encode(large, progressive=True),
    ]
    kinds += [encode(picture(1, (70, 90))), encode(picture(2).convert("P"), "BMP"), encode(picture(3), "HEIF")]
    for i, data in enumerate(kinds):
        write(tmp_path / str(i) / "x.jpg", data)
    split = open_dataset(tmp_path, side=1000, validation_fraction=0).split("train")
    batches = TrainingBatches(split, 8, crop, Augmentation(flip_vertical=True), 0)
    places = tf.data.Dataset.range(3).map(lambda step: (step, np.int64(0)))
    for step, (pixels, targets) in enumerate(pipeline.feed(batches, places)):
        expected, labels = batches.batch(step)
        assert np.abs(pixels.numpy() - expected.astype(int)).mean((1, 2, 3)).max() < 3
        np.testing.assert_array_equal(targets, labels)


def test_each_pass_is_a_new_whole_epoch_and_the_seed_repeats_it(photos):
    data = open_dataset(photos, validation_fraction=0)
    batches = data.train_batches(32, 72)
    first, second, again = (
        np.concatenate([labels for _, labels in b]) for b in (batches, batches, data.train_batches(32, 72))
    )
    assert len(batches) == 3 and np.bincount(first).tolist() == np.bincount(second).tolist() == [30] * 3
    assert first.tolist() == again.tolist() != second.tolist()


def test_alternate_flips_show_both_sides_in_two_epochs(photos):
    split = open_dataset(photos, validation_fraction=0).split("train")
    batches = TrainingBatches(split, 90, Crop(8), Augmentation(flip="alternate"), 0)
    flipped = [set(draw.rows[draw.flips[:, 1]]) for draw in map(batches.plan, (0, 1))]
    assert flipped[0] ^ flipped[1] == set(range(90))
