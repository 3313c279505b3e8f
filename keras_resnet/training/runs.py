"""A run folder: its settings, checkpoints, history and result."""

import csv
import io
import json
import shutil
import time
import zipfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.inference import locations
from keras_resnet.support import files, protobuf
from keras_resnet.support.errors import UserError

Row = dict[str, Any]
_COLUMNS = (
    "phase",
    "epoch",
    "step",
    "learning_rate",
    "loss",
    "accuracy",
    "val_loss",
    "val_accuracy",
    "test_loss",
    "test_accuracy",
    "seconds",
)


def read_run(folder: files.PathLike) -> dict[str, Any]:
    """A run's `recipe`, `data` and `environment`; once it has finished, its `history` and `results` too."""
    path = Path(folder).expanduser() / locations.RUN
    if not path.is_file():
        raise UserError(f"{folder} is not a run folder")
    return files.read_json("run", path)


class Run:
    """Every worker reads the folder. Only the chief's writes take effect."""

    def __init__(self, folder: Path, is_chief: bool = True) -> None:
        self.folder, self.is_chief = folder, is_chief
        self._logged: int | None = None

    def stored(self) -> dict[str, Any] | None:
        if (self.folder / locations.RUN).is_file():
            return read_run(self.folder)
        if self.is_chief:
            files.require_empty(self.folder)
        return None

    def claimed(self) -> AbstractContextManager[None]:
        return files.exclusive(self.folder) if self.is_chief else nullcontext()

    def write(self, content: dict[str, Any]) -> None:
        if self.is_chief:
            files.write_json("run", self.folder / locations.RUN, content)

    def save_checkpoint(self, phase: str, arrays: Sequence[np.ndarray], state: dict[str, Any]) -> None:
        if self.is_chief:
            with files.staged(self.folder / "checkpoints" / f"{phase}.npz") as draft:
                np.savez(draft, *arrays, state=json.dumps(state))

    def load_checkpoint(self, phase: str) -> tuple[list[np.ndarray], dict[str, Any]] | None:
        path = self.folder / "checkpoints" / f"{phase}.npz"
        if not path.exists():
            return None
        try:
            with np.load(path) as saved:
                return [saved[f"arr_{i}"] for i in range(len(saved.files) - 1)], json.loads(saved["state"].item())
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
            raise UserError(f"{path} is damaged; delete it to train that part again") from None

    def drop_checkpoints(self) -> None:
        shutil.rmtree(self.folder / "checkpoints", ignore_errors=True)

    def write_history(self, history: list[Row]) -> None:
        """As CSV and for TensorBoard. A resumed run writes both anew, so no epoch stands twice."""
        if not self.is_chief or not history:
            return
        text = io.StringIO()
        table = csv.DictWriter(text, [column for column in _COLUMNS if any(column in row for row in history)])
        table.writeheader()
        table.writerows(history)
        files.write_text(self.folder / "history.csv", text.getvalue())
        self._write_events(history)

    def _write_events(self, history: list[Row]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        start = time.time() - history[-1]["seconds"]
        events = [Event(wall_time=start, file_version="brain.Event:2")]
        for position, row in enumerate(history, 1):
            event = Event(wall_time=start + row["seconds"], step=position)
            for key in _COLUMNS[3:-1]:
                if key in row:
                    event.summary.value.add(tag=key, simple_value=row[key])
            events.append(event)
        log = self.folder / "logs" / "events.out.tfevents.0"
        log.parent.mkdir(exist_ok=True)
        # TensorBoard keeps the file open, so it is appended to, not replaced.
        with log.open("wb" if self._logged is None else "ab") as file:
            file.write(b"".join(protobuf.record(event.SerializeToString()) for event in events[self._logged :]))
        self._logged = len(events)
