"""Finds the files of a folder or an archive. No member is ever unpacked under its own name."""

import hashlib
import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from keras_resnet.data.sources.catalog import Blob, Catalog, clean
from keras_resnet.images import decoding as images
from keras_resnet.support.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
MAX_EXPANSION = 200  # photographs hardly compress; an archive that grows more than this, past 2 GiB, is refused

# The archives of ImageNet's download, and the class archives inside the first.
_NESTED = re.compile(r"(ILSVRC2012_(img_train|img_val|devkit_t12)|n\d{8})\.tar(\.gz)?")
_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, NotImplementedError)


def walk(folder: Path, prefix: str = "", parents: tuple[str, ...] = ()) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """(relative name, entry) of each file, without clutter. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in parents:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if images.is_clutter(entry.name):
                continue
            if not entry.is_dir():
                yield prefix + entry.name, entry
            elif not is_our_output(Path(entry.path)):
                yield from walk(Path(entry.path), f"{prefix}{entry.name}/", (*parents, real))


def is_our_output(folder: Path) -> bool:
    """Whether this is a run, an export or a prepared dataset, which people do put inside their data folder."""
    marks = ("run.json", "search.json", "train.index", "tflite/float32.tflite")
    return any((folder / mark).is_file() for mark in marks)


def root_of(source: Path) -> Path:
    """A table stands for the folder that it lies in."""
    return source.parent if source.is_file() and source.suffix.lower() in TABLE_SUFFIXES else source


def fingerprint(source: Path) -> str:
    """Changes whenever a file of the source is changed, added or removed, even if its old time is put back."""
    root, total = root_of(source), 0
    for name, entry in walk(root) if root.is_dir() else [("", root)]:
        if entry.is_file():
            stat = entry.stat()
            state = os.fsencode(f"{name}/{stat.st_size}/{stat.st_mtime_ns}/{stat.st_ctime_ns}/{stat.st_ino}")
            total += int.from_bytes(hashlib.sha256(state).digest())
    return f"{total:064x}"[-24:]


def list_files(catalog: Catalog) -> None:
    root = root_of(catalog.source)
    if not root.is_dir():
        _list_archive(catalog, "", Blob(os.fsencode(root), 0, root.stat().st_size), root.name)
        return
    for name, entry in walk(root):
        if entry.is_file():
            _add(catalog, name, Blob(os.fsencode(entry.path), 0, entry.stat().st_size))
        elif images.has_image_suffix(name):
            catalog.remarks.add("unreadable", f"{name}: a broken link, or not a regular file")


def _add(catalog: Catalog, name: str, blob: Blob, depth: int = 0) -> None:
    last = name.rpartition("/")[2]
    if _NESTED.fullmatch(last) and depth < 3:
        _list_archive(catalog, name.removesuffix(".gz").removesuffix(".tar") + "/", blob, name, depth + 1)
    else:
        is_image = images.has_image_suffix(last) or (not re.search(r"\.[A-Za-z]\w*|-of-\d+$", last) and _opens(blob))
        catalog.add_file(name, blob, is_image)


def _opens(blob: Blob) -> bool:
    try:
        images.open_image(blob.read())
    except images.UnreadableImage:
        return False
    return True


def _list_archive(catalog: Catalog, prefix: str, archive: Blob, title: str, depth: int = 0) -> None:
    try:
        with Path(os.fsdecode(archive.path)).open("rb") as file:
            for name, blob in _members(catalog, file, archive, title):
                parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
                if parts and not any(map(images.is_clutter, parts)):
                    _add(catalog, prefix + "/".join(parts), blob, depth)
    except (*_DAMAGED, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # a fault of the disk, not of the archive
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UserError(f"{title} is not a folder, a table or a whole tar or zip archive ({reason})") from None


def _members(catalog: Catalog, file: IO[bytes], archive: Blob, title: str) -> Iterator[tuple[str, Blob]]:
    """Members of a plain tar are read where they lie; compressed ones are copied into one scratch file."""
    spool_path = catalog.scratch / f"members-{hashlib.sha256(repr(archive).encode()).hexdigest()[:16]}"

    def spooled(stream: IO[bytes] | None, size: int) -> Blob:
        assert stream
        blob = Blob(os.fsencode(spool_path), spool.tell(), size)
        if blob.offset + size > max(2 << 30, MAX_EXPANSION * archive.size):
            raise UserError(f"{title} unpacks to more than {MAX_EXPANSION} times its size; unpack it yourself")
        shutil.copyfileobj(stream, spool)
        spool.flush()
        return blob

    file.seek(archive.offset)
    start = file.read(512)
    file.seek(archive.offset)
    with spool_path.open("wb") as spool:
        if start.startswith(b"PK\3\4"):
            with zipfile.ZipFile(file) as zipped:
                for info in zipped.infolist():
                    if info.flag_bits & 1:
                        raise UserError(f"{title} is protected by a password; unpack it yourself")
                    if not info.is_dir():
                        yield _zip_name(info), spooled(zipped.open(info), info.file_size)
            return
        plain = not start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ"))
        with tarfile.open(fileobj=file, mode="r:" if plain else "r:*") as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header
                if member.islnk():  # tar stores the second name of a file as a link to the first
                    if target := _find(catalog, member.linkname):
                        yield member.name, target
                elif member.isfile() and plain and not member.issparse():
                    yield member.name, Blob(archive.path, member.offset_data, member.size)
                elif member.isfile():
                    yield member.name, spooled(tar.extractfile(member), member.size)
                elif member.issym() and images.has_image_suffix(member.name):
                    catalog.remarks.add("unreadable", f"{member.name}: a link inside an archive")
            # tarfile takes a download that broke off between two members for a whole one.
            if plain and tar.offset + 512 > archive.offset + archive.size:
                raise EOFError("it ends too early")


def _find(catalog: Catalog, name: str) -> Blob | None:
    query = "SELECT path, offset, size FROM files WHERE name = ?"
    row = catalog.db.execute(query, (clean(name.removeprefix("./")),)).fetchone()
    return Blob(*row) if row else None


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without setting the flag that says so."""
    if info.flag_bits & 0x800:
        return info.filename
    return info.filename.encode("cp437").decode(errors="surrogateescape")
