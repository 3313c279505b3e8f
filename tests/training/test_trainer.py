import csv
import errno
import random
import shlex
from html.parser import HTMLParser
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_resnet
from keras_resnet import UserError, read_run, train
from keras_resnet.support import files
from keras_resnet.training.recipes import HEAVY_AUGMENTATION
from tests.helpers import cli, snapshot, texture, weights_of, write, write_classes

TINY = {"model": "resnet8", "image_size": 24, "epochs": 5}


def test_a_run_learns_and_records_itself(run, held_out):
    record = read_run(run)
    assert (record["results"]["validation"]["count"], record["results"]["validation"]["top1"]) == (held_out, 1)
    assert record["recipe"]["recipe"] == "fast" and record["environment"]["precision_reason"]
    assert {layer.dtype_policy.name for layer in keras.saving.load_model(run / "model.keras").layers} == {"float32"}
    rows = list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    logged = EventAccumulator(str(run / "logs")).Reload().Scalars("loss")
    assert [int(row["epoch"]) for row in rows] == [event.step for event in logged] == [1, 2, 3, 4, 5]
    np.testing.assert_allclose([event.value for event in logged], [float(row["loss"]) for row in rows], rtol=1e-6)


def test_rerun_changes_nothing_and_other_settings_are_refused(run, photos, tmp_path):
    before = snapshot(run)
    assert train(photos, run, **TINY).class_ids == ("blue", "green", "red")
    with pytest.raises(UserError, match="seed was 0 and is now 1"):
        train(photos, run, **TINY, seed=1)
    with pytest.raises(UserError, match=f"images or labels have changed.*--weights {run}"):
        train(write_classes(tmp_path, 30, start=1), run, **TINY)
    with files.exclusive(run), pytest.raises(UserError, match="another process"):
        train(photos, run, **TINY)
    assert snapshot(run) == before


def test_a_users_folder_is_refused_untouched(photos, tmp_path):
    write(tmp_path / "model.keras", "mine")
    with pytest.raises(UserError, match="not empty"):
        train(photos, tmp_path, **TINY)
    assert [path.name for path in tmp_path.iterdir()] == ["model.keras"]


def test_modern_leaves_global_state_and_gives_true_statistics(photos, tmp_path):
    def state():
        return keras.config.dtype_policy().name, random.getstate(), np.random.get_state()[1].tolist()

    before = state()
    settings = {"recipe": "modern", "average": 0.9, "precision": "mixed_bfloat16", "batch_size": 16}
    classifier = train(photos, tmp_path, **TINY, **HEAVY_AUGMENTATION, **settings)
    assert state() == before
    # Those of training's own crops, borders included, but without the mixing.
    images = np.concatenate([x for x, _ in keras_resnet.open_dataset(photos).train_batches(81, 24).repeat(4)])
    layer = classifier.model.get_layer("stage3_block1_bn2")
    seen = keras.Model(classifier.model.input, layer.input)(images).numpy().reshape(-1, 64)
    assert np.abs((seen.mean(0) - layer.moving_mean.numpy()) / seen.std(0)).max() < 0.2
    np.testing.assert_allclose(layer.moving_variance.numpy(), seen.var(0), rtol=0.3)


def test_nan_stops_and_keeps_the_last_good_checkpoint(photos, tmp_path):
    with pytest.raises(UserError, match="turned NaN"):
        train(photos, tmp_path, **TINY, recipe="paper", learning_rate=1e7, checkpoint_seconds=0)
    saved = safetensors.numpy.load_file(tmp_path / "checkpoints" / "train.safetensors")
    assert "velocity/stem_conv1/kernel" in saved and all(np.isfinite(array).all() for array in saved.values())
    assert not (tmp_path / "model.keras").exists()


def test_a_full_disk_leaves_the_last_checkpoint_whole(run, photos, tmp_path, monkeypatch):
    def fill_up(path, _):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        train(
            photos,
            tmp_path,
            **TINY,
            checkpoint_seconds=0,
            on_epoch=lambda _: monkeypatch.setattr(Path, "write_bytes", fill_up),
        )
    monkeypatch.undo()
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["train.safetensors"]
    train(photos, tmp_path, **TINY)
    np.testing.assert_array_equal(weights_of(tmp_path), weights_of(run))


def test_balance_moves_answers_to_the_rare_class(tmp_path):
    images = [texture(i, (8, 8)) for i in range(300)]  # nothing tells the classes apart
    data, shares = (images[:200], ["common"] * 180 + ["rare"] * 20), []
    for balance in (False, True):
        model = train(data, tmp_path / str(balance), model="resnet8", recipe="paper", steps=12, balance=balance)
        shares.append(np.mean([found.scores[found.labels.index("rare")] for found in model.predict(images[200:])]))
    assert shares[0] < 0.25 < 0.35 < shares[1] < 0.65


def test_names_stay_text_in_the_report_and_in_csv(tmp_path):
    names = ["<script>alert(1)", "=1+1", '"><img src=x>']
    data = write_classes(tmp_path / "data", 10, names)
    train(data, tmp_path / "run", model="resnet8", image_size=8, steps=1)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed((tmp_path / "run" / "report.html").read_text())
    assert set(names) <= {text.strip() for text in texts} and "script" not in dict(tags)
    assert {attributes["src"][:5] for tag, attributes in tags if tag == "img"} == {"data:"}
    header, row = csv.reader(cli("predict", tmp_path / "run", data / "=1+1" / "=1+10.jpg", "--csv").stdout.splitlines())
    assert header[:3] == ["path", "label1", "score1"] and "'=1+1" in row


def test_tune_stops_a_poor_trial_resumes_and_names_the_winner(photos, tmp_path):
    fixed = {
        "model": "resnet8",
        "image_size": 16,
        "epochs": 9,
        "label_smoothing": 0.1,
        "trivial_augment": False,
        "shift": 1,
    }
    fixed |= {"stochastic_depth": 0.0, "zero_init": False, "weight_decay": 0.0, "recipe": "paper"}
    options = {"space": {"learning_rate": [0.02, 0.0]}, **fixed}
    keras_resnet.tune(photos, tmp_path, trials=1, **options)
    first = snapshot(tmp_path / "trial-001")
    winner = keras_resnet.tune(photos, tmp_path, trials=2, **options)
    assert snapshot(tmp_path / "trial-001") == first
    assert len((tmp_path / "trial-002" / "history.csv").read_text().splitlines()) - 1 < 9
    assert (winner["settings"]["learning_rate"], winner["val_accuracy"]) == (0.02, 1)
    assert "has finished already" in cli(*shlex.split(winner["command"])[1:], "--out", winner["run"]).stderr


def test_tune_never_chooses_by_a_test_split(tmp_path):
    for split in ("train", "test"):
        write_classes(tmp_path / "data" / split, 2)
    with pytest.raises(UserError, match="never chooses by a test split"):
        keras_resnet.tune(tmp_path / "data", tmp_path / "search", validation_fraction=0)
