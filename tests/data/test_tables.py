import os

import pandas as pd
import pytest

from keras_resnet import UserError, open_dataset
from tests.helpers import labels_of, snapshot, tree, write

PETS = {"1.jpg": ("train", "cat"), "2.jpg": ("train", "dog"), "3.jpg": ("train", "cat")}


def read(source, **options):
    return open_dataset(source, validation_fraction=0, **options)


@pytest.fixture
def pets(tmp_path):
    return tree(tmp_path / "pets", *(f"images/{name}" for name in PETS))


TABLES = {
    "clean": "file,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,cat\n",
    "excel": "\ufeffFile Name;Class\r\n1.jpg;cat\r\n;\r\n\r\n2.jpg; dog \r\n3.jpg;cat\r\n",
    "title": "Pets of 2026,,\nExported on Monday\n\nid,breed,weight\n1,cat,3\n2,dog,1\n3,cat,2\n",
    "windows paths": "label\tpath\ncat\tC:\\Users\\me\\pics\\1.JPG\ndog\timages\\2.jpg\ncat\t.\\images\\3.jpg\n",
    "no header": "images/1.jpg cat\nimages/2.jpg dog\nimages/3.jpg cat\n",
    "pandas index": ",image,animal\n1,2.jpg,dog\n2,3.jpg,cat\n3,1.jpg,cat\n",
    "index and bare names": ",id,label\n1,2,dog\n2,3,cat\n3,1,cat\n",
    "title, index and bare names": "Pets,,\n,id,label\n1,2,dog\n2,3,cat\n3,1,cat\n",
    "R": '"file","label"\n"1","3.jpg","cat"\n"2","2.jpg","dog"\n"3","1.jpg","cat"\n',
    "footer": '"file","label"\n"1.jpg","cat"\n"2.jpg","dog"\n"3.jpg","cat"\nThree in all\n',
    "one-hot": "filename, cat, dog\n1.jpg, 1, 0\n2.jpg, 0, 1\n3.jpg, 1, 0\n",
    "invisible characters": "file,label\n1.jpg,cat\u00a0\n2.jpg,dog\n3.jpg,\u200bcat\n",
}


@pytest.mark.parametrize("form", TABLES)
def test_tables(form, pets):
    table = write(pets / "labels.csv", TABLES[form])
    assert labels_of(read(pets)) == labels_of(read(table)) == PETS


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ";"), ("utf-16", "\t"), ("utf-8", ",")])
def test_what_excel_saves(encoding, separator, pets):
    text = "file,label\r\n1.jpg,café\r\n2.jpg,thé\r\n3.jpg,café\r\n".replace(",", separator)
    assert read(write(pets / "labels.txt", text.encode(encoding))).class_ids == ("café", "thé")


def test_the_reading_is_printed(pets, capsys):
    write(pets / "labels.csv", "photo,kind,split\n1.jpg,cat,train\n2.jpg,dog,train\n3.jpg,cat,test\n")
    write(pets / "prices.csv", "food,price\nfish,3\n")
    read(tree(pets, "images/4.jpg"))
    said = capsys.readouterr().err
    assert "labels.csv: files in 'photo', labels in 'kind', splits in 'split'" in said
    assert "prices.csv: it names no images" in said and "images/4.jpg" in said


