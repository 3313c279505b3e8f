import io

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image, ImageEnhance, ImageOps

from keras_resnet import Crop, open_dataset
from keras_resnet.data.feed import augmentation, batches as batches_module, pixels
from keras_resnet.data.feed.augmentation import Augmentation
from keras_resnet.data.feed.batches import TrainingBatches
from keras_resnet.images import decoding
from tests.helpers import encode, picture, python, texture, write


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
    mixed = np.stack([np.zeros((16, 16, 3), np.uint8), np.full((16, 16, 3), 255, np.uint8)])
    targets = pixels.mix(Augmentation(**settings), mixed, np.eye(2), np.random.default_rng(seed))
    np.testing.assert_allclose(mixed.mean((1, 2, 3)) / 255, targets[:, 1], atol=0.005)
    np.testing.assert_allclose(targets.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize("settings", [{"trivial_augment": True}, {"colour": 0.3}, {"erasing": 1.0}])
def test_variations_are_seeded(settings):
    images = np.stack([np.asarray(picture(i, (24, 24))) for i in range(80)])
    first, again, other = (images.copy() for _ in range(3))
    for copy, seed in ((first, 0), (again, 0), (other, 1)):
        pixels.vary(Augmentation(**settings), copy, np.random.default_rng(seed))
    assert np.array_equal(first, again)
    assert (first != images).any((1, 2, 3)).mean() > 0.7 and not np.array_equal(first, other)


def affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=(128,) * 3)


IN_PILLOW = [
    lambda image, s: image,
    lambda image, s: affine(image, 1, 0.99 * s, -0.99 * s * image.height / 2, 0, 1, 0),
    lambda image, s: affine(image, 1, 0, 0, 0.99 * s, 1, -0.99 * s * image.width / 2),
    lambda image, s: affine(image, 1, 0, 32 * s, 0, 1, 0),
    lambda image, s: affine(image, 1, 0, 0, 0, 1, 32 * s),
    lambda image, s: image.rotate(135 * s, Image.Resampling.BILINEAR, fillcolor=(128,) * 3),
    lambda image, s: ImageEnhance.Brightness(image).enhance(1 + 0.99 * s),
    lambda image, s: ImageEnhance.Color(image).enhance(1 + 0.99 * s),
    lambda image, s: ImageEnhance.Contrast(image).enhance(1 + 0.99 * s),
    lambda image, s: ImageEnhance.Sharpness(image).enhance(1 + 0.99 * s),
    lambda image, s: ImageOps.posterize(image, 8 - round(6 * abs(s))),
    lambda image, s: ImageOps.solarize(image, round(256 * (1 - abs(s)))),
    lambda image, s: ImageOps.autocontrast(image),
    lambda image, s: ImageOps.equalize(image),
]


@pytest.mark.parametrize("number", range(len(IN_PILLOW)))
@given(st.floats(-1, 1))
def test_trivial_augments_operations_are_pillows(number, strength):
    """The two round differently, blend the grey border differently, and count a level into its own rank or not."""
    image = texture(number, (224, 160))
    found = np.array(image)
    pixels.OPERATIONS[number](found, strength)
    assert np.quantile(np.abs(found - np.asarray(IN_PILLOW[number](image, strength), int)), 0.97) <= 3


def test_shift_pads_and_crops():
    images = np.asarray(picture(0, (8, 8)))[None]
    moved = pixels.shifted(images, 4, np.array([[2, 5]]))[0]
    np.testing.assert_array_equal(moved[2:, :7], images[0, :6, 1:])
    assert (moved[:2] == 128).all()


