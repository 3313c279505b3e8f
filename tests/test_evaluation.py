import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, strategies as st
from PIL import Image

import keras_resnet
from keras_resnet import Classifier, Crop, UserError, evaluate, predict
from keras_resnet.inference.answers import without_features
from keras_resnet.inference.description import Description
from keras_resnet.inference.folded import Folded
from keras_resnet.inference.predictors import Predictor, for_job, open_predictor
from keras_resnet.insight import heatmaps
from keras_resnet.support import hardware
from tests.helpers import COLOURS, encode, picture, python, randomize, write, write_classes


def by_colour(class_ids=("red", "green", "blue"), size=8):
    def scorer(pixels):
        means = pixels.mean(1).mean(1)
        return without_features(means / means.sum(1, keepdims=True))

    return Predictor(scorer, Description(3, class_ids, Crop(size)))


@given(st.integers(1, 25), st.sampled_from([8, 448]))
def test_each_image_counts_once_and_classes_match_by_id(tmp_path_factory, count, size):
    folder = write_classes(tmp_path_factory.mktemp("data"), count, ["red", "green"])
    write(folder / "red" / "wrong.jpg", encode(picture(0, colour=COLOURS["blue"], spread=5)))
    result = evaluate(by_colour(size=size), folder)
    assert (result.count, result.top1) == (2 * count + 1, 2 * count / (2 * count + 1))


def test_unknown_classes_and_broken_files_are_named(tmp_path, capsys):
    write(write_classes(tmp_path, 2) / "red" / "empty.jpg", b"")
    assert (evaluate(by_colour(), tmp_path).count, "red/empty.jpg" in capsys.readouterr().err) == (6, True)
    with pytest.raises(UserError, match="does not know the class 'blue'"):
        evaluate(by_colour(("red", "green", "navy")), tmp_path)


def test_a_run_is_scored_on_what_it_held_out_wherever_the_folder_went(run, photos, held_out, tmp_path):
    moved = evaluate(run, shutil.make_archive(tmp_path / "moved", "zip", photos.parent, photos.name))
    assert (moved.count, moved.loss) == (
        held_out,
        pytest.approx(keras_resnet.read_run(run)["results"]["validation"]["loss"], abs=1e-5),
    )
    assert evaluate(run, write_classes(tmp_path / "other", 4, start=50)).count == 12


def test_ten_crop_averages_corners_centre_and_mirrors(run, tmp_path):
    image = picture(1, (41, 27))
    write(tmp_path / "red" / "x.png", encode(image, "PNG"))
    crops = [np.asarray(image)[y : y + 24, x : x + 24] for y, x in ((0, 0), (0, 17), (3, 0), (3, 17), (2, 8))]
    expected = keras_resnet.load(run)(np.stack(crops + [crop[:, ::-1] for crop in crops])).numpy().mean(0)
    assert evaluate(run, tmp_path, views="ten-crop").label_probability[0] == pytest.approx(expected[2], abs=1e-5)


def test_multi_scale_runs_the_whole_image_at_the_papers_sides(run, tmp_path):
    image = picture(1, (60, 30))
    write(tmp_path / "red" / "x.png", encode(image, "PNG"))
    model = keras_resnet.create_model("resnet8", weights=run / "model.keras", input_shape=(None, None, 3), classes=3)
    scaled = [np.asarray(image.resize((2 * side, side), Image.Resampling.BILINEAR)) for side in (24, 27, 41, 51, 68)]
    expected = np.mean([model(np.stack([pixels, pixels[:, ::-1]])) for pixels in scaled], (0, 1))
    assert evaluate(run, tmp_path, views="multi-scale").label_probability[0] == pytest.approx(expected[2], abs=1e-5)


