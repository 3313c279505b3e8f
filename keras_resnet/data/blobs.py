"""Where some bytes lie."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from keras_resnet.data.buckets import PIECE_BYTES, Object, Url, is_url
from keras_resnet.images.decoding import MAX_BYTES, UnreadableImage

_GAP = 256 << 10  # bytes between two blobs that cost less to read than another request does


def short_hash(data: bytes) -> int:
    """63 bits, which SQLite and NumPy both hold."""
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:8]) >> 1


def place_of(path: bytes) -> Path | Url:
    return Url.parse(path.decode()) if is_url(path) else Path(os.fsdecode(path))


class Blob(NamedTuple):
    """A whole file, or a stretch of an archive or a shard. `stamp` changes whenever its bytes may have."""

    path: bytes
    offset: int
    size: int
    stamp: int = 0

    @classmethod
    def of_file(cls, path: str | os.PathLike[str], stat: os.stat_result | None = None) -> "Blob":
        """The stamp notices a change even if the file's old time is put back."""
        stat, name = stat or os.stat(path), os.fsencode(path)  # noqa: PTH116 - this runs for every file
        state = b"%s/%d/%d/%d/%d" % (name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        return cls(name, 0, stat.st_size, short_hash(state))

    @classmethod
    def of_object(cls, url: Url, found: Object) -> "Blob":
        name = str(url).encode()
        return cls(name, 0, found.size, short_hash(name + repr(found).encode()))

    @classmethod
    def appended(cls, file: IO[bytes], data: bytes) -> "Blob":
        return cls(os.fsencode(file.name), file.tell(), file.write(data), short_hash(data))

    def part(self, offset: int, size: int) -> "Blob":
        """The stretch at this offset from the start of the file."""
        return Blob(self.path, offset, size, short_hash(b"%d/%d" % (self.stamp, offset)))

    def open(self) -> IO[bytes]:
        """The file that it lies in, at its start, for reading on from there."""
        place = place_of(self.path)
        file = place.open() if isinstance(place, Url) else place.open("rb")
        file.seek(self.offset)
        return file

    def start(self, size: int) -> bytes:
        if is_url(self.path):
            return Url.parse(self.path.decode()).read(self.offset, min(size, self.size))
        with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123 - the path is bytes
            file.seek(self.offset)
            return file.read(min(size, self.size))

    def read(self) -> bytes:
        if self.size > MAX_BYTES:
            raise UnreadableImage(f"past the limit of {MAX_BYTES:,} bytes")
        return self.start(self.size)


def read_all(blobs: Sequence[Blob]) -> list[bytes]:
    """Those in a bucket that lie near each other come with one request."""
    if not any(is_url(blob.path) for blob in blobs):
        return [blob.read() for blob in blobs]
    runs: list[list[Blob]] = []
    for blob in sorted(blobs):
        first, last = (runs[-1][0], runs[-1][-1]) if runs else (None, None)
        follows = last and last.path == blob.path and 0 <= blob.offset - last.offset - last.size <= _GAP
        if follows and first and blob.offset - first.offset < 4 * PIECE_BYTES:
            runs[-1].append(blob)
        else:
            runs.append([blob])
    found: dict[Blob, bytes] = {}
    for run in runs:
        start = run[0].offset
        data = Blob(run[0].path, start, run[-1].offset + run[-1].size - start).read()
        found |= {blob: data[blob.offset - start : blob.offset - start + blob.size] for blob in run}
    return [found[blob] for blob in blobs]
