import numpy as np
import pandas as pd
import pytest
from PIL import Image

from keras_resnet import Crop, UserError, embed, evaluate, export, open_dataset, predict, train
from keras_resnet.inference.runtimes.saved_model import load_signatures
from tests.helpers import encode, picture, python, texture, write

PIXELS = np.stack([np.asarray(texture(i, (16, 16))) for i in range(12)])


def shown(data):
    split = data.split("train")
    crop = Crop(16, 1.0, levels=data.levels)
    return np.stack([crop.pixels(split.read(row)) for row in np.argsort(split.names)])


@pytest.mark.parametrize(
    "images",
    [
        PIXELS,
        list(PIXELS),
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(int),
        [*map(Image.fromarray, PIXELS)],
    ],
    ids=["uint8", "list", "0-1", "floats", "int64", "PIL"],
)
def test_pairs(images):
    data = open_dataset((images, np.arange(12)[:, None]), validation_fraction=0)
    assert data.class_ids == tuple(map(str, range(12)))
    np.testing.assert_array_equal(shown(data), PIXELS)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (((PIXELS - 128.0) / 64, np.arange(12)), "must be in 0-255"),
        ((PIXELS.transpose(0, 3, 1, 2), np.arange(12)), "channels last"),
        ((PIXELS, np.arange(11)), "12 images and 11 labels"),
    ],
)
def test_mistakes(pair, message):
    with pytest.raises(UserError, match=message):
        open_dataset(pair)


def test_a_matrix_is_one_hot_or_tags():
    hot = np.eye(3)[np.arange(12) % 3]
    assert open_dataset((PIXELS, hot)).task.name == "single-label"
    hot[0] = 1
    data = open_dataset((PIXELS, hot), validation_fraction=0)
    np.testing.assert_array_equal(data.split().targets(np.argsort(data.split().names)), hot)


def test_predict_takes_what_a_notebook_holds(run, tmp_path):
    image = picture(3)
    path, array = write(tmp_path / "x.png", encode(image, "PNG")), np.asarray(image)
    forms = [path, str(path), path.read_bytes(), image, array, array / 255, array.astype(np.float32)]
    (expected,) = predict(run, path)
    for images in [*forms, forms, np.stack([array] * 2)]:
        for found in predict(run, images):
            np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    assert embed(run, forms).shape == (7, 64)


def test_a_dataframe_is_evaluated_like_its_files_and_pandas_is_not_needed(run, photos, held_out):
    paths = sorted(photos.glob("*/*"))
    frame = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]}, range(5, 95))
    assert evaluate(run, frame).count == evaluate(run, (frame["path"], frame["label"])).count == held_out
    code = "import keras_resnet as k, numpy; print(k.open_dataset((numpy.eye(128).reshape(2, 64, 128), [0, 1])).sizes)"
    assert python(code, without=["pandas", "tensorflow"]) == "{'train': 2}\n"


def deep(number, black, white, dtype):
    """Even numbers are darker, and that alone tells them."""
    grey = np.asarray(texture(number, (16, 16)).convert("L")) / 255 * 0.5 + 0.5 * (number % 2)
    return (black + grey * (white - black)).astype(dtype)


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [(0, 1023, np.uint16), (0, 16383, np.uint16), (29_000, 31_000, np.uint16), (-1000, 3000, np.float32)],
)
def test_deep_greyscale_fills_the_greys_and_keeps_its_brightness(black, white, dtype, tmp_path):
    values = np.stack([deep(number, black, white, dtype) for number in range(10)])
    for number, one in enumerate(values):
        write(tmp_path / "ab"[number // 5] / f"{number}.tif", encode(Image.fromarray(one), "TIFF"))
    grey = shown(open_dataset(tmp_path, validation_fraction=0))[..., 0]
    assert np.ptp(grey) > 190 and np.corrcoef(grey.ravel(), values.ravel())[0, 1] > 0.999


def test_the_levels_go_with_the_model_to_the_server(tmp_path):
    files = [encode(Image.fromarray(deep(number, 0, 4095, np.uint16)), "PNG") for number in range(40)]
    model = train((files, ["dark", "light"] * 20), tmp_path / "run", model="resnet8", image_size=16, epochs=4)
    assert model.crop.levels == (0, 4095)
    export(model, tmp_path / "out", formats=["saved_model"])
    served = load_signatures(tmp_path / "out/saved_model/1")["serving_default"](files[:4])["labels"][:, 0]
    from_arrays = [found.labels[0] for found in model.predict([deep(n, 0, 4095, np.uint16) for n in range(4)])]
    assert [label.decode() for label in served] == from_arrays == ["dark", "light"] * 2
