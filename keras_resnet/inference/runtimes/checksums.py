"""A model whose weights were zeroed by a failed copy still runs, and answers nonsense. A checksum tells."""

from pathlib import Path

import google_crc32c

from keras_resnet.inference.description import damaged

MEMBER = "checksum"
_PIECE = 1 << 20


def of(content: bytes) -> bytes:
    """For a file that starts with `content`."""
    return b"%d %d" % (len(content), google_crc32c.value(content))


def check(path: Path, stored: bytes | None) -> None:
    """Files of release 1.0 have none."""
    if stored is None:
        return
    length, _, expected = stored.partition(b" ")
    found, left = 0, int(length) if length.isdigit() and path.is_file() else 0
    if left:
        with path.open("rb") as file:
            while piece := file.read(min(left, _PIECE)):
                found, left = google_crc32c.extend(found, piece), left - len(piece)
    if b"%d" % found != expected:
        raise damaged(path)
