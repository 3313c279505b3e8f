"""No command presents an image that a model was trained on as unseen."""

import shutil

import pytest
from PIL import Image

import keras_resnet
from keras_resnet import UserError, evaluate, export, prepare, read_run, train
from tests.helpers import encode, texture, write, write_classes

TINY = {"model": "resnet8", "image_size": 8, "steps": 1}


def test_files_that_share_a_name_and_a_size(tmp_path):
    for i in range(40):
        write(tmp_path / "scans" / "ab"[i % 2] / f"visit{i}" / "scan.bmp", encode(texture(i, (16, 16)), "BMP"))
    model = train(tmp_path / "scans", tmp_path / "run", **TINY)
    sizes, scored = read_run(tmp_path / "run")["data"]["sizes"], evaluate(model, tmp_path / "scans")
    assert (scored.count, scored.seen) == (sizes["validation"], sizes["train"])


@pytest.mark.parametrize("side", [16, 320])
def test_a_dataset_prepared_with_another_seed(side, run, photos, held_out, tmp_path):
    prepare(photos, tmp_path / "other", side, seed=5)
    assert evaluate(run, tmp_path / "other").count == held_out


def test_copies_under_other_names_and_formats_even_in_a_test_folder(run, photos, held_out, tmp_path):
    for i, path in enumerate(sorted(photos.glob("*/*"))):
        write(tmp_path / "test" / path.parent.name / f"{i}.png", encode(Image.open(path), "PNG"))
    assert evaluate(run, tmp_path).count == held_out


def test_a_continued_run_remembers_the_earlier_one_into_its_exports(run, photos, held_out, tmp_path):
    more = write_classes(shutil.copytree(photos, tmp_path / "more"), 5, start=100)
    train(more, tmp_path / "second", weights=run, validation_fraction=0.5, image_size=32, unfreeze="head")
    assert read_run(tmp_path / "second")["data"]["sizes"]["validation"] <= held_out + 15
    train(write_classes(tmp_path / "new", 4, start=200), tmp_path / "third", weights=tmp_path / "second")
    export(tmp_path / "third", tmp_path / "out", formats=["float32", "onnx_float32"])
    counts = [evaluate(tmp_path / model, photos).count for model in ("second", "out", "out/tflite/float32.tflite")]
    assert 0 < counts[0] == counts[1] == counts[2] <= held_out


def test_with_nothing_unseen_there_is_no_figure(run, photos, tmp_path):
    split = keras_resnet.open_dataset(photos).split("train")
    seen = list(map(split.read, range(len(split)))), [name.partition("/")[0] for name in split.names]
    with pytest.raises(UserError, match=f"trained on all {len(split)}"):
        evaluate(run, seen)
    assert evaluate(run, seen, split="train").count == len(split)
    assert export(run, tmp_path / "out", seen, formats=["float32"])["source_accuracy"] is None
    with pytest.raises(UserError, match="validation split of unseen images"):
        keras_resnet.tune(seen, tmp_path / "search", weights=run)
