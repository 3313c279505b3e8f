from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_resnet
from keras_resnet import UserError, cost, create_model
from keras_resnet.models.cost import shapes_only
from tests.helpers import python

# torchvision's counts, and those that follow from the paper's section 4.2.
PARAMETERS = {
    "resnet18": 11_689_512, "resnet34": 21_797_672, "resnet50": 25_557_032, "resnet101": 44_549_160,
    "resnet152": 60_192_808, "resnext50_32x4d": 25_028_904, "wide_resnet50_2": 68_883_240, "vgg16": 138_357_544,
    "resnet20": 269_722, "resnet32": 464_154, "resnet44": 658_586, "resnet56": 853_018, "resnet110": 1_727_962,
    "resnet1202": 19_421_274, "plain56": 853_018,
}  # fmt: skip


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters(name):
    assert cost(name).parameters == PARAMETERS[name]


@pytest.mark.parametrize(("name", "millions"), [("resnet164v2", 1.7), ("resnet1001v2", 10.2), ("wrn28_10", 36.5)])
def test_published_sizes(name, millions):
    assert cost(name).parameters / 1e6 == pytest.approx(millions, rel=0.015)


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("resnet18", 1.8),
        ("plain34", 3.6),
        ("resnet50v1", 3.8),
        ("resnet101v1", 7.6),
        ("resnet152v1", 11.3),
        ("prelunet", 53),
    ],
)
def test_multiply_adds_are_the_papers(name, billions):
    assert cost(name).multiply_adds / 1e9 == pytest.approx(billions, rel=0.02)


def count(model, kind, word=""):
    return sum(isinstance(layer, kind) and word in layer.name for layer in model.layers)


@pytest.mark.parametrize(
    ("shortcut", "projections", "sums"), [("A", 0, 16), ("B", 3, 16), ("C", 16, 16), ("none", 0, 0)]
)
def test_shortcuts(shortcut, projections, sums):
    model = shapes_only("resnet34", shortcut=shortcut)
    assert (count(model, keras.layers.Conv2D, "shortcut"), count(model, keras.layers.Add)) == (projections, sums)


@pytest.mark.parametrize("span", [1, 2, 3, 6])
def test_span_moves_only_the_shortcuts(span):
    model = shapes_only("resnet20", span=span)
    assert (cost(model).parameters, count(model, keras.layers.Add)) == (269_722, 18 // span)


def test_with_zero_init_and_shortcut_a_the_stem_passes_through():
    model = create_model("resnet8", weights=None, zero_init=True)
    probe = keras.Model(model.input, [model.get_layer(name).output for name in ("stem_relu1", "stage3")])
    stem, last = map(np.asarray, probe(np.random.default_rng(0).random((1, 32, 32, 3))))
    np.testing.assert_array_equal(last[..., :16], stem[:, ::4, ::4])
    assert stem.any() and not last[..., 16:].any()


def test_gate_is_the_highway_formula():
    model = create_model("resnet8", weights=None, shortcut="gated")
    names = ("stem_relu1", "stage1_block1_bn2", "stage1_block1_gate", "stage1_block1_add")
    x, y, gate, total = keras.Model(model.input, [model.get_layer(n).output for n in names])(np.ones((1, 32, 32, 3)))
    np.testing.assert_allclose(total, gate * y + (1 - gate) * x, atol=1e-5)


@pytest.mark.parametrize(("stride", "sizes"), [(8, [17, 9, 9, 9]), (16, [17, 9, 5, 5]), (32, [17, 9, 5, 3])])
def test_backbone_on_unknown_odd_sizes(stride, sizes):
    model = create_model("resnet10d", False, None, input_shape=(None, None, 5), output_stride=stride)
    found = keras.Model(model.input, keras_resnet.stage_outputs(model))(np.ones((1, 65, 65, 5)))
    assert [found[f"stage{i}"].shape[1] for i in range(1, 5)] == sizes


def test_keywords_of_keras_applications():
    images = keras.Input((40, 40, 3))
    model = keras_resnet.ResNet18(False, None, keras.layers.Rescaling(2)(images), pooling="max", name="mine")
    assert (model.input, model.output_shape, model.name) == (images, (None, 512), "mine")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet21", {}, "'resnet21'; accepted are"),
        ("resnet99998", {}, "from 8 to 2,000; received 99998"),
        ("resnet20", {"shortcut": "E"}, "'A', 'B'.*received 'E'"),
        ("resnet20", {"span": 4}, "1, 2, 3, 6; received 4"),
        ("resnet20", {"pooling": "mean"}, "'avg', 'max'; received 'mean'"),
        ("resnet18", {"output_stride": 7}, "8, 16, 32; received 7"),
        ("resnet20", {"classes": 0}, "received 0"),
        ("resnet20", {"depth": 3}, "received 'depth'"),
        ("resnet20", {"weights": "imagenet"}, "no ImageNet weights"),
        ("resnet18", {"weights": "imagnet"}, "received 'imagnet'"),
    ],
)
def test_mistakes(name, options, message):
    with pytest.raises(UserError, match=message):
        create_model(name, **{"weights": None, **options})


@pytest.mark.parametrize("top", [1, 255])
def test_own_fit_learns_from_either_range_with_usable_statistics(top, photos):
    keras.utils.set_random_seed(0)
    images, labels = next(iter(keras_resnet.open_dataset(photos).eval_batches(100, 16, "train")))
    images = images.numpy() * (top / 255)
    model = create_model("resnet8", weights=None, input_shape=(16, 16, 3), classes=3)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images, labels, batch_size=27, epochs=20, verbose=0)
    assert model.evaluate(images, labels, verbose=0)[1] > 0.95


def test_builds_and_trains_on_jax_without_tensorflow(photos, tmp_path):
    code = """
import keras_resnet as kr, numpy as np
model = kr.create_model("seresnext14_4x4d", weights=None, classes=7, input_shape=(32, 32, 3))
print(model.predict(np.ones((1, 32, 32, 3)), verbose=0).shape)
kr.train(sys.argv[1], sys.argv[2], model="resnet8", image_size=16, epochs=5, accumulate=2, batch_size=16, average=0.1)
print(kr.evaluate(sys.argv[2], sys.argv[1]).top1)
"""
    assert python(code, photos, tmp_path / "run", without=["tensorflow"], KERAS_BACKEND="jax").splitlines() == [
        "(1, 7)",
        "1.0",
    ]


def test_a_cost_leaves_no_weights_to_be_allocated_later():
    model = create_model("resnet8", weights=None)
    cost("resnet20")
    creator = Mock(side_effect=lambda create, **options: create(**options))
    with tf.variable_creator_scope(creator):
        model.stateless_call(model.trainable_variables, model.non_trainable_variables, np.ones((1, 32, 32, 3)))
    assert not creator.called
