"""Where some bytes lie."""

import hashlib
import os
from typing import IO, NamedTuple

from keras_resnet.images.decoding import MAX_BYTES, UnreadableImage


def short_hash(data: bytes) -> int:
    """63 bits, which SQLite and NumPy both hold."""
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:8]) >> 1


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
    def appended(cls, file: IO[bytes], data: bytes) -> "Blob":
        return cls(os.fsencode(file.name), file.tell(), file.write(data), short_hash(data))

    def part(self, offset: int, size: int) -> "Blob":
        """The stretch at this offset from the start of the file."""
        return Blob(self.path, offset, size, short_hash(b"%d/%d" % (self.stamp, offset)))

    def start(self, size: int) -> bytes:
        with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123 - the path is bytes
            file.seek(self.offset)
            return file.read(min(size, self.size))

    def read(self) -> bytes:
        if self.size > MAX_BYTES:
            raise UnreadableImage(f"past the limit of {MAX_BYTES:,} bytes")
        return self.start(self.size)
