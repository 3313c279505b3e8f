import json
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2

import keras_resnet
from keras_resnet import Classifier, UserError, evaluate, export, predict
from keras_resnet.deploy.lite.graph import LiteGraph, Op
from keras_resnet.deploy.lite.rounding import round_kernel
from keras_resnet.images.crop import synthetic_images
from keras_resnet.inference.predictors import open_predictor
from keras_resnet.inference.runtimes.saved_model import load_signatures
from keras_resnet.models import rivals
from keras_resnet.models.tuned.layers import precision
from tests.helpers import SCRIPTS, encode, execute, picture, randomize, write, write_classes

LITE = ("float32", "float16", "int8")


def assert_wholly_in_xnnpack(path):
    graph = LiteGraph(path.read_bytes())
    assert Op.CUSTOM not in map(graph.kind, graph.operators)
    interpreter = Interpreter(model_path=str(path))
    interpreter.allocate_tensors()
    (delegate,) = (op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE")
    assert set(graph.main.inputs) <= set(delegate["inputs"]) and list(delegate["outputs"]) == list(graph.main.outputs)


def test_every_artifact_answers_as_the_run_does(run, exported, photos, held_out):
    expected = list(predict(run, photos / "red"))
    for model, tolerance in [
        (exported / "saved_model", 1e-5),
        (exported / "onnx/float32.onnx", 1e-5),
        (exported / "onnx/int8.onnx", 5e-2),
        *((exported / "tflite" / f"{name}.tflite", t) for name, t in zip(LITE, (1e-5, 5e-3, 5e-2), strict=True)),
    ]:
        found = list(predict(model, photos / "red"))
        assert [p.labels[0] for p in found] == ["red"] * 30
        np.testing.assert_allclose([p.scores for p in found], [p.scores for p in expected], atol=tolerance)
        assert (evaluate(model, photos).count, evaluate(model, photos).top1) == (held_out, 1)
    assert (exported / "labels.txt").read_text() == "blue\ngreen\nred\n"
    report = json.loads((exported / "report.json").read_text())
    assert [(a["agreement"], a["accuracy"]) for a in report["artifacts"].values()] == [(1, 1)] * 6


def test_int8_onnx_does_not_overflow_on_cpus_without_vnni(exported):
    """They add two neighbouring weights, times bytes, in 16 bits. Rounding may add a little to such a sum."""
    path = exported / "onnx/int8.onnx"
    constants = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    kernels = [constant.astype(int) for constant in constants if constant.dtype == np.int8 and constant.ndim == 4]
    kernels = [kernel for kernel in kernels if kernel.shape[1] > 1]  # the others pick out the shortcuts' pixels
    assert len(kernels) == 7
    for kernel in kernels:
        pairs = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
        pairs = np.pad(pairs, [(0, 0), (0, pairs.shape[1] % 2)]).reshape(len(kernel), -1, 2).sum(-1)
        assert np.abs(pairs).max() <= 134


def test_int8_onnx_of_release_1_1_whose_weights_overflow_is_run_as_litert_runs_it(run, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("keras_resnet.deploy.onnx.writing.__version__", "1.1.0")
    monkeypatch.setattr("keras_resnet.deploy.lite.quantization._scales_for_pairs", lambda kernel: 0)
    export(run, tmp_path, photos, formats=["int8", "onnx_int8"])
    white = np.full((24, 24, 3), 255, np.uint8)
    found, expected = (keras_resnet.embed(tmp_path / file, white) for file in ("onnx/int8.onnx", "tflite/int8.tflite"))
    np.testing.assert_allclose(found, expected, atol=0.02 * expected.max())


def test_serving_signature_on_a_mixed_batch(run, exported, tmp_path):
    data = [encode(picture(1, (90, 50)), orientation=6), encode(picture(2, (33, 70)).convert("RGBA"), "PNG")]
    expected = list(predict(run, [write(tmp_path / f"{i}.jpg", one) for i, one in enumerate(data)]))
    signatures, classifier = load_signatures(exported / "saved_model" / "1"), Classifier.load(run)
    found, crops = signatures["serving_default"](data), signatures["crops"](data)["images"]
    assert [[label.decode() for label in row] for row in found["labels"]] == [p.labels for p in expected]
    assert np.abs(crops.astype(int) - list(map(classifier.crop.pixels, data))).max() <= 1
    np.testing.assert_allclose(found["probabilities"], classifier.model(crops), atol=1e-5)


def test_saved_model_is_folded_plain_and_holds_its_weights_once(run, exported):
    (meta,) = saved_model_pb2.SavedModel.FromString(
        (exported / "saved_model/1/saved_model.pb").read_bytes()
    ).meta_graphs
    nodes = [
        *meta.graph_def.node,
        *(node for function in meta.graph_def.library.function for node in function.node_def),
    ]
    assert not [
        n.op for n in nodes if "_XlaMustCompile" in n.attr or any(w in n.op for w in ("BatchNorm", "Random", "PyFunc"))
    ]
    stored = sum(len(node.attr["value"].tensor.tensor_content) for node in nodes if node.op == "Const")
    assert stored == pytest.approx(4 * keras_resnet.cost(keras_resnet.load(run)).parameters, rel=0.03)


def test_saved_model_stores_only_the_variables_that_are_not_folded(tmp_path):
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), layers.Conv2D(512, 7), layers.PReLU(), layers.Flatten(), layers.Dense(9)]
    )
    export(randomize(model), tmp_path, formats=["saved_model"], multi_label=False)
    stored = tf.train.list_variables(str(tmp_path / "saved_model/1/variables/variables"))
    assert [shape for _, shape in stored if shape] == [[2, 2, 512]]


