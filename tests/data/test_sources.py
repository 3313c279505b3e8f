import io
import shutil
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest
import scipy.io
import tensorflow as tf

from keras_resnet import UserError, open_dataset, prepare
from keras_resnet.support import imagenet
from tests.helpers import encode, labels_of, picture, texture, tree, write, write_classes


def read(source, **options):
    return open_dataset(source, validation_fraction=0, **options)


@pytest.mark.parametrize(
    ("train", "val"), [("train", "val"), ("Training", "VALID"), ("x/seg_train/seg_train", "x/Validation")]
)
def test_split_folders(train, val, tmp_path):
    data = read(tree(tmp_path, f"{train}/a/1.jpg", f"{train}/b/deep/2.JPG", f"{train}/c/3", f"{val}/c/4.jpg"))
    assert labels_of(data) == {
        "1.jpg": ("train", "a"),
        "2.JPG": ("train", "b"),
        "3": ("train", "c"),
        "4.jpg": ("validation", "c"),
    }
    assert data.split("val").labels.tolist() == [2]


def test_a_class_may_be_called_train(tmp_path):
    assert read(tree(tmp_path, "bus/1.jpg", "train/2.jpg", "test tube/3.jpg")).class_ids == (
        "bus",
        "test tube",
        "train",
    )


def test_clutter_and_unlabelled_images_are_no_classes(tmp_path):
    tree(
        tmp_path,
        "train/a/1.jpg",
        "train/b/2.jpg",
        "test/3.jpg",
        "train/.ipynb_checkpoints/1.jpg",
        "__MACOSX/a/1.jpg",
        "train/a/._1.jpg",
    )
    write(tmp_path / "train/a/Thumbs.db", b"x")
    data = read(tmp_path)
    assert (data.class_ids, data.sizes) == (("a", "b"), {"train": 2})
    assert data.remarks == {"unlabelled": {"count": 1, "examples": ["test/3.jpg"]}}


def test_accents_match_however_they_are_stored(tmp_path):
    data = read(tree(tmp_path, "train/café/1.jpg", "train/b/2.jpg", unicodedata.normalize("NFD", "val/café/3.jpg")))
    assert labels_of(data)["3.jpg"] == ("validation", "café")


def test_unknown_class_is_named(tmp_path):
    with pytest.raises(UserError, match="lacks: 'wasp'"):
        read(tree(tmp_path, "train/a/1.jpg", "train/b/2.jpg", "val/wasp/3.jpg"))


