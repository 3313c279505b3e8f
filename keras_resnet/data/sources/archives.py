"""Finds the members of a tar or zip archive. None is ever unpacked under its own name."""

import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from keras_resnet.data.blobs import Blob
from keras_resnet.data.remarks import Remarks
from keras_resnet.images.decoding import has_image_suffix
from keras_resnet.support.errors import UserError, first_line

MAX_EXPANSION = 200  # photographs hardly compress; an archive that grows more than this, past 2 GiB, is refused

_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, NotImplementedError)
_UTF8_FLAG = 0x800
_Spool = Callable[[IO[bytes] | None, int], Blob]


def members(title: str, archive: Blob, scratch: Path, remarks: Remarks) -> Iterator[tuple[str, Blob | str]]:
    """Each name with its place or, for tar's second name of a file, with the first.

    Members of a plain tar are read where they lie; compressed ones are copied into one file in `scratch`.
    """
    spool_path = scratch / f"members-{archive.stamp}"

    def spooled(stream: IO[bytes] | None, size: int) -> Blob:
        assert stream
        blob = archive.part(spool.tell(), size)._replace(path=os.fsencode(spool_path))
        if blob.offset + size > max(2 << 30, MAX_EXPANSION * archive.size):
            raise UserError(f"{title} unpacks to more than {MAX_EXPANSION} times its size; unpack it yourself")
        shutil.copyfileobj(stream, spool)
        spool.flush()
        return blob

    try:
        with archive.open() as file, spool_path.open("wb") as spool:
            if archive.start(4) == b"PK\3\4":
                yield from _zip_members(title, file, spooled)
            else:
                yield from _tar_members(archive, file, spooled, remarks)
    except (*_DAMAGED, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # a fault of the disk, not of the archive
            raise
        reason = first_line(error).rstrip(":")
        raise UserError(f"{title} is not a folder, a table or a whole tar or zip archive ({reason})") from None


def _inside(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _tar_members(archive: Blob, file: IO[bytes], spooled: _Spool, remarks: Remarks) -> Iterator[tuple[str, Blob | str]]:
    plain = not archive.start(8).startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ"))
    with tarfile.open(fileobj=file, mode="r:" if plain else "r:*") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header
            name = _inside(member.name)
            if member.islnk():
                yield name, _inside(member.linkname)
            elif member.isfile() and plain and not member.issparse():
                yield name, archive.part(member.offset_data, member.size)
            elif member.isfile():
                yield name, spooled(tar.extractfile(member), member.size)
            elif member.issym() and has_image_suffix(name):
                remarks.add("unreadable", f"{name}: a link inside an archive")
        # tarfile takes a download that broke off between two members for a whole one.
        if plain and tar.offset + 512 > archive.offset + archive.size:
            raise EOFError("it ends too early")


def _zip_members(title: str, file: IO[bytes], spooled: _Spool) -> Iterator[tuple[str, Blob]]:
    with zipfile.ZipFile(file) as zipped:
        infos = [info for info in zipped.infolist() if not info.is_dir()]
        if any(info.flag_bits & 1 for info in infos):
            raise UserError(f"{title} is protected by a password; unpack it yourself")
        encoding = _name_encoding(title, [info.filename for info in infos if not info.flag_bits & _UTF8_FLAG])
        for info in infos:
            name = info.filename if info.flag_bits & _UTF8_FLAG else info.filename.encode("cp437").decode(encoding)
            yield _inside(name), spooled(zipped.open(info), info.file_size)


def _name_encoding(title: str, names: list[str]) -> str:
    """Of names without the UTF-8 flag, given as the standard's code page 437 shows them.

    macOS and Linux write UTF-8 without the flag, and Windows its own code page. Only 437's accented letters are
    certain: another code page could merge two classes, or hide a backslash in a character.
    """
    words = "/".join({part for name in names for part in name.split("/") if not part.isascii()})
    if "\ufffd" not in words.encode("cp437").decode(errors="replace"):
        return "utf-8"
    foreign, plain = re.findall(r"[^\0-\x7f]", words), re.findall(r"[A-Za-z]", re.sub(r"\.\w+(/|$)", "", words))
    if len(foreign) >= len(plain) or re.search(r"[^\0-\x7f\xc0-\xd6\xd8-\xf6\xf8-\xff]|[^\0-\x7f]\\", words):
        raise UserError(
            f"the names in {title} are in a Windows code page that it does not state; unpack it on the computer "
            "that it comes from, or with `unzip -O CODEPAGE`"
        )
    return "cp437"
