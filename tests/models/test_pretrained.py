"""These download two checkpoints from the Hugging Face hub."""

import json
import shutil

import huggingface_hub.errors
import keras
import numpy as np
import pytest
import safetensors.numpy

import keras_resnet
from benchmarks.timm_agreement import probe
from keras_resnet import Classifier, Crop, UserError, create_model
from keras_resnet.models.pretrained import checkpoints
from tests.helpers import cli, picture, write

# timm 1.0.32's first logits for `probe()`.
TIMM = {
    "resnet18.a1_in1k": [-11.09355, -10.44657, -9.57047, -11.17674, -9.79951, -10.19734],
    "resnet50.a1_in1k": [-9.73611, -9.82321, -8.71339, -10.0776, -9.60867, -7.67458],
}


@pytest.fixture(scope="module")
def resnet18():
    return keras_resnet.ResNet18()


@pytest.mark.parametrize("name", TIMM)
def test_logits_are_timms(name):
    np.testing.assert_allclose(create_model(name, classifier_activation=None)(probe())[0, :6], TIMM[name], atol=1e-3)


def test_weights_carry_the_normalisation(resnet18, tmp_path):
    resnet18.save_weights(tmp_path / "m.weights.h5")
    fresh = keras_resnet.ResNet18(weights=None)
    fresh.load_weights(tmp_path / "m.weights.h5")
    np.testing.assert_array_equal(fresh(keras_resnet.preprocess_input(probe())), resnet18(probe()))


def test_a_saved_model_remembers_its_crop_and_classes(resnet18, tmp_path):
    resnet18.save(tmp_path / "m.keras")
    classifier = Classifier.load(tmp_path / "m.keras")
    assert (classifier.crop, classifier.class_ids[65]) == (Crop(224, 0.95, "bicubic"), "n01751748")


def test_other_classes_get_a_fresh_head_on_the_same_body(resnet18):
    model = keras_resnet.ResNet18(classes=3)
    assert model.output_shape == (None, 3)
    np.testing.assert_array_equal(*(m.get_layer("stage4_block2_conv2").kernel.numpy() for m in (model, resnet18)))


def test_one_channel_gives_the_stem_of_grey_rgb_away_from_the_padding():
    grey = np.asarray(picture(0, (33, 33)).convert("L"), np.float32)[None, ..., None]
    models = {n: keras_resnet.ResNet18(False, input_shape=(33, 33, n)) for n in (3, 1)}
    rgb, one = (keras.Model(m.input, m.get_layer("stem_bn1").output)(grey.repeat(n, -1)) for n, m in models.items())
    np.testing.assert_allclose(one[:, 2:-2, 2:-2], rgb[:, 2:-2, 2:-2], atol=1e-3)


def test_five_channels_see_a_grey_image_alike():
    grey = np.asarray(picture(0, (97, 97)).convert("L"), np.float32)[None, ..., None]
    rgb, other = (
        keras_resnet.ResNet18(False, input_shape=(None, None, n), pooling="avg")(grey.repeat(n, -1))[0] for n in (3, 5)
    )
    assert np.corrcoef(rgb, other)[0, 1] > 0.95


def test_input_tensor_with_weights_of_its_own(resnet18):
    images = keras.Input((224, 224, 3))
    model = keras_resnet.ResNet18(input_tensor=keras.layers.BatchNormalization(epsilon=1e-9)(images))
    np.testing.assert_allclose(model(probe()), resnet18(probe()), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer2.0.bn1.bias": None}, "lacks 'layer2.0.bn1.bias'"),
        ({"extra.weight": np.zeros(1)}, "spare 'extra.weight'"),
        ({"layer1.0.conv1.weight": np.zeros((64, 64, 1, 1))}, "'layer1.0.conv1.weight' has the shape"),
    ],
)
def test_import_is_strict(change, message, tmp_path):
    tensors = safetensors.numpy.load_file(checkpoints.fetch("resnet18.a1_in1k").file) | change
    safetensors.numpy.save_file(
        {key: value for key, value in tensors.items() if value is not None}, tmp_path / "m.safetensors"
    )
    with pytest.raises(UserError, match=message):
        keras_resnet.ResNet18(weights=tmp_path / "m.safetensors")


