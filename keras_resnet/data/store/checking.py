"""Checks one image, and makes what is kept of it: its identity, its sketch and the copy to train on."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from keras_resnet.data.blobs import Blob, read_all, short_hash
from keras_resnet.data.buckets import is_url
from keras_resnet.data.store import near_copies
from keras_resnet.images import decoding, levels, memory
from keras_resnet.images.identity import IDENTITY_SIDE, identity

FACTS = np.dtype(
    [
        ("content", "<u8"),  # a hash of the file's bytes
        ("identity", "<u8"),
        ("height", "<u4"),  # of the copy
        ("width", "<u4"),
        ("plain", "?"),  # whether the copy is a JPEG that any decoder shows rightly
        ("reduced", "?"),
        ("extremes", "<f4", 2),  # of deep greyscale, else NaN
        ("outline", "i1", near_copies.OUTLINE),
    ]
)


class Order(NamedTuple):
    """What to make of an image."""

    blob: Blob
    side: int  # the most that the copy's shorter side may be; 0 for no copy
    fine: bool  # for evaluation, which must see what `predict` would: twice the side, and compressed less
    keep_original: bool  # whether a file that needs no change is copied all the same


class Checked(NamedTuple):
    """Of several images. Those with a `problem` have zeros in `facts`, and empty bytes."""

    facts: np.ndarray
    sketches: list[bytes]
    copies: list[bytes]  # empty too where the original serves
    problems: list[str | None]


def check_all(orders: list[Order]) -> Checked:
    checked = Checked(np.zeros(len(orders), FACTS), [], [], [])
    remote = [order.blob for order in orders if is_url(order.blob.path) and order.blob.size <= decoding.MAX_BYTES]
    fetched = dict(zip(remote, read_all(remote), strict=True))
    for i, order in enumerate(orders):
        sketch, copy, problem = b"", b"", None
        try:
            checked.facts[i], sketch, copy = _check(order, fetched.get(order.blob) or order.blob.read())
        except decoding.UnreadableImage as error:
            problem = str(error)
        except OSError as error:
            problem = error.strerror or str(error)
        checked.sketches.append(sketch)
        checked.copies.append(copy)
        checked.problems.append(problem)
    if sketches := b"".join(checked.sketches):
        readable = [problem is None for problem in checked.problems]
        stacked = np.frombuffer(sketches, np.uint8).reshape(-1, near_copies.SKETCH_BYTES)
        checked.facts["outline"][readable] = near_copies.outlines(stacked)
    return checked


def _check(order: Order, data: bytes) -> tuple[tuple[object, ...], bytes, bytes]:
    opened = decoding.open_image(data)
    plain, stated = decoding.is_plain_jpeg(opened), opened.size
    turned = opened.format in ("JPEG", "MPO") and decoding.orientation(opened) > 4
    image = decoding.upright(opened, IDENTITY_SIDE)
    drafted = max(image.size) < max(stated)  # only a JPEG is decoded smaller than it is
    width, height = (stated[::-1] if turned else stated) if drafted else image.size
    found, sketch = identity(image), near_copies.sketch_of(image)
    extremes = levels.extremes(np.asarray(image)) if levels.is_deep(image) else (np.nan, np.nan)

    side = order.side * (2 if order.fine else 1)
    reduced = 0 < side < min(stated)
    if side and drafted and 2 * order.side != IDENTITY_SIDE:
        image = decoding.upright(decoding.open_image(data), 2 * order.side)
    if reduced:
        width, height = (max(round(length * side / min(stated)), 1) for length in (width, height))
        copy, plain = _reduced(image, (width, height), order.fine), not levels.is_deep(image)
    elif side and not plain:
        copy = memory.lossless(image)
    else:
        copy = data if side and order.keep_original else b""
    return (short_hash(data), found, height, width, plain, reduced, extremes, 0), sketch, copy


def _reduced(image: Image.Image, size: tuple[int, int], fine: bool) -> bytes:
    """Deep greyscale stays deep, since its levels are those of whichever model reads it."""
    if levels.is_deep(image):
        values = Image.fromarray(np.nan_to_num(np.asarray(image, np.float32))).resize(size, Image.Resampling.LANCZOS)
        rounded = np.asarray(values).round().clip(0, 65535).astype(np.uint16)
        return memory.lossless(Image.fromarray(rounded) if image.mode.startswith("I;16") else values)
    buffer, small = io.BytesIO(), image.resize(size, Image.Resampling.LANCZOS)
    small.info.clear()
    small.save(buffer, "JPEG", **({"quality": 95, "subsampling": 0} if fine else {"quality": 90}))
    return buffer.getvalue()