def test_little_or_no_data(run, tmp_path, capsys):
    report = export(run, tmp_path / "a", write_classes(tmp_path / "data", 1, start=99), formats=["int8"])
    assert report["artifacts"]["int8"]["agreement"] == 1
    assert list(export(run, tmp_path / "b")["artifacts"]) == ["saved_model", "float32", "float16", "onnx_float32"]
    assert "No int8 file" in capsys.readouterr().err
    with pytest.raises(UserError, match="int8 needs --data"):
        export(run, tmp_path / "c", formats=["int8"])
    assert not (tmp_path / "c").exists()


def fitted(model, photos, scale=1.0, loss="sparse_categorical_crossentropy", epochs=12):
    images, labels = next(iter(keras_resnet.open_dataset(photos).eval_batches(81, model.input_shape[1], "train")))
    images = images.numpy() * np.float32(scale)
    model.compile(keras.optimizers.Adam(3e-3), loss)
    targets = labels.numpy() == 2 if model.output_shape[-1] == 1 else labels.numpy()
    order = np.concatenate([np.random.permutation(len(images)) for _ in range(epochs)])  # an epoch is slow to start
    model.fit(images[order], targets[order], 27, shuffle=False, verbose=0)
    return images


def test_a_users_own_mixed_precision_model(photos, tmp_path):
    keras.utils.set_random_seed(0)
    with precision("mixed_bfloat16"):
        body = keras_resnet.create_model("resnet8", False, None, pooling="avg")
        augment = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.1)])
        head = [layers.Dense(8, "relu"), layers.BatchNormalization(momentum=0.8), layers.Dropout(0.2), layers.Dense(3)]
        model = keras.Sequential([keras.Input((16, 16, 3)), augment, body, *head])
    fitted(model, photos, loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True), epochs=20)
    model.save(tmp_path / "mine.keras")
    report = export(tmp_path / "mine.keras", tmp_path / "out", photos)
    assert report["class_ids"] == ("blue", "green", "red") and len(report["artifacts"]) == 6
    assert min(artifact["accuracy"] for artifact in report["artifacts"].values()) > 0.9


def test_a_model_trained_on_unit_pixels_is_not_fed_bytes(photos, tmp_path):
    keras.utils.set_random_seed(0)
    body = keras_resnet.create_model("resnet8", False, None, input_shape=(16, 16, 3), pooling="avg")
    model = keras.Model(body.input, layers.Dense(1, "sigmoid")(body.output))
    images = fitted(model, photos, 1 / 255, "binary_crossentropy")
    with pytest.raises(UserError, match="pixel_max=1"):
        export(model, tmp_path)
    export(model, tmp_path, formats=["float32"], pixel_max=1, class_ids=["other", "red"])
    found = open_predictor(tmp_path).probabilities((images * 255).round().astype(np.uint8))
    np.testing.assert_allclose(found[:, 1:], model(images), atol=1e-4)


