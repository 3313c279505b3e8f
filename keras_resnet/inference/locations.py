"""What a MODEL argument means. None of it needs Keras."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from keras_resnet.support import files
from keras_resnet.support.errors import UserError

RUN = "run.json"
MODEL = "model.keras"
EXPORT_REPORT = "report.json"
_TWIN_AGREEMENT = 0.95
_KINDS = {".keras": "keras", ".tflite": "tflite", ".onnx": "onnx", ".safetensors": "pretrained"}
# Of an export's artifacts: the exact before the rounded, and then the faster before the slower.
_BEST_FIRST = (
    "onnx/float32.onnx",
    "saved_model",
    "tflite/float32.tflite",
    "tflite/float16.tflite",
    "onnx/int8.onnx",
    "tflite/int8.tflite",
)


class Location(NamedTuple):
    kind: str  # "keras", "tflite", "onnx", "saved_model" or "pretrained"
    path: Path


def find_model(source: files.PathLike) -> Location:
    text = os.fspath(source)
    path = Path(text).expanduser()
    if path.is_dir():
        return _in_folder(path)
    kind = _KINDS.get(path.suffix.lower())
    if path.exists():
        if kind is None:
            raise UserError(f"a model file must end in one of {', '.join(_KINDS)}; received {text!r}")
        return Location(kind, path)
    # Hub repositories of other owners need the prefix, so that a mistyped path is never sent to the hub.
    is_a_name = re.fullmatch(r"(timm/|hf-hub:[\w.-]+/)?[\w.-]+", text) and re.search(r"hf-hub:|\d|prelunet", text)
    if kind is None and is_a_name:
        return Location("pretrained", path)
    raise UserError(
        f"the model {text!r} does not exist; accepted are a run, an export, a model file or a pretrained name"
    )


def _in_folder(folder: Path) -> Location:
    if (folder / RUN).is_file():
        if (folder / MODEL).is_file():
            return Location("keras", folder / MODEL)
        if "results" in files.read_json("run", folder / RUN):
            raise UserError(f"the run {folder} has lost its {MODEL}; put it back, or train into a new folder")
        raise UserError(f"the run {folder} has not finished; run its train command again to resume it")
    if (folder / "saved_model.pb").is_file():
        return Location("saved_model", folder)
    if files.is_ours("export", folder / EXPORT_REPORT):
        paths = [
            artifact["path"] for artifact in files.read_json("export", folder / EXPORT_REPORT)["artifacts"].values()
        ]
        for name in _BEST_FIRST:
            if any(str(path).startswith(name) for path in paths) and (folder / name).exists():
                return _in_folder(folder / name) if (folder / name).is_dir() else find_model(folder / name)
    if versions := saved_versions(folder / "saved_model") or saved_versions(folder):
        return Location("saved_model", versions[max(versions)])
    raise UserError(f"{folder} is neither a run nor an export")


def rough_twin(source: files.PathLike) -> Path | None:
    """The int8 ONNX file of an export's folder, if it was verified to be close to the model."""
    folder = Path(source).expanduser()
    if not files.is_ours("export", folder / EXPORT_REPORT):
        return None
    found = files.read_json("export", folder / EXPORT_REPORT)["artifacts"].get("onnx_int8", {})
    close = (
        found.get("path")
        and (folder / _BEST_FIRST[0]).is_file()
        and found["agreement"] >= _TWIN_AGREEMENT
        and (folder / found["path"]).is_file()
    )
    return folder / found["path"] if close else None


def saved_versions(folder: Path) -> dict[int, Path]:
    return {int(path.name): path for path in folder.glob("*") if path.name.isdecimal() and path.is_dir()}
