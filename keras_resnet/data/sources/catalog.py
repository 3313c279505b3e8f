"""The list of a source's files and of the labelled images among them. It is on disk, so memory stays flat."""

import hashlib
import os
import sqlite3
import tempfile
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from keras_resnet.images import decoding as images

SPLITS = ("train", "validation", "test")

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE files (name TEXT PRIMARY KEY, folder TEXT, stem TEXT, is_image INT, path BLOB, offset INT, size INT);
CREATE TABLE images (name TEXT, split TEXT, class TEXT, path BLOB, offset INT, size INT);
"""


class Blob(NamedTuple):
    """Where some bytes lie: a whole file, or a stretch of an archive or a shard."""

    path: bytes
    offset: int
    size: int

    def read(self) -> bytes:
        if self.size > images.MAX_BYTES:
            raise images.UnreadableImage(f"past the limit of {images.MAX_BYTES:,} bytes")
        with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123 - the path is bytes
            file.seek(self.offset)
            return file.read(self.size)


def clean(text: str) -> str:
    """One spelling for each name: macOS decomposes accents, and Linux allows bytes that are no text."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())


def stem(name: str) -> str:
    last = name.rpartition("/")[2]
    return (PurePosixPath(last).stem if images.has_image_suffix(last) else last).casefold()


class Remarks:
    """How many names there are of each kind, and the first of them."""

    KEPT = 1000

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)

    def add(self, kind: str, text: str) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= self.KEPT:
            self.examples[kind].append(text)

    def as_json(self) -> dict[str, dict[str, Any]]:
        return {kind: {"count": n, "examples": sorted(self.examples[kind])} for kind, n in sorted(self.counts.items())}


class Catalog:
    def __init__(self, source: Path, scratch: Path, db: sqlite3.Connection) -> None:
        self.source, self.scratch, self.db = source, scratch, db
        self.remarks = Remarks()
        self.declared_classes: tuple[str, ...] = ()  # where the source numbers its classes itself
        self.from_records = False
        db.executescript(_SCHEMA)

    def add_file(self, name: str, blob: Blob, is_image: bool) -> None:
        name = clean(name)
        row = (name, name.rpartition("/")[0], stem(name), is_image, *blob)
        self.db.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def other_files(self) -> Iterator[tuple[str, Blob]]:
        for name, *blob in self.db.execute("SELECT name, path, offset, size FROM files WHERE NOT is_image ORDER BY 1"):
            yield name, Blob(*blob)

    def image_files(self) -> Iterator[tuple[str, str, Blob]]:
        """(name, folder, place) of each image."""
        for name, folder, *blob in self.db.execute("SELECT name, folder, path, offset, size FROM files WHERE is_image"):
            yield name, folder, Blob(*blob)

    def add_image(self, name: str, split: str, class_id: str, blob: Blob) -> None:
        self.db.execute("INSERT INTO images VALUES (?, ?, ?, ?, ?, ?)", (name, split, class_id, *blob))

    def counts(self) -> dict[str, int]:
        found = dict(self.db.execute("SELECT split, COUNT(*) FROM images GROUP BY 1"))
        return {split: found[split] for split in SPLITS if split in found}

    def class_ids(self, split: str | None = None) -> tuple[str, ...]:
        rows = self.db.execute("SELECT DISTINCT class FROM images WHERE split = COALESCE(?, split)", (split,))
        return tuple(sorted(row[0] for row in rows))


@contextmanager
def new_catalog(source: Path, scratch_parent: Path | None) -> Iterator[Catalog]:
    with (
        tempfile.TemporaryDirectory(dir=scratch_parent) as scratch,
        closing(sqlite3.connect(Path(scratch, "catalog.sqlite"))) as db,
    ):
        yield Catalog(source, Path(scratch), db)


def image_key(name: str, class_id: str, size: int) -> str:
    """Recognises an image after its folder was moved or packed, without reading it or revealing its name."""
    return hashlib.sha256(os.fsencode(f"{class_id}/{name.rpartition('/')[2]}/{size}")).hexdigest()[:12]
