"""Outputs that appear whole or not at all, and the versioned JSON files that describe them."""

import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from keras_resnet.support.errors import UserError

PathLike = str | os.PathLike[str]

# The version of each stored format. A release reads every version up to its own.
FORMATS = {"dataset": 2, "run": 4, "classifier": 2, "export": 2, "search": 2, "held_out": 1}


def cache_folder() -> Path:
    return Path(os.environ.get("KERAS_RESNET_CACHE") or platformdirs.user_cache_dir("keras_resnet"))


def is_leftover(path: Path) -> bool:
    """Whether this is a lock or a draft of ours, or the Finder's note on a folder that was only looked at."""
    return path.name in (".lock", ".DS_Store") or (path.name.startswith(".") and path.suffix == ".partial")


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(not is_leftover(p) for p in folder.iterdir())):
        raise UserError(f"{folder} already exists and is not empty; choose a new folder")


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise UserError(f"{path} already exists; choose another name")


@contextmanager
def scratch(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`, for its drafts. It is removed afterwards, or next time after a kill."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(target)
    folder = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    folder.mkdir()
    try:
        with filelock.FileLock(folder / ".lock"):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _flush(draft: Path) -> None:
    for path in [draft, *draft.rglob("*")]:
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def publish(draft: Path, target: Path) -> None:
    """Makes a finished file, or a folder that is not there yet, `target` in one step, once it is safely on the disk."""
    _flush(draft)
    target.parent.mkdir(exist_ok=True)
    draft.replace(target)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a path at which to write a file, which is then published as `target`."""
    target = target.resolve()
    with scratch(target) as folder:
        yield folder / target.name
        publish(folder / target.name, target)


@contextmanager
def staged_folder(target: Path, last: str = "") -> Iterator[Path]:
    """Yields an empty folder, whose contents then become those of the new or empty folder `target`.

    A folder that exists may be a mount point or the working directory, and on Windows no rename replaces one. So it
    is filled from inside, and the file called `last` comes last, as the sign that all is there.
    """
    target = target.resolve()
    require_empty(target)
    exists = target.exists()
    with scratch(target / "draft" if exists else target) as folder:
        draft = folder / "draft"
        draft.mkdir()
        yield draft
        require_empty(target)
        if not exists:
            publish(draft, target)
            return
        _flush(draft)
        with ExitStack() as undo:
            for path in sorted(draft.iterdir(), key=lambda path: path.name == last):
                undo.callback(path.replace(target / path.name).replace, path)
            undo.pop_all()


def _remove_abandoned(target: Path) -> None:
    """Removes drafts of `target` whose writer was killed; a living writer holds its draft's lock."""
    for holder in target.parent.glob(f".{glob.escape(target.name)}.????????.partial"):
        with suppress(filelock.Timeout), filelock.FileLock(holder / ".lock", timeout=0):
            shutil.rmtree(holder, ignore_errors=True)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keeps other processes out of `folder`. The operating system frees the lock when this one dies."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"another process is writing to {folder}; wait for it, or choose another folder") from None
    with lock:
        try:
            yield
        finally:
            if is_new and all(map(is_leftover, folder.iterdir())):  # nothing came of it
                shutil.rmtree(folder, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def dump_json(kind: str, content: dict[str, Any]) -> str:
    return json.dumps({"format": kind, "version": None, **content} | {"version": FORMATS[kind]}, indent=1) + "\n"


def parse_json(kind: str, text: bytes, origin: object) -> dict[str, Any]:
    """The content, with its `version`."""
    try:
        content: dict[str, Any] = json.loads(text)
        found, version = content.pop("format"), int(content["version"])
    except (ValueError, KeyError, TypeError, AttributeError):
        found = None
    if found != kind:
        raise UserError(f"{origin} is damaged, or is not a keras-resnet {kind} file")
    if version > FORMATS[kind]:
        raise UserError(f"{origin} has {kind} format {version}, which needs a newer keras-resnet")
    return content


def is_ours(kind: str, path: Path) -> bool:
    """Whether the file starts as `dump_json` starts one of this kind. A user's file of the same name does not."""
    try:
        with path.open("rb") as file:
            return b"".join(file.read(64).split()).startswith(b'{"format":"%s"' % kind.encode())
    except OSError:
        return False


def write_json(kind: str, path: Path, content: dict[str, Any]) -> None:
    write_text(path, dump_json(kind, content))


def read_json(kind: str, path: Path) -> dict[str, Any]:
    return parse_json(kind, path.read_bytes(), path)