@pytest.mark.parametrize("kind", ["run", "exported"])
def test_a_large_job_is_rounded_but_keeps_the_best_class(kind, request, monkeypatch):
    monkeypatch.setattr(hardware, "best_precision", lambda: ("mixed_bfloat16", ""))
    pixels = np.stack([np.asarray(picture(i, (24, 24))) for i in range(200)])
    exact = open_predictor(request.getfixturevalue(kind))
    found, expected = for_job(exact, "auto", 10**6).probabilities(pixels), exact.probabilities(pixels)
    assert 0 < np.abs(found - expected).max() < 0.03 and (found.argmax(1) == expected.argmax(1)).all()
    np.testing.assert_array_equal(for_job(exact, "float32", 10**6).probabilities(pixels), expected)


def test_a_tflite_file_from_elsewhere(photos, tmp_path):
    spec = [tf.TensorSpec((1, 8, 8, 3), tf.uint8)]
    function = tf.function(lambda x: tf.reduce_mean(tf.cast(x, tf.float32), (1, 2)), spec).get_concrete_function()
    path = write(tmp_path / "other.tflite", tf.lite.TFLiteConverter.from_concrete_functions([function]).convert())
    (found,) = predict(path, photos / "green" / "green0.jpg")
    assert (found.labels[0], found.scores[0]) == ("1", pytest.approx(1))


def test_a_convolution_whose_shortcut_is_padded_does_not_crash(tmp_path):
    """oneDNN's graph pass took the shortcut's padding for the convolution's own, and the process died."""
    code = """
import keras_resnet, numpy as np, sys
from keras_resnet.inference.runtimes.saved_model import load_signatures
random = np.random.default_rng(0)
for number, size in enumerate([8, 12, 16, 24, 32, 8, 12, 16]):
    model = keras_resnet.create_model("resnet8", weights=None, span=1, classes=3, input_shape=(size, size, 3))
    scorers = [keras_resnet.Classifier.from_model(model).scorer()]
    if not number:
        keras_resnet.export(model, sys.argv[1], formats=["saved_model"])
        scorers.append(load_signatures(sys.argv[1] + "/saved_model/1")["pixels"].probabilities)
    for count in random.integers(1, 20, 6):
        images = random.integers(0, 256, (count, size, size, 3), np.uint8)
        for scorer in scorers:
            np.testing.assert_allclose(scorer(images), model(images), atol=1e-3)
print("all hold")
"""
    assert python(code, tmp_path, TF_ENABLE_ONEDNN_OPTS="1") == "all hold\n"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_folded_gradients_are_those_of_frozen_layers(dtype):
    stages = [keras_resnet.Stage(256, 1, 1), keras_resnet.Stage(256, 1, 2), keras_resnet.Stage(16, 1, 2)]
    shape = keras_resnet.Architecture(keras_resnet.imagenet_stem((8,)), keras_resnet.basic_block(), stages)
    model = randomize(keras_resnet.build(shape, input_shape=(20, 18, 3), classes=3, classifier_activation=None))
    keras_resnet.freeze_batch_norm(model)
    images, gradients = tf.random.normal((4, 20, 18, 3)), []
    for forward in (model, Folded(model, dtype, learns=True)):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(forward(images) ** 2)
        gradients.append(tape.gradient(loss, model.trainable_weights))
    for expected, found in zip(*gradients, strict=True):
        assert np.linalg.norm(found - expected) < (1e-4 if dtype == "float32" else 0.15) * np.linalg.norm(expected)


def test_heat_lies_on_the_evidence():
    images = keras.Input((16, 16, 3))
    pooled = keras.layers.GlobalAveragePooling2D()(keras.layers.Rescaling(1 / 255)(images))
    model = keras.Model(images, keras.layers.Dense(3, "softmax", kernel_initializer="identity")(pooled))
    pixels = np.zeros((16, 16, 3), np.uint8)
    pixels[:8, :8, 0] = pixels[12:, 12:, 2] = 255
    heat = heatmaps.heat_function(Classifier.from_model(model))(pixels, 0)
    np.testing.assert_allclose(heat, pixels[..., 0] / 255, atol=1e-6)
