"""An image has one identity, and its side of the split is chosen once."""

import math
import shutil
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from keras_resnet import open_dataset, prepare
from keras_resnet.data.store import near_copies
from keras_resnet.images.identity import ImageSet
from tests.helpers import encode, labels_of, python, texture, write, write_tagged


def sides_of(data):
    """{the number that starts a file's name: its splits}"""
    sides = {}
    for name, (split, _) in labels_of(data).items():
        sides.setdefault(int(name.partition("-")[0]), set()).add(split)
    return sides


@cache
def jpeg_of_texture(number, size):
    return encode(texture(number, size))


def write_textures(folder, numbers, size=(96, 72), pattern="{label}/{number}-.jpg"):
    for number in numbers:
        write(folder / pattern.format(label="ab"[number % 2], number=number), jpeg_of_texture(number, size))
    return folder


def test_each_class_is_on_both_sides_and_the_seed_chooses(photos):
    first, other = open_dataset(photos), open_dataset(photos, seed=1)
    assert first.split().counts().min() >= 1 and labels_of(first) != labels_of(other)
    assert open_dataset(photos, validation_fraction=0.5).sizes["validation"] == pytest.approx(45, abs=12)


@settings(max_examples=12)
@given(
    st.sampled_from([(40, 30), (700, 500), (1400, 1300)]),
    st.integers(0, 99),
    st.integers(8, 400),
    st.sampled_from(["{label}/{number}-.jpg", "all/{label}/visit{number}/{number}-scan.JPG"]),
    st.lists(st.integers(0, 9), max_size=4),
    st.booleans(),
)
def test_sides_depend_on_the_pictures_alone(tmp_path_factory, size, seed, side, pattern, copies, packed):
    one = write_textures(tmp_path_factory.mktemp("one"), range(10), size)
    other = write_textures(tmp_path_factory.mktemp("other"), range(10), size, pattern)
    for i, number in enumerate(copies):
        (original,) = other.rglob(f"{number}-" + pattern.rpartition("-")[2])
        write(original.with_name(f"{number}-copy{i}.jpeg"), original.read_bytes() + b"other metadata")
    source = shutil.make_archive(other, "tar", other) if packed else other
    expected = sides_of(open_dataset(one, validation_fraction=0.4, seed=seed))
    assert sides_of(open_dataset(source, side, 0.4, seed)) == expected


def test_training_and_evaluation_batches_of_other_sizes_share_no_photo(tmp_path):
    data = open_dataset(write_textures(tmp_path, range(8), (2048, 1536)), validation_fraction=0.4)
    larger = data.with_side(411, 329)  # what batches of 288 pixels need
    assert larger.split("train").index["height"].min() == 411 and sides_of(larger) == sides_of(data)


@settings(max_examples=10)
@given(st.integers(4, 20), st.integers(1, 20), st.integers(0, 99))
def test_adding_photos_leaves_the_old_ones_on_their_side(tmp_path_factory, count, more, seed):
    folder = write_textures(tmp_path_factory.mktemp("growing"), range(count))
    before = sides_of(open_dataset(folder, seed=seed))
    after = sides_of(open_dataset(write_textures(folder, range(count, count + more)), seed=seed))
    assert before.items() <= after.items()


NEAR = [
    lambda image: image.resize((60, 45)),
    lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    lambda image: image.crop((3, 2, 95, 71)),
    lambda image: image.rotate(2, Image.Resampling.BILINEAR).crop((2, 2, 94, 70)),
]


def test_near_copies_stay_on_one_side_and_others_stay_apart(tmp_path):
    for number in range(40):
        for i, change in enumerate(NEAR):
            write(tmp_path / "ab"[number % 2] / f"{number}-{i}.jpg", encode(change(texture(number)), quality=50))
    data = open_dataset(tmp_path, validation_fraction=0.5)
    assert all(len(splits) == 1 for splits in sides_of(data).values())
    assert sum(len(set(split.groups)) for split in data.splits.values()) == 40


def handwriting(letter, writer):
    """Five strokes, whose ends each writer puts a little elsewhere. Fewer could be stretched onto another's."""
    ends = np.random.default_rng(letter).uniform(18, 78, (5, 2, 2))
    image = Image.new("RGB", (96, 96), "white")
    for stroke in ends + np.random.default_rng([letter, writer, 1]).normal(0, 2.5, ends.shape):
        ImageDraw.Draw(image).line(stroke.ravel().tolist(), "black", 3)
    return image


