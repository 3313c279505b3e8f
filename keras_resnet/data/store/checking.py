"""Checks one image and makes the copy that a prepared dataset stores."""

import hashlib
import io
from typing import NamedTuple

from PIL import Image

from keras_resnet.data.sources.catalog import Blob
from keras_resnet.images import decoding as images


class Checked(NamedTuple):
    digest: bytes  # of the pixels, so copies match whatever their names, metadata or lossless format
    height: int
    width: int
    plain: bool  # whether the stored bytes are a JPEG that any decoder shows rightly
    copy: bytes | None  # None where the original is stored as it is
    reduced: bool


def check(blob: Blob, side: int | None, decode_side: int, fine: bool) -> Checked | str:
    """The image with a shorter side of at most `side`, or why it is unreadable. `side=None` makes no copy.

    A `fine` copy, for evaluation, is compressed less.
    """
    try:
        opened = images.open_image(blob.read())
        plain, stated = images.is_plain_jpeg(opened), opened.size
        turned = opened.format in ("JPEG", "MPO") and images.orientation(opened) > 4
        image = images.upright_rgb(opened, decode_side)
    except (images.UnreadableImage, OSError) as error:
        return str(error)
    digest = hashlib.sha1(repr(image.size).encode() + image.tobytes(), usedforsecurity=False).digest()
    # Only a JPEG is decoded smaller than it is.
    width, height = (stated[::-1] if turned else stated) if max(image.size) < max(stated) else image.size
    if side is None or (plain and min(stated) <= side):
        return Checked(digest, height, width, plain, None, False)
    buffer = io.BytesIO()
    reduced = min(stated) > side
    if reduced:
        size = (max(round(width * side / min(stated)), 1), max(round(height * side / min(stated)), 1))
        image = image.resize(size, Image.Resampling.LANCZOS)
        image.info.clear()
        image.save(buffer, "JPEG", **({"quality": 95, "subsampling": 0} if fine else {"quality": 90}))
    else:
        image.info.clear()
        image.save(buffer, "PNG", compress_level=1)
    return Checked(digest, image.height, image.width, reduced, buffer.getvalue(), reduced)


def check_rows(
    rows: list[tuple[int, str, bytes, int, int]], sides: dict[str, int] | None, decode_side: int
) -> list[tuple[int, Checked | str]]:
    """`check` for rows of (id, split, path, offset, size)."""
    return [
        (row, check(Blob(path, offset, size), sides[split] if sides else None, decode_side, split != "train"))
        for row, split, path, offset, size in rows
    ]
