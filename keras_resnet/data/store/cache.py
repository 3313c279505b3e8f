"""The cache of one source: its shelf, the datasets made from it, and the side of the split that each image has had."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from keras_resnet import __version__
from keras_resnet.data.dataset import Dataset
from keras_resnet.data.store.prepared import read_dataset, write_dataset
from keras_resnet.data.store.shelf import DAMAGED, state_of
from keras_resnet.data.store.splitting import HoldOut, Sides
from keras_resnet.support import files

_UNUSED_SECONDS = 90 * 24 * 3600  # after which a source's cache is removed
_PROOF = "proof.json"


def _name(*key: object) -> str:
    return hashlib.sha256(repr(key).encode(errors="backslashreplace")).hexdigest()[:16]


@dataclass(frozen=True)
class Home:
    """Each stored thing has a `key`, for the settings, and holds only while the source has the same `fingerprint`."""

    folder: Path

    @classmethod
    def of(cls, source: object) -> "Home":
        return cls(files.cache_folder() / "sources" / _name(source))

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / ".lock"):
            self.folder.touch()
            for other in self.folder.parent.iterdir():
                with suppress(OSError):  # another process may be removing it too
                    if time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
                        shutil.rmtree(other)
            yield

    def note(self, key: object, fingerprint: int | None) -> Any:
        with suppress(*DAMAGED):
            stored = json.loads((self.folder / f"{_name(key, __version__)}.json").read_bytes())
            if fingerprint is not None and stored["fingerprint"] == fingerprint:
                return stored["content"]
        return None

    def write_note(self, key: object, fingerprint: int | None, content: Any) -> None:
        path = self.folder / f"{_name(key, __version__)}.json"
        files.write_text(path, json.dumps({"fingerprint": fingerprint, "content": content}))

    def dataset(self, key: object, fingerprint: int | None) -> Dataset | None:
        folder = self.folder / _name(key, __version__)
        with suppress(*DAMAGED):
            proof = json.loads((folder / _PROOF).read_bytes())
            whole = all(state_of(self.folder / name) == state for name, state in proof["states"].items())
            if whole and fingerprint is not None and proof["fingerprint"] == fingerprint:
                return read_dataset(folder)
        return None

    def write_dataset(self, key: object, fingerprint: int | None, dataset: Dataset) -> Path:
        """In place of the one before it, of which a reader holds all that it needs in memory."""
        folder = self.folder / _name(key, __version__)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        write_dataset(dataset, folder, with_images=False)
        paths = [*folder.iterdir(), *self.folder.glob("*.pack")]
        states = {path.relative_to(self.folder).as_posix(): state_of(path) for path in paths}
        (folder / _PROOF).write_text(json.dumps({"fingerprint": fingerprint, "states": states}))
        return folder

    def _sides_path(self, key: object, rule: HoldOut) -> Path:
        return self.folder / f"{_name(key, float(rule.fraction), rule.seed)}.sides"

    def sides(self, key: object, rule: HoldOut) -> Sides:
        with suppress(*DAMAGED):
            return Sides.read(self._sides_path(key, rule))
        return Sides()

    def write_sides(self, key: object, rule: HoldOut, dataset: Dataset) -> None:
        Sides.of(dataset.splits).write(self._sides_path(key, rule))
