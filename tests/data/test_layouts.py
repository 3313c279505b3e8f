"""Random datasets are written in every layout, and the truth must be read back."""

import shutil

import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from keras_resnet import open_dataset
from tests.helpers import encode, texture, write

IMAGES = [encode(texture(i, (12, 12))) for i in range(16)]
CLASSES = ["cat", "Dog", "red fox", "7", "007", "crème", "猫", "x-ray", "a", "A", "o'clock", "1.5"]
FOLDERS = {"train": ["train", "Training"], "validation": ["val", "valid", "Validation"], "test": ["test", "Testing"]}


@st.composite
def datasets(draw):
    classes = draw(st.lists(st.sampled_from(CLASSES), min_size=2, max_size=4, unique=True))
    more = st.tuples(st.sampled_from(list(FOLDERS)), st.sampled_from(classes))
    rows = [("train", name) for name in classes * 2] + draw(st.lists(more, max_size=8))
    frame = pd.DataFrame(draw(st.permutations(rows)), columns=["split", "label"])
    frame["folder"] = frame["split"].map({split: draw(st.sampled_from(names)) for split, names in FOLDERS.items()})
    pattern = draw(st.sampled_from(["{}.jpg", "IMG_{}.JPG", "my photo ({}).jpeg"]))
    return frame.assign(file=[pattern.format(100 + i) for i in frame.index], image=IMAGES[: len(frame)])


def place(frame, root, pattern):
    for row in frame.to_dict("records"):
        write(root / pattern.format(**row), row["image"])
    return root


def one_table(save):
    def layout(frame, root):
        save(frame[["file", "label", "split"]], place(frame, root, "images/{file}"))
        return root

    return layout


def a_table_in_each_split(save):
    def layout(frame, root):
        place(frame, root, "{folder}/{file}")
        for folder, rows in frame.groupby("folder"):
            hot = pd.DataFrame({name: (rows["label"] == name).astype(int) for name in frame["label"].unique()})
            save(rows, hot, root / folder)
        return root

    return layout


def apart(frame, root):
    place(frame, root, "photos/{file}")
    (root / "tables").mkdir()
    paths = frame.assign(file=[str(root / "photos" / name) for name in frame["file"]])
    paths[["file", "label", "split"]].to_csv(root / "tables" / "list.csv", header=False, index=False)
    return root / "tables" / "list.csv"


LAYOUTS = {
    "class folders": lambda frame, root: place(frame, root, "{folder}/{label}/{file}"),
    "splits inside classes": lambda frame, root: place(frame, root, "{label}/{folder}/{file}"),
    "wrapped in a zip": lambda frame, root: shutil.make_archive(
        root / "all", "zip", place(frame, root / "in", "data/v2/{folder}/{label}/images/{file}")
    ),
    "csv": one_table(lambda table, root: table.to_csv(root / "labels.csv")),
    "unicode text": one_table(lambda table, root: table.to_csv(root / "a.txt", sep="\t", encoding="utf-16")),
    "json lines": one_table(lambda table, root: table.to_json(root / "a.jsonl", orient="records", lines=True)),
    "parquet": one_table(lambda table, root: table.to_parquet(root / "a.parquet")),
    "xlsx": one_table(lambda table, root: table.to_excel(root / "a.xlsx", index=False)),
    "hugging face": a_table_in_each_split(
        lambda rows, _, folder: rows[["file", "label"]].to_csv(
            folder / "metadata.csv", header=["file_name", "label"], index=False
        )
    ),
    "roboflow": a_table_in_each_split(
        lambda rows, hot, folder: pd.concat([rows["file"].rename("filename"), hot], axis=1).to_csv(
            folder / "_classes.csv", index=False
        )
    ),
    "apart, without a header": apart,
    "dataframe": lambda frame, root: frame[["image", "label", "split"]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=12)
@given(datasets())
def test_the_truth_is_read_back(tmp_path_factory, layout, frame):
    data = open_dataset(LAYOUTS[layout](frame, tmp_path_factory.mktemp("layout")), validation_fraction=0)
    found = [
        (IMAGES.index(split.read(row)), name, data.class_ids[label])
        for name, split in data.splits.items()
        for row, label in enumerate(split.labels)
    ]
    assert sorted(found) == list(zip(frame.index, frame["split"], frame["label"], strict=True))
