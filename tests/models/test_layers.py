from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_resnet
from keras_resnet.models.tuned import kernels, layers, winograd
from tests.helpers import python, randomize

RANDOM = np.random.default_rng(0)


def outputs_gradients_and_state(layer, x, traced, **options):
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, **options)
            loss = tf.reduce_sum(tf.sin(tf.cast(y, tf.float32)))
        return [y, *tape.gradient(loss, [x, *layer.trainable_weights])]

    signature = [tf.TensorSpec((None, *x.shape[1:]))]
    found = (tf.function(step, signature, autograph=False) if traced else step)(tf.constant(x))
    return [np.asarray(value, np.float32) for value in [*found, *layer.get_weights()]]


def assert_same(stock, ours, x, tolerance, traced, **options):
    stock.build(x.shape)
    ours.build(x.shape)
    ours.set_weights(randomize(stock).get_weights())
    expected, found = (outputs_gradients_and_state(layer, x, traced, **options) for layer in (stock, ours))
    for a, b in zip(expected, found, strict=True):
        np.testing.assert_allclose(b, a, atol=tolerance * max(np.abs(a).max(), 1))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-5), ("mixed_bfloat16", 2e-2)])
@pytest.mark.parametrize(("training", "trainable"), [(True, True), (False, True), (True, False)])
def test_fused_batch_norm_equals_the_stock_one(training, trainable, policy, tolerance, traced):
    options = {"momentum": 0.6, "trainable": trainable, "dtype": policy}
    x = RANDOM.normal(1, 2, (2, 3, 2, 5)).astype(np.float32)
    assert_same(
        keras.layers.BatchNormalization(**options),
        layers.BatchNormalization(**options),
        x,
        tolerance,
        traced,
        training=training,
    )


@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (128, {"groups": 32}),
        (12, {"groups": 3, "strides": 2}),
        (8, {"dilation_rate": 2, "padding": "same"}),
        (256, {"padding": "same"}),
        (256, {"strides": 2}),
        (64, {"strides": (2, 3), "padding": "same"}),
    ],
)
@pytest.mark.parametrize("size", [1, 3])
def test_tuned_convolution_equals_the_stock_one(channels, options, size):
    x = RANDOM.normal(0, 1, (2, 9, 7, channels)).astype(np.float32)
    assert_same(
        keras.layers.Conv2D(2 * channels, size, **options), layers.Conv2D(2 * channels, size, **options), x, 1e-4, True
    )


@pytest.mark.parametrize(("shape", "size"), [((1, 1), 3), ((2, 5), 3), ((3, 3), 4), ((6, 2), (1, 3))])
def test_so_does_one_that_is_larger_than_its_input(shape, size):
    x = RANDOM.normal(0, 1, (2, *shape, 8)).astype(np.float32)
    assert_same(keras.layers.Conv2D(8, size, padding="same"), layers.Conv2D(8, size, padding="same"), x, 1e-4, True)


@pytest.fixture
def winograds(monkeypatch):
    """Counts the calls of Winograd's convolution."""
    monkeypatch.setattr(winograd, "convolution", spy := Mock(wraps=winograd.convolution))
    return spy


@pytest.mark.parametrize("shape", [(48, 4, 4), (16, 4, 13)])
def test_so_does_winograds_on_a_map_of_one_tile_or_one_row_of_them(shape, winograds):
    x = RANDOM.normal(0, 1, (*shape, 128)).astype(np.float32)
    stock, ours = (kind(128, 3, padding="same") for kind in (keras.layers.Conv2D, layers.Conv2D))
    assert_same(stock, ours, x, 1e-4, False)
    assert winograds.called


@pytest.mark.parametrize(("stride", "size"), [(1, 3), (1, 1), (2, 3)])
def test_so_does_the_convolution_that_fine_tuning_takes(stride, size, winograds):
    x, kernel = tf.random.normal((16, 7, 9, 128)), tf.random.normal((size, size, 128, 130), stddev=0.03)
    found = []
    for convolution in (tf.nn.conv2d, kernels.with_fast_gradients):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = convolution(x, kernel, strides=(stride, stride), padding="SAME", dilations=(1, 1))
            loss = tf.reduce_sum(tf.sin(y))
        found.append([y, *tape.gradient(loss, [x, kernel])])
    for expected, ours in zip(*found, strict=True):
        assert np.linalg.norm(ours - expected) < 1e-5 * np.linalg.norm(expected)
    assert winograds.called == ((stride, size) == (1, 3))


def test_an_empty_batch_leaves_the_statistics():
    layer = layers.BatchNormalization()
    layer(tf.zeros((0, 2, 2, 3)), training=True)
    assert layer.moving_variance.numpy().tolist() == [1, 1, 1]


def test_mixed_precision_keeps_statistics_and_logits_in_float32():
    with layers.precision("mixed_bfloat16"):
        model = keras_resnet.create_model("resnet8", weights=None)
    assert model.get_layer("stem_conv1").output.dtype == "bfloat16"
    assert model.get_layer("logits").output.dtype == model.output.dtype == "float32"
    assert {weight.dtype for weight in model.get_layer("stem_bn1").weights} == {"float32"}


def test_saved_file_opens_without_the_package_and_is_tuned_again_with_it(tmp_path):
    x = RANDOM.random((2, 32, 32, 3), np.float32)
    model = randomize(keras_resnet.create_model("seresnet8", weights=None, shortcut="gated", stochastic_depth=0.1))
    model.save(tmp_path / "m.keras")
    np.save(tmp_path / "x.npy", x)
    code = "import keras, numpy as np; d = sys.argv[1]\n"
    code += "np.save(d + '/y', keras.saving.load_model(d + '/m.keras')(np.load(d + '/x.npy')))"
    python(code, tmp_path, without=["keras_resnet"])
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), model(x), atol=1e-5)
    traced = tf.function(keras_resnet.load(tmp_path / "m.keras")).get_concrete_function(x)
    assert "FusedBatchNormV3" in {operation.type for operation in traced.graph.get_operations()}


def test_frozen_batch_norm_stays_frozen(tmp_path):
    keras_resnet.create_model("resnet8", weights=None, frozen_batch_norm=True).save(tmp_path / "m.keras")
    model = keras_resnet.load(tmp_path / "m.keras")
    model.trainable = True
    before = [model.get_layer(name).get_weights() for name in ("stem_bn1", "stem_conv1")]
    x = RANDOM.random((8, 32, 32, 3), np.float32)
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(x, np.arange(8), verbose=0)
    np.testing.assert_array_equal(model.get_layer("stem_bn1").get_weights(), before[0])
    assert not np.array_equal(model.get_layer("stem_conv1").get_weights(), before[1])
    np.testing.assert_array_equal(model(x, training=True), model(x))