def test_local_file_is_described_by_its_config(tmp_path):
    file = shutil.copy(checkpoints.fetch("resnet18.a1_in1k").file, tmp_path / "model.safetensors")
    settings = '"pretrained_cfg": {"input_size": [3, 160, 160], "crop_pct": 0.9, "interpolation": "bilinear", '
    settings += '"mean": [0, 0, 0], "std": [1, 1, 1]}'
    write(tmp_path / "config.json", f'{{"architecture": "resnet18", {settings}}}')
    assert Classifier.load(file).crop == Crop(160, 0.9)
    write(
        tmp_path / "config.json", f'{{"architecture": "resnetblur18", {settings}}}'
    )  # the same tensors, another network
    with pytest.raises(UserError, match="resnetblur18"):
        keras_resnet.ResNet18(weights=file)


def write_checkpoint(folder, head_rows, **config):
    tensors = safetensors.numpy.load_file(checkpoints.fetch("resnet18.a1_in1k").file)
    tensors |= {key: tensors[key][head_rows] for key in ("fc.weight", "fc.bias")}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    settings = {"input_size": [3, 64, 64], "crop_pct": 0.875, "interpolation": "bilinear", "tag": "a1_in1k"}
    settings |= {"mean": [0.5] * 3, "std": [0.2] * 3, "test_input_size": [3, 96, 96], "test_crop_pct": 0.965}
    write(folder / "config.json", json.dumps({"architecture": "resnet18", "pretrained_cfg": settings, **config}))
    return folder / "model.safetensors"


@pytest.mark.parametrize("names", [["ant", "crane", "crane"], {"2": "crane", "0": "ant", "1": "crane"}])
def test_a_checkpoint_keeps_its_names_and_is_scored_at_its_test_size(names, tmp_path):
    file = write_checkpoint(tmp_path, [310, 134, 517], label_names=names)
    classifier = Classifier.load(file)
    assert (classifier.class_names, classifier.crop) == (["ant", "crane (1)", "crane (2)"], Crop(96, 0.965))
    model = create_model(str(file))
    assert model.input_shape == (None, 64, 64, 3) and Classifier.from_model(model).class_ids == classifier.class_ids


def test_only_imagenets_head_gets_its_names(tmp_path):
    assert Classifier.load(write_checkpoint(tmp_path, np.arange(1000))).class_names[0] == "tench"
    assert Classifier.load(write_checkpoint(tmp_path, np.random.permutation(1000))).class_ids is None


def test_a_repository_without_safetensors_says_so(tmp_path, monkeypatch):
    class Missing(huggingface_hub.errors.RemoteEntryNotFoundError):
        def __init__(self):
            pass

    def download(_, filename, **__):
        if filename != "config.json":
            raise Missing
        return tmp_path / filename

    write_checkpoint(tmp_path, [0, 1])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(UserError, match=r"someone/pets has no model\.safetensors.*safe_serialization=True"):
        create_model("someone/pets")


def test_offline(resnet18, photos, tmp_path):
    arguments = "predict", "resnet18", photos / "red" / "red0.jpg"
    assert cli(*arguments, HF_HUB_OFFLINE="1").stdout.count("%") == 5
    failed = cli(*arguments, check=False, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert "https://huggingface.co/timm/resnet18.a1_in1k" in failed.stderr


def test_decode_predictions():
    scores = np.zeros((1, 1000))
    scores[0, [2, 0]] = 0.75, 0.25
    assert keras_resnet.decode_predictions(scores, top=2) == [
        [("n01484850", "great_white_shark", 0.75), ("n01440764", "tench", 0.25)]
    ]
