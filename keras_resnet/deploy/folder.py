"""An export's folder. At every moment all its current artifacts are of one model."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_resnet.deploy.formats import FORMATS, SAVED_MODEL
from keras_resnet.deploy.lite.metadata import label_lines
from keras_resnet.inference import locations
from keras_resnet.inference.description import SEEN
from keras_resnet.inference.network import Network
from keras_resnet.inference.runtimes.lite import LABELS
from keras_resnet.support import files
from keras_resnet.support.errors import UserError

Report = dict[str, Any]
_SIDE_FILES = (LABELS, SEEN)


def model_digest(classifier: Network) -> str:
    """The same for the same weights, classes and crop."""
    digest = hashlib.sha256(json.dumps(classifier.description.as_json()).encode())
    for weights in classifier.model.get_weights():
        digest.update(weights.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class ExportFolder:
    path: Path

    def _files(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if (self.path / name).is_file()]

    def _replaceable(self) -> list[str]:
        return self._files([*(form.path for form in FORMATS.values()), *_SIDE_FILES])

    @property
    def next_version(self) -> int:
        return max(locations.saved_versions(self.path / SAVED_MODEL), default=0) + 1

    def formats(self) -> list[str]:
        """Those that it holds."""
        return [
            n for n, form in FORMATS.items() if self._files([form.path]) or (n == SAVED_MODEL and self.next_version > 1)
        ]

    def earlier_report(self) -> Report | None:
        """That of the export which is there, whose files must be as it left them."""
        if not (self.path / locations.EXPORT_REPORT).is_file():
            files.require_empty(self.path)
            return None
        earlier = files.read_json("export", self.path / locations.EXPORT_REPORT)
        for name in self._replaceable():
            if files.digest(self.path / name) not in earlier["sha256"].values():
                raise UserError(
                    f"{self.path / name} was changed after the export; move it away, or choose a new folder"
                )
        return earlier

    def publish(self, drafts: Path, report: Report, earlier: Report | None, classifier: Network, adds: bool) -> None:
        """Moves the drafts in. Unless it `adds` to the same model's, the earlier files go first.

        Older SavedModel versions stay, since a server takes the highest.
        """
        (drafts / LABELS).write_text(label_lines(classifier.class_names), "utf-8", newline="")
        if seen := classifier.description.members().get(SEEN):
            (drafts / SEEN).write_bytes(seen)
        made = [artifact["path"] for artifact in report["artifacts"].values() if artifact["path"]]
        new = [*made, *(name for name in _SIDE_FILES if (drafts / name).exists())]
        old = (earlier or {}).get("sha256", {})
        report["sha256"] = {name: files.digest(drafts / name) for name in new if (drafts / name).is_file()}
        if earlier and adds:
            kept = {
                name: found for name, found in earlier["artifacts"].items() if found["path"] and name in self.formats()
            }
            report["artifacts"] = report["artifacts"] | {
                n: a for n, a in kept.items() if not report["artifacts"].get(n, {}).get("path")
            }
            report["sha256"] = {name: old[name] for name in self._replaceable() if name in old} | report["sha256"]
        # Until the last line the report vouches for old and new files alike, and names no model if it changes, so
        # that the next export goes on from wherever a kill has left this one.
        both = report["sha256"] | {f"earlier {i}": digest for i, digest in enumerate(old.values())}
        self._write(report | {"sha256": both} | ({} if adds else {"model_digest": None}))
        with ExitStack() as undo:
            if earlier:
                undo.callback(self._write, earlier)
            for name in [] if adds else [*self._replaceable(), *self._files(["held_out.json"])]:
                undo.callback(
                    (self.path / name).replace(drafts / f"earlier-{name.replace('/', '-')}").replace, self.path / name
                )
            for name in new:
                files.publish(drafts / name, self.path / name)
                if not adds:
                    undo.callback((self.path / name).replace, drafts / name)
            self._write(report)
            undo.pop_all()

    def _write(self, report: Report) -> None:
        files.write_json("export", self.path / locations.EXPORT_REPORT, report)