def test_a_named_table_wins_and_may_lie_apart(pets, tmp_path):
    write(pets / "labels.csv", "file,label\n1.jpg,x\n2.jpg,y\n3.jpg,y\n")
    rows = "".join(f"{pets / 'images' / name},{label}\n" for name, (_, label) in PETS.items())
    assert labels_of(read(write(tmp_path / "elsewhere" / "mine.csv", rows))) == PETS
    assert labels_of(read(write(pets / "mine.csv", TABLES["clean"]))) == PETS


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("file,colour,kind\n1.jpg,red,cat\n2.jpg,red,dog\n3.jpg,tan,cat\n", "--label-column", {"label_column": "kind"}),
        ("1.jpg,red,cat\n2.jpg,red,dog\n3.jpg,tan,cat\n", "--label-column", {"label_column": "3"}),
        ("id,image,label\n1,2,dog\n2,3,cat\n3,1,cat\n", "--file-column", {"file_column": 2}),
        (
            "file,label,a,b\n1.jpg,cat,train,train\n2.jpg,dog,train,test\n3.jpg,cat,test,train\n",
            "--split-column",
            {"split_column": "a"},
        ),
    ],
)
def test_two_readings_stop_until_a_flag_settles_it(text, message, options, pets):
    write(pets / "labels.csv", text)
    before = snapshot(pets)
    with pytest.raises(UserError, match=message):
        read(pets)
    assert [label for _, (_, label) in sorted(labels_of(read(pets, **options)).items())] == ["cat", "dog", "cat"]
    assert snapshot(pets) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\n1.jpg,cat\n1.jpg,dog\n", "line 2 and 'dog' in labels.csv, line 3"),
        ("file,label,split\n1.jpg,cat,0\n2.jpg,dog,1\n", "line 2: the split must be"),
        ("file,label\n1.jpg,cat\n2.jpg,Cat\n", "'Cat', 'cat' differ only"),
        ("file,label\n1.jpg,cat, black\n2.jpg,dog\n", "line 2 has more cells"),
        ("file,label\n1.jpg,cat\n2.jpg,dog\n7.jpg,dog\n8.jpg,dog\n", "7.jpg: no such image"),
        ("file,label\n1.jpg,cat\n2.jpg,cat\n", "only the class 'cat'"),
        ("file,label\n", "no rows below its header"),
    ],
)
def test_faulty_tables(text, message, pets):
    with pytest.raises(UserError, match=message):
        read(write(pets / "labels.csv", text))


def test_class_folders_and_a_table(tmp_path):
    write(tree(tmp_path, "a/1.jpg", "b/2.jpg", "b/3.jpg") / "credits.csv", "file,photographer\n1.jpg,X\n2.jpg,Y\n")
    assert read(tmp_path).class_ids == ("a", "b")
    write(tmp_path / "labels.csv", "file,label\n1.jpg,b\n2.jpg,a\n3.jpg,b\n")
    with pytest.raises(UserError, match=r"the classes could be the folders.*--exclude.*--label-column"):
        read(tmp_path)
    assert labels_of(read(tmp_path, label_column=2))["1.jpg"] == ("train", "b")


@pytest.mark.parametrize(
    "tables",
    [
        {"meta/train.txt": "a/1\nb/3\n", "meta/test.txt": "a/2\n"},
        {"splits.csv": "file,split\n1.jpg,train\n2.jpg,test\n3.jpg,train\n"},
        {"labels.csv": "file,label\n1.jpg,a\n2.jpg,a\n3.jpg,b\n", "test.txt": "2.jpg\n"},
        {"labels.csv": "file,label,is_test\n1.jpg,a,0\n2.jpg,a,1\n3.jpg,b,0\n"},
        {"labels.csv": "file,label,is_train\n1.jpg,a,True\n2.jpg,a,False\n3.jpg,b,True\n"},
    ],
)
def test_test_images_stay_out_of_training_however_they_are_listed(tables, tmp_path):
    for name, text in tables.items():
        write(tmp_path / name, text)
    found = labels_of(read(tree(tmp_path, "images/a/1.jpg", "images/a/2.jpg", "images/b/3.jpg")))
    assert found == {"1.jpg": ("train", "a"), "2.jpg": ("test", "a"), "3.jpg": ("train", "b")}


def test_a_kaggle_competition(tmp_path):
    tree(tmp_path, "train/1.jpg", "train/2.jpg", "valid/1.jpg", "test/8.jpg", "test/9.jpg")
    write(tmp_path / "train.csv", "id,label\n1,1\n2,2\n")
    write(tmp_path / "valid.csv", "id,label\n1,2\n")
    write(tmp_path / "test.csv", "id\n8\n9\n")
    write(tmp_path / "sample_submission.csv", "id,label\n8,1\n9,1\n")
    write(tmp_path / "train_tfrecords" / "ld_train00-2.tfrec", b"the same images again")
    data = read(tmp_path)
    assert data.sizes == {"train": 2, "validation": 1} and data.remarks["unlabelled"]["count"] == 2
    assert (data.split().names, data.split().labels.tolist()) == (["valid/1.jpg"], [1])


