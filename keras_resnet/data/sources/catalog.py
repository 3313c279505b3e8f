"""The list of a source's files and of the labelled images among them. It is on disk, so memory stays flat.

All of the package's SQL is in `Catalog`.
"""

import sqlite3
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from keras_resnet.data.blobs import Blob
from keras_resnet.data.remarks import Remarks
from keras_resnet.data.sources.options import SourceOptions
from keras_resnet.images.decoding import has_image_suffix
from keras_resnet.support.errors import DiskFull
from keras_resnet.support.parallel import chunks

SPLITS = ("train", "validation", "test")
TAG_SEPARATOR = "\x1f"  # between the tags of a label that is known to be a list

_BLOB = "path, offset, size, stamp"
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE files (name TEXT PRIMARY KEY, folder TEXT, is_image INT, path BLOB, offset INT, size INT, stamp INT)
    WITHOUT ROWID;
CREATE TABLE claims (name TEXT, split TEXT, label TEXT, grp TEXT, place TEXT);
CREATE TABLE unsorted (name TEXT, split TEXT, label TEXT, grp TEXT, path BLOB, offset INT, size INT, stamp INT);
"""


class File(NamedTuple):
    name: str  # below the source, with "/"
    blob: Blob
    is_image: bool


class Claim(NamedTuple):
    """What one row of a table says of one file. `place` names the row. A list for a split has no `label`."""

    name: str
    split: str
    label: str | None
    group: str
    place: str


class Row(NamedTuple):
    """A labelled image."""

    name: str
    split: str
    label: str
    group: str
    blob: Blob


def clean(text: str) -> str:
    """One spelling for each name: macOS decomposes accents, and Linux allows bytes that are no text."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())


def stem(name: str) -> str:
    last = name.rpartition("/")[2]
    return (last.rpartition(".")[0] if has_image_suffix(last) else last).casefold()


def _backwards(parts: Sequence[str]) -> str:
    """A key that the paths with the same ending start alike in."""
    return "/".join([stem(parts[-1]), *reversed(parts[:-1]), ""]).casefold()