def test_a_users_model_that_saw_stretched_images_is_exported_so(tmp_path, capsys):
    for i in range(40):
        pixels = np.array(picture(i, (64, 16), spread=10))
        pixels[:, :8] = 255 * (i % 2)  # which a centre crop never shows
        write(tmp_path / "wide" / "ab"[i % 2] / f"{i}.png", encode(Image.fromarray(pixels), "PNG"))
    model = keras.Sequential(
        [keras.Input((16, 16, 3)), layers.Rescaling(1 / 128, -1), layers.Flatten(), layers.Dense(2, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(keras.utils.image_dataset_from_directory(tmp_path / "wide", batch_size=8, image_size=(16, 16)), epochs=8)
    report = export(model, tmp_path / "out", tmp_path / "wide", formats=["float32"])
    assert (report["crop"]["fit"], report["artifacts"]["float32"]["accuracy"]) == ("stretch", 1)
    assert "Chose the fit 'stretch'" in capsys.readouterr().err


def test_an_export_is_the_same_where_a_gpu_is_seen(tmp_path, monkeypatch):
    """Without oneDNN, a CPU's fused convolution refuses the grouped kernels that a GPU takes."""
    model = randomize(keras_resnet.build(small(bottleneck(groups=4, inner_width=16))))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: ["a GPU"])
    export(model, tmp_path, formats=["saved_model"], pixel_max=255)
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    script, photo = SCRIPTS / "load_like_the_server.py", write(tmp_path / "x.png", encode(picture(0), "PNG"))
    output = execute(sys.executable, script, tmp_path / "saved_model/1", photo, TF_ENABLE_ONEDNN_OPTS="0").stdout
    assert sum(json.loads(output)[1]) == pytest.approx(1)


def test_a_large_int8_head_keeps_to_what_phones_delegates_take(photos, tmp_path):
    body = [layers.Rescaling(1 / 255), layers.Conv2D(128, 3, activation="relu"), layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *body, layers.Dense(1000, "softmax")])
    report = export(model, tmp_path, photos, formats=["int8", "onnx_int8"])
    graph = LiteGraph((tmp_path / "tflite/int8.tflite").read_bytes())
    widening = [op for op in graph.operators if graph.kind(op) == Op.DEQUANTIZE]
    assert {graph.model.operatorCodes[op.opcodeIndex].version for op in widening} == {2}
    assert {len(graph.tensors[op.inputs[0]].quantization.scale) for op in widening} == {1}
    assert all(a["bytes"] < 200_000 and a["max_error"] < 2e-5 for a in report["artifacts"].values())


def small(block, stem=None, **options):
    stages = [keras_resnet.Stage(8, 1, 1), keras_resnet.Stage(16, 1, 2)]
    return keras_resnet.Architecture(
        stem or keras_resnet.cifar_stem(8), block, stages, image_size=18, classes=3, **options
    )


basic, bottleneck, deep_stem = (
    keras_resnet.basic_block,
    keras_resnet.bottleneck_block,
    keras_resnet.imagenet_stem((4, 4, 8)),
)
FAMILIES = {
    "shortcut A, stochastic depth": small(basic(shortcut="A", stochastic_depth=0.2, zero_init=True)),
    "plain": small(basic(shortcut="none")),
    "gated, span 3": small(basic(3, shortcut="gated")),
    "v1, shortcut C": small(bottleneck(stride_first=True, shortcut="C")),
    "v2": small(bottleneck(preactivation=True), keras_resnet.imagenet_stem((8,), True), final_activation=True),
    "resnet-d, wide": small(bottleneck(shortcut="D", inner_width=2), deep_stem),
    "se-resnext": small(bottleneck(groups=4, squeeze_excite=True)),
    "prelu": small(rivals.prelu_block, head=lambda x: rivals.pyramid_head(x, 16)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_trains_reloads_and_runs_in_xnnpack(family, photos, tmp_path):
    keras.utils.set_random_seed(0)
    model = keras_resnet.build(FAMILIES[family])
    images = fitted(model, photos, epochs=20)
    model.save(tmp_path / "m.keras")
    np.testing.assert_allclose(keras_resnet.load(tmp_path / "m.keras")(images), model(images), atol=1e-6)
    report = export(tmp_path / "m.keras", tmp_path / "out", photos, formats=[*LITE, "onnx"])
    assert report["source_accuracy"] > 0.9 and len(report["artifacts"]) == 5
    for name in LITE:
        assert_wholly_in_xnnpack(tmp_path / "out" / "tflite" / f"{name}.tflite")


def test_vgg_trains_reloads_and_exports(tmp_path):
    model = keras_resnet.create_model("vgg16", weights=None, input_shape=(32, 32, 3), classes=2)
    model.compile(keras.optimizers.SGD(1e-3), "sparse_categorical_crossentropy")
    losses = [model.train_on_batch(synthetic_images(2, 32), np.arange(2)) for _ in range(2)]
    assert losses[1] < losses[0]
    Classifier.from_model(model, ["a", "b"]).save(tmp_path / "m.keras")
    export(tmp_path / "m.keras", tmp_path / "out", formats=["float16"])
    assert_wholly_in_xnnpack(tmp_path / "out/tflite/float16.tflite")


def test_joint_rounding_changes_the_output_less_than_nearest_rounding():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(500, 6)) @ random.normal(size=(6, 40)) + random.normal(0, 0.1, (500, 40))
    kernel = random.uniform(-100, 100, (8, 1, 1, 40))
    joint = round_kernel(kernel, np.cov(inputs.T), 0.5)
    errors = [(inputs @ (rounded - kernel).reshape(8, 40).T).std() for rounded in (joint, kernel.round())]
    assert np.array_equal(joint, joint.round()) and errors[0] < 0.7 * errors[1]