@pytest.mark.parametrize("ink", [Image.Image.copy, ImageOps.invert], ids=["on white", "on black"])
def test_drawings_of_one_letter_stay_apart_and_their_copies_together(tmp_path, ink):
    changes = [
        lambda image: image,
        lambda image: image.resize((60, 60)),
        lambda image: image.rotate(3, Image.Resampling.BILINEAR, translate=(4, -3), fillcolor="white"),
    ]
    for number in range(60):
        for i, change in enumerate(changes[: 1 + 2 * (number % 4 == 0)]):
            drawing = ink(change(handwriting(number % 15, number)))
            write(tmp_path / f"letter{number % 15}" / f"{number}-{i}.jpg", encode(drawing, quality=70))
    data = open_dataset(tmp_path, validation_fraction=0.5)
    assert all(len(splits) == 1 for splits in sides_of(data).values())
    assert sum(len(set(split.groups)) for split in data.splits.values()) == 60


def test_each_of_many_links_has_the_score_of_its_own_pair():
    sketches = b"".join(near_copies.sketch_of(change(texture(i))) for i in range(60) for change in NEAR)
    sketches = np.frombuffer(sketches, np.uint8).reshape(-1, near_copies.SKETCH_BYTES)

    def links_among(some):
        return near_copies.find_links(near_copies.outlines(some), np.ones(len(some), bool), some.__getitem__)

    links = links_among(sketches)
    assert len(links) == 60 * math.comb(len(NEAR), 2)
    for a, b, score in links[::7].tolist():
        assert links_among(sketches[[a, b]])["score"] == pytest.approx([score], abs=1e-4)


def test_another_cpu_finds_the_same_outlines():
    code = """
import zlib, numpy as np
from keras_resnet.data.store.near_copies import outlines
print(zlib.crc32(outlines(np.random.default_rng(0).integers(0, 256, (8000, 1024), np.uint8))))
"""
    assert python(code) == python(code, OPENBLAS_CORETYPE="Nehalem")  # whose kernels round otherwise, without FMA


def test_images_that_all_look_alike_are_not_lumped_together(tmp_path):
    for number in range(120):
        write(tmp_path / "ab"[number % 2] / f"{number}.png", encode(Image.blend(texture(999), texture(number), 0.25)))
    data = open_dataset(tmp_path, validation_fraction=0.3)
    assert data.sizes["validation"] == pytest.approx(36, abs=12) and np.bincount(data.split("train").groups).max() < 5


def test_a_group_column_keeps_patients_whole(tmp_path):
    rows = "".join(f"{number}-.jpg,{'ab'[number % 2]},p{number // 4}\n" for number in range(40))
    write(write_textures(tmp_path, range(40), pattern="{number}-.jpg") / "labels.csv", f"file,label,patient\n{rows}")
    sides = sides_of(open_dataset(tmp_path, validation_fraction=0.4, group_column="patient"))
    assert all(sides[number] == sides[number // 4 * 4] for number in sides) and {"validation"} in sides.values()


def test_near_copies_between_the_users_splits_are_counted(tmp_path):
    write_textures(tmp_path / "in" / "train", range(6))
    write(write_textures(tmp_path / "in" / "val", range(6, 10)) / "a" / "near.jpg", encode(NEAR[0](texture(0))))
    said = list(prepare(tmp_path / "in", tmp_path / "out").describe())
    assert any(line.startswith("1 of the validation images have a near-copy") for line in said)


def test_a_rare_tag_is_on_both_sides(tmp_path):
    write_tagged(tmp_path, 40)
    write(tmp_path / "labels.csv", (tmp_path / "labels.csv").read_text().replace("\n1.png,", "\n1.png,rare "))
    write(tmp_path / "labels.csv", (tmp_path / "labels.csv").read_text().replace("\n2.png,", "\n2.png,rare "))
    for seed in range(4):
        data = open_dataset(tmp_path, seed=seed)
        assert [split.counts()[data.class_ids.index("rare")] for split in data.splits.values()] == [1, 1]


def test_a_set_of_imagenets_size_is_small_and_exact():
    identities = np.random.default_rng(0).integers(0, 2**64, 1_400_000, np.uint64)
    stored = ImageSet.of(identities[:1_281_167]).to_bytes()
    held = ImageSet.from_bytes(stored).holds(identities)
    assert len(stored) < 4_000_000 and held[:1_281_167].all() and held[1_281_167:].sum() <= 2
