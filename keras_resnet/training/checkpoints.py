"""The state of an unfinished run: for each phase, its variables by name and a little JSON."""

import json
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from keras_resnet.support import files
from keras_resnet.support.errors import UserError


class Saved(NamedTuple):
    arrays: dict[str, np.ndarray]
    state: dict[str, Any]


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    is_chief: bool = True

    def _paths(self, phase: str) -> tuple[Path, Path]:
        """Today's, and that of run format 1."""
        return self.folder / f"{phase}.safetensors", self.folder / f"{phase}.npz"

    def has(self, phase: str) -> bool:
        return any(path.exists() for path in self._paths(phase))

    def save(self, phase: str, arrays: dict[str, np.ndarray], state: dict[str, Any]) -> None:
        if self.is_chief:
            content = {name: np.require(array, requirements="C") for name, array in arrays.items()}
            with files.staged(self._paths(phase)[0]) as draft:
                draft.write_bytes(safetensors.numpy.save(content, {"state": json.dumps(state)}))

    def load(self, phase: str, names_in_version1: Sequence[str]) -> Saved | None:
        """Format 1 kept its arrays by position, in the order of these names."""
        path = next(filter(Path.exists, self._paths(phase)), None)
        try:
            if path is None:
                return None
            if path.suffix == ".npz":
                with np.load(path) as old:
                    arrays = [old[f"arr_{i}"] for i in range(len(old.files) - 1)]
                    return Saved(dict(zip(names_in_version1, arrays, strict=True)), json.loads(old["state"].item()))
            with safetensors.safe_open(path, "np") as stored:
                named = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118 - it is no dict
                return Saved(named, json.loads(stored.metadata()["state"]))
        except (zipfile.BadZipFile, safetensors.SafetensorError, ValueError, KeyError, TypeError, EOFError):
            raise UserError(f"{path} is damaged; delete it to train that part again") from None

    def drop(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