def test_tiny_imagenet(tmp_path):
    tree(tmp_path, "train/n01/images/n01_0.JPEG", "train/n02/images/n02_0.JPEG", "test/images/test_0.JPEG")
    tree(tmp_path, "val/images/val_0.JPEG", "val/images/val_1.JPEG")
    for name in ("n01", "n02"):
        write(tmp_path / f"train/{name}/{name}_boxes.txt", f"{name}_0.JPEG\t0\t10\t63\t58\n")
    write(tmp_path / "val/val_annotations.txt", "val_0.JPEG\tn02\t0\t32\t44\t62\nval_1.JPEG\tn01\t5\t3\t7\t9\n")
    write(tmp_path / "wnids.txt", "n01\nn02\n")
    assert labels_of(read(tmp_path)) == {
        **{f"{name}_0.JPEG": ("train", name) for name in ("n01", "n02")},
        **{"val_0.JPEG": ("validation", "n02"), "val_1.JPEG": ("validation", "n01")},
    }


def test_files_that_share_a_name_are_told_apart_by_their_folders(tmp_path):
    names = [f"scans/case{i}/front.png" for i in range(40)]
    rows = "".join(f"D:\\old\\case{i}\\front.png,{'ab'[i % 2]}\n" for i in range(40))
    split = read(write(tree(tmp_path, *names) / "labels.csv", f"file,label\n{rows}")).split()
    assert dict(zip(split.names, split.labels, strict=True)) == {name: i % 2 for i, name in enumerate(names)}


TAGS = [["sea", "sun"], ["sea"], [], ["sun"], ["hill", "sea"], ["hill"], ["hill", "sea", "sun"]]
NAMES = [f"{i}.jpg" for i in range(len(TAGS))]
TAG_TABLES = {
    **{
        f"separated by {separator!r}": pd.DataFrame({"file": NAMES, "label": list(map(separator.join, TAGS))})
        for separator in (" ", ", ", ";", "|")
    },
    "lists": pd.DataFrame({"file": NAMES, "label": TAGS}),
    "a column each": pd.DataFrame(
        {"file": NAMES} | {t: [int(t in own) for own in TAGS] for t in ("sun", "sea", "hill")}
    ),
    "a row each": pd.DataFrame({"file": NAMES, "label": TAGS}).explode("label"),
}


@pytest.mark.parametrize("form", TAG_TABLES)
@pytest.mark.parametrize("kind", ["csv", "jsonl", "frame"])
def test_tags(form, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, *NAMES))
    frame = TAG_TABLES[form]
    if kind != "frame":
        frame.to_csv("t.csv", index=False) if kind == "csv" else frame.to_json("t.jsonl", orient="records", lines=True)
    data = read(frame if kind == "frame" else os.curdir)
    assert data.task.name == "multi-label"
    found = {name: sorted(tags.split()) for name, (_, tags) in labels_of(data).items()}
    assert found == dict(zip(NAMES, TAGS, strict=True))


def test_names_of_several_words_or_tags(tmp_path):
    def table(*labels):
        rows = "".join(f"{name},{label}\n" for name, label in zip(NAMES, labels, strict=False))
        return write(tree(tmp_path, *NAMES) / "labels.csv", f"file,label\n{rows}")

    assert read(table("red fox", "grey wolf", "brown bear")).class_ids == ("brown bear", "grey wolf", "red fox")
    with pytest.raises(UserError, match=r"'red fox' could be one class.*--multi-label"):
        read(table("red fox", "fox", "wolf"))
    assert read(tmp_path, multi_label=False).class_ids == ("fox", "red fox", "wolf")
    assert read(tmp_path, multi_label=True).class_ids == ("fox", "red", "wolf")