class Catalog:
    """Files are listed first, then images are labelled, and after `close` they are numbered in the order of names."""

    def __init__(self, title: str, options: SourceOptions, scratch: Path, db: sqlite3.Connection) -> None:
        self.title, self.options, self.scratch = title, options, scratch
        self.remarks = Remarks()
        self.reading: list[str] = []  # what was understood, for people
        self.declared_classes: tuple[str, ...] = ()  # where the source numbers its classes itself
        self.stays_in_place = False  # whether the images are read where they lie, as records are
        self.is_far = False  # whether it lies across a network; the images are then numbered as they are stored
        self.reaches_outside = False  # whether there are images that a listing of the source does not show
        self._db, self._has_endings = db, False
        db.executescript(_SCHEMA)

    def add_files(self, found: Iterable[File]) -> None:
        for chunk in chunks(found, 1000):
            names = [clean(file.name) for file in chunk]
            rows = ((name, name.rpartition("/")[0], f.is_image, *f.blob) for name, f in zip(names, chunk, strict=True))
            self._db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def pass_over(self, names: Iterable[str], kind: str) -> None:
        for name in list(names):
            self._db.execute("DELETE FROM files WHERE name = ?", (name,))
            self.remarks.add(kind, name)

    def file(self, name: str) -> File | None:
        row = self._db.execute(f"SELECT is_image, {_BLOB} FROM files WHERE name = ?", (name,)).fetchone()
        return File(name, Blob(*row[1:]), bool(row[0])) if row else None

    def blob_of(self, name: str) -> Blob:
        return Blob(*self._db.execute(f"SELECT {_BLOB} FROM files WHERE name = ?", (name,)).fetchone())

    def other_files(self) -> list[File]:
        rows = self._db.execute(f"SELECT name, {_BLOB} FROM files WHERE NOT is_image")
        return [File(name, Blob(*blob), False) for name, *blob in rows]

    def image_names(self, folder: str | None = None) -> Iterator[str]:
        """In order; with `folder`, those that lie directly in it."""
        if folder is None:
            return (name for (name,) in self._db.execute("SELECT name FROM files WHERE is_image"))
        query = "SELECT name FROM files WHERE is_image AND name > ? AND name < ? AND folder = ?"
        bounds = (f"{folder}/", f"{folder}0") if folder else ("", "\U0010ffff")
        return (name for (name,) in self._db.execute(query, (*bounds, folder)))

    def image_folders(self) -> dict[str, str]:
        """Each folder that holds images, with the first of them."""
        return dict(self._db.execute("SELECT folder, MIN(name) FROM files WHERE is_image GROUP BY 1"))

    def images_ending_in(self, parts: Sequence[str], limit: int) -> list[str]:
        """Those whose path ends in these parts, whatever their letter case and suffix."""
        if not self._has_endings:
            self._db.create_function("backwards", 1, lambda name: _backwards(name.split("/")))
            self._db.execute("CREATE TABLE endings AS SELECT backwards(name) AS key, name FROM files WHERE is_image")
            self._db.execute("CREATE INDEX by_key ON endings (key, name)")
            self._has_endings = True
        key = _backwards(parts)
        query = "SELECT name FROM endings WHERE key >= ? AND key < ? LIMIT ?"
        return [name for (name,) in self._db.execute(query, (key, key[:-1] + "0", limit))]

    def namesakes(self, key: Callable[[str], str]) -> Iterator[list[str]]:
        """The images for whose names the function `key` gives the same text, where there are several."""
        self._db.create_function("namesake", 1, key)
        query = "SELECT GROUP_CONCAT(name, ?) FROM files WHERE is_image GROUP BY namesake(name) HAVING COUNT(*) > 1"
        return (names.split("\0") for (names,) in self._db.execute(query, ("\0",)))

    def add_claims(self, claims: Iterable[Claim]) -> None:
        for chunk in chunks(claims, 1000):
            self._db.executemany("INSERT INTO claims VALUES (?, ?, ?, ?, ?)", chunk)

    def claims_by_file(self) -> Iterator[list[Claim]]:
        rows = self._db.execute("SELECT * FROM claims ORDER BY name, rowid")
        return (list(claims) for _, claims in groupby(map(Claim._make, rows), lambda claim: claim.name))

    def label_files(self, claims: Iterable[Claim]) -> None:
        query = f"INSERT INTO unsorted SELECT name, ?, ?, ?, {_BLOB} FROM files WHERE name = ?"
        for chunk in chunks(claims, 1000):
            self._db.executemany(query, ((c.split, c.label, c.group, c.name) for c in chunk))

    def label_folders(self, folders: dict[str, tuple[str, str]]) -> None:
        """Gives the images that have no label yet the (split, label) of their folder."""
        self._db.execute("CREATE TABLE folders (folder TEXT PRIMARY KEY, split TEXT, label TEXT)")
        self._db.executemany("INSERT INTO folders VALUES (?, ?, ?)", ((f, *given) for f, given in folders.items()))
        self._db.execute(
            f"INSERT INTO unsorted SELECT name, split, label, '', {_BLOB} FROM files JOIN folders USING (folder) "
            "WHERE is_image AND name NOT IN (SELECT name FROM unsorted)"
        )

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Images that are no files, such as those in records."""
        for chunk in chunks(rows, 1000):
            self._db.executemany("INSERT INTO unsorted VALUES (?,?,?,?,?,?,?,?)", ((*r[:4], *r.blob) for r in chunk))

    def labels(self) -> dict[str, int]:
        """How many images have each label."""
        return dict(self._db.execute("SELECT label, COUNT(*) FROM unsorted GROUP BY 1"))

    def rename_labels(self, names: dict[str, str]) -> None:
        self._db.create_function("renamed", 1, names.__getitem__)
        self._db.execute("UPDATE unsorted SET label = renamed(label)")

    def drop_label(self, label: str) -> None:
        self._db.execute("DELETE FROM unsorted WHERE label = ?", (label,))

    def close(self) -> None:
        """Numbers the labelled images, and notes the others."""
        query = "SELECT name FROM files WHERE is_image AND name NOT IN (SELECT name FROM unsorted)"
        for (name,) in self._db.execute(query):
            self.remarks.add("unlabelled", name)
        order = "path, offset" if self.is_far else "name"
        self._db.execute(f"CREATE TABLE images AS SELECT * FROM unsorted ORDER BY {order}")

    def columns(self) -> Iterator[tuple[str, str, str, int, int]]:
        """The split, label, group, size and stamp of each image."""
        return self._db.execute("SELECT split, label, grp, size, stamp FROM images ORDER BY rowid")

    def names(self) -> Iterator[str]:
        return (name for (name,) in self._db.execute("SELECT name FROM images ORDER BY rowid"))

    def blob(self, number: int) -> Blob:
        return Blob(*self._db.execute(f"SELECT {_BLOB} FROM images WHERE rowid = ?", (int(number) + 1,)).fetchone())


@contextmanager
def new_catalog(title: str, options: SourceOptions, scratch_parent: Path | None) -> Iterator[Catalog]:
    with (
        tempfile.TemporaryDirectory(dir=scratch_parent) as scratch,
        closing(sqlite3.connect(Path(scratch, "catalog.sqlite"))) as db,
    ):
        try:
            yield Catalog(title, options, Path(scratch), db)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise
            raise DiskFull(scratch_parent or tempfile.gettempdir()) from None