@pytest.mark.parametrize("crop", [Crop(80), Crop((48, 96), fit="stretch"), Crop((80, 64), fit="pad")], ids=repr)
def test_batches_show_what_pillow_shows_whether_or_not_images_stay_in_memory(crop, tmp_path, monkeypatch):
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
    monkeypatch.setattr(batches_module, "MEMORY_BYTES", 0)
    forgetful = TrainingBatches(split, 8, crop, Augmentation(flip_vertical=True), 0)
    for step in range(3):
        (images, targets), draw = batches.batch(step), batches.plan(step)
        np.testing.assert_array_equal(images, forgetful.batch(step)[0])
        np.testing.assert_array_equal(targets.argmax(1), split.labels[draw.rows])
        for found, row, box, flips in zip(images, *draw, strict=True):
            top, left, height, width = box.tolist()
            window = decoding.decode(split.read(row)).crop((left, top, left + width, top + height))
            expected = Crop(crop.size, fit="pad" if crop.fit == "pad" else "stretch").apply(window)
            assert np.abs(found - np.flip(expected, np.flatnonzero(flips).tolist()).astype(int)).mean() < 3


@given(
    st.tuples(st.integers(64, 300), st.integers(64, 300)),
    st.floats(0.01, 1),
    st.sampled_from(pixels.REDUCTIONS),
    st.sampled_from([{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_rows": 1}]),
)
def test_the_upper_rows_of_a_jpeg_decode_as_in_pillow(size, share, reduction, options):
    data, (width, height) = encode(texture(0, size), **options), size
    rows, whole = max(int(share * height), reduction), Image.open(io.BytesIO(data))
    whole.draft("RGB", (width // reduction, height // reduction))
    found = pixels.decoded(data, pixels.Entry(height, width, True), rows, reduction, Crop())
    np.testing.assert_array_equal(found[: rows // reduction], np.asarray(whole)[: rows // reduction])
    assert "progressive" in options or len(found) <= (rows + 16) / reduction + 1


def test_each_pass_is_a_new_whole_epoch_and_the_seed_repeats_it(photos):
    data = open_dataset(photos, validation_fraction=0)
    batches = data.train_batches(32, 72)
    first, second, again = (
        np.concatenate([labels for _, labels in b]) for b in (batches, batches, data.train_batches(32, 72))
    )
    assert len(batches) == 3 and np.bincount(first).tolist() == np.bincount(second).tolist() == [30] * 3
    assert first.tolist() == again.tolist() != second.tolist()


def test_passes_that_overlap_or_are_broken_off_get_the_same_batches(photos):
    data = open_dataset(photos, validation_fraction=0)
    in_turn, overlapping = data.train_batches(32, 72), data.train_batches(32, 72)
    expected = [[images.numpy() for images, _ in in_turn] for _ in range(4)]
    passes, found = [], []
    for _ in range(4):
        passes.append(iter(overlapping))
        found.append([next(passes[-1])[0].numpy()])
    for _ in range(2):
        for one, batches in zip(passes[1:], found[1:], strict=True):
            batches.append(next(one)[0].numpy())
    np.testing.assert_equal(found, [expected[0][:1], *expected[1:]])


def test_feeding_leaves_the_settings_of_malloc_alone(photos):
    """TensorFlow's `from_generator` makes it hand memory back at once, which slows every later step on a CPU."""
    code = f"import keras_resnet; list(keras_resnet.open_dataset({str(photos)!r}).train_batches(32, 8))"
    assert "M_TRIM_THRESHOLD" not in python("import os; os.dup2(1, 2)\n" + code, TF_CPP_MIN_LOG_LEVEL="0")


def test_batches_go_without_the_autotuner_whose_thread_can_hold_up_the_end_of_a_pass(photos):
    data = open_dataset(photos)
    for batches in (data.train_batches(32, 8), data.eval_batches(32, 8)):
        assert batches.prefetch(1).options().autotune.enabled is False


def test_alternate_flips_show_both_sides_in_two_epochs(photos):
    split = open_dataset(photos, validation_fraction=0).split("train")
    batches = TrainingBatches(split, 90, Crop(8), Augmentation(flip="alternate"), 0)
    flipped = [set(draw.rows[draw.flips[:, 1]]) for draw in map(batches.plan, (0, 1))]
    assert flipped[0] ^ flipped[1] == set(range(90))
