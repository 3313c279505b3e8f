"""A run folder: its plan, history and result."""

import csv
import io
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.store.splitting import Sides
from keras_resnet.inference import locations
from keras_resnet.support import files, protobuf
from keras_resnet.support.errors import UserError
from keras_resnet.training.checkpoints import Checkpoints

Row = dict[str, Any]
SIDES = "sides.safetensors"
_MEASURES = ("learning_rate", "loss", "accuracy", "val_loss", "val_accuracy", "test_loss", "test_accuracy")
_COLUMNS = ("phase", "epoch", "step", *_MEASURES, "seconds")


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
        self.checkpoints = Checkpoints(folder / "checkpoints", is_chief)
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

    def write_sides(self, data: Dataset) -> None:
        if self.is_chief:
            Sides.of(data.splits).write(self.folder / SIDES)

    def sides(self) -> Sides | None:
        return Sides.read(self.folder / SIDES) if (self.folder / SIDES).exists() else None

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
            for key in _MEASURES:
                if key in row:
                    event.summary.value.add(tag=key, simple_value=row[key])
            events.append(event)
        log = self.folder / "logs" / "events.out.tfevents.0"
        log.parent.mkdir(exist_ok=True)
        # TensorBoard keeps the file open, so it is appended to, not replaced.
        with log.open("wb" if self._logged is None else "ab") as file:
            file.write(b"".join(protobuf.record(event.SerializeToString()) for event in events[self._logged :]))
        self._logged = len(events)