@pytest.mark.parametrize("kind", ["tar", "gztar", "xztar", "zip"])
def test_archives_give_the_same_records_as_the_folder(kind, photos, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", kind, photos)
    prepare(archive, tmp_path / "a")
    prepare(photos, tmp_path / "b")
    assert {p.name: p.read_bytes() for p in (tmp_path / "a").iterdir()} == {
        p.name: p.read_bytes() for p in (tmp_path / "b").iterdir()
    }
    content = (tmp_path / archive).read_bytes()
    with pytest.raises(UserError, match="whole tar or zip"):
        read(write(tmp_path / "cut" / "photos.bin", content[: len(content) // 2]))


def test_members_are_never_written_under_their_names(tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("../../a/1.jpg", encode(picture(1)))
        archive.writestr("/b/2.jpg", encode(picture(2)))
    assert prepare(tmp_path / "photos.zip", tmp_path / "x" / "y" / "out").class_ids == ("a", "b")
    assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize(
    ("names", "exclude", "message"),
    [
        (["a/1.jpg", "b/2.jpg", "test/3.jpg"], "test", "either 'test' is a class"),
        (["train/x/1.jpg", "train/y/2.jpg", "bus/x/3.jpg", "car/4.jpg"], ["bus", "car"], "either 'train' is a split"),
        (["a/1.jpg", "b/2.jpg", "images/3.jpg"], "images", "either 'images' is a class"),
        (["day1/a/1.jpg", "day1/b/2.jpg", "day2/a/3.jpg", "day2/b/4.jpg"], "day2", "the folders inside each"),
    ],
)
def test_folders_with_two_readings_stop_until_a_flag_settles_it(names, exclude, message, tmp_path):
    with pytest.raises(UserError, match=f"{message}.*--exclude"):
        read(tree(tmp_path, *names))
    assert read(tmp_path, exclude=exclude).sizes == {"train": 2}


@pytest.mark.parametrize("names", [["images/1.jpg", "images/2.jpg"], ["1.jpg", "2.jpg"], ["train/a/1.jpg"]])
def test_one_class_is_an_error(names, tmp_path):
    with pytest.raises(UserError, match="one folder for each class"):
        read(tree(tmp_path, *names))


@pytest.mark.parametrize("mask", ["{}/Imgs/{}.png", "{}/Imgs/{}_mask.png", "{}/masks/{}.png"])
def test_masks_beside_the_photos_are_passed_over_with_a_line(mask, tmp_path, capsys):
    for i, name in enumerate("aabb"):
        write(tmp_path / name / ("images" if "masks" in mask else "Imgs") / f"{i}.jpg", encode(texture(i)))
        write(tmp_path / mask.format(name, i), encode(texture(i).convert("L").point(lambda v: 255 * (v > 150)), "PNG"))
    assert labels_of(read(tmp_path)) == {f"{i}.jpg": ("train", name) for i, name in enumerate("aabb")}
    assert "masks of the photos beside them: 4" in capsys.readouterr().err


def test_folder_names_that_look_alike(tmp_path):
    persian = "\u0645\u06cc\u200c\u0631\u0648\u0645"
    data = read(tree(tmp_path, "a/1.jpg", "A/2.jpg", f"{persian}/3.jpg", "cat/4.jpg", "cat /5.jpg", "\u200bcat/6.jpg"))
    assert data.class_ids == ("A", "a", "cat", persian) and data.remarks["spellings"]["count"] == 1


def tar_of(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def write_ilsvrc(folder, count=1):
    """Two classes, which the devkit numbers in the other order."""
    ids = ["n01440764", "n01751748"]
    classes = {
        f"{c}.tar": tar_of({f"{c}_{i}.JPEG": encode(picture([i, n])) for i in range(count)}) for n, c in enumerate(ids)
    }
    write(folder / "ILSVRC2012_img_train.tar", tar_of(classes))
    write(
        folder / "ILSVRC2012_img_val.tar",
        tar_of({f"ILSVRC2012_val_0000000{i}.JPEG": encode(picture(i + 50)) for i in (2, 1)}),
    )
    meta = io.BytesIO()
    scipy.io.savemat(
        meta, {"synsets": np.array([(490, ids[1]), (491, ids[0])], [("ILSVRC2012_ID", "O"), ("WNID", "O")])}
    )
    devkit = {"kit/data/meta.mat": meta.getvalue(), "kit/data/ILSVRC2012_validation_ground_truth.txt": b"490\n491\n"}
    write(folder / "ILSVRC2012_devkit_t12.tar.gz", tar_of(devkit, "w:gz"))
    return folder


def test_ilsvrc_archives(tmp_path):
    data = read(write_ilsvrc(tmp_path))
    assert (data.class_names, data.sizes) == (["tench", "sea_snake"], {"train": 2, "validation": 2})
    assert labels_of(data)["ILSVRC2012_val_00000001.JPEG"] == ("validation", "n01751748")
    (tmp_path / "ILSVRC2012_devkit_t12.tar.gz").unlink()
    with pytest.raises(UserError, match="devkit"):
        read(tmp_path)


def test_torchvisions_folder_is_read_once(tmp_path):
    names = ("train/n01440764/a.JPEG", "train/n01751748/b.JPEG", "val/n01440764/ILSVRC2012_val_00000002.JPEG")
    assert read(tree(write_ilsvrc(tmp_path), *names)).sizes == {"train": 2, "validation": 1}


def test_kaggle_layout(tmp_path):
    names = (
        "train/n01440764/a.JPEG",
        "train/n01751748/b.JPEG",
        "val/ILSVRC2012_val_00000007.JPEG",
        "test/ILSVRC2012_test_00000001.JPEG",
    )
    tree(tmp_path / "ILSVRC/Data/CLS-LOC", *names)
    write(tmp_path / "LOC_val_solution.csv", "ImageId,PredictionString\nILSVRC2012_val_00000007,n01751748 1 2 3 4\n")
    assert read(tmp_path).split().labels.tolist() == [1]


def write_records(path, rows):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for key, value in row.items():
                feature = example.features.feature[key]
                (feature.bytes_list if isinstance(value, bytes) else feature.int64_list).value.append(value)
            writer.write(example.SerializeToString())


@pytest.mark.parametrize(
    ("pattern", "image", "label", "first"),
    [
        ("{}-00000-of-00001", "image/encoded", "image/class/label", 1),
        ("imagenet2012-{}.tfrecord-00000-of-00001", "image", "label", 0),
    ],
)
def test_imagenet_records_are_read_in_place_and_mixed(pattern, image, label, first, tmp_path):
    kinds = ["PNG"] + ["JPEG"] * 199
    write_records(
        tmp_path / pattern.format("train"),
        [{image: encode(picture(i), kinds[i]), label: i // 20 + first} for i in range(200)],
    )
    write_records(
        tmp_path / pattern.format("validation"), [{image: encode(picture(i + 500)), label: i + first} for i in (0, 999)]
    )
    data = open_dataset(tmp_path)
    assert data.class_ids == tuple(imagenet.classes())
    assert not list(data.location.glob("*.tfrecord"))
    assert sorted(next(iter(data.eval_batches(image_size=8)))[1].numpy()) == [0, 999]
    batches = [labels.numpy() for _, labels in data.train_batches(40, 96)]
    assert np.bincount(np.concatenate(batches)).tolist() == [20] * 10
    assert min(len(set(labels)) for labels in batches) >= 8


@pytest.mark.parametrize(
    ("labels", "names", "expected"), [((1, 2), None, ("1", "2")), ((0, 1), "0:daisy\n1:rose\n", ("daisy", "rose"))]
)
def test_classic_records_of_other_data_keep_their_own_classes(labels, names, expected, tmp_path):
    rows = [{"image/encoded": encode(picture(label)), "image/class/label": label} for label in labels]
    write_records(tmp_path / "flowers_train_00000-of-00001.tfrecord", rows)
    if names:
        write(tmp_path / "labels.txt", names)
    data = read(tmp_path)
    assert data.class_ids == expected
    assert data.split().read(data.split().labels.tolist().index(1)) == rows[1]["image/encoded"]


def test_damaged_records_are_named(tmp_path):
    shard = tmp_path / "train-00000-of-00001"
    write_records(shard, [{"image": encode(picture(0)), "label": 0}])
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(UserError, match="train-00000-of-00001 is damaged or cut short"):
        read(tmp_path)


def test_tfds_dataset_by_name(tmp_path):
    import tensorflow_datasets as tfds

    write_classes(tmp_path, 3)

    class LocalColours(tfds.core.GeneratorBasedBuilder):
        VERSION = "1.0.0"

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names=["red", "green", "blue"]),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {
                split: self._generate_examples(pattern)
                for split, pattern in (("train", "*/*[01].jpg"), ("test", "red/*2.jpg"))
            }

        def _generate_examples(self, pattern):
            for path in tmp_path.glob(pattern):
                yield path.name, {"image": str(path), "label": path.parent.name}

    data = read("local_colours")
    assert (data.class_ids, data.sizes) == (("red", "green", "blue"), {"train": 6, "test": 1})
    assert data.split("test").read(0) == (tmp_path / "red" / "red2.jpg").read_bytes()
    assert data.split("test").labels.tolist() == [0]
    with pytest.raises(UserError, match="'no_such_photos' is no file or folder"):
        read("no_such_photos")
