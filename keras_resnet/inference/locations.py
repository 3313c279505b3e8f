"""What a MODEL argument means, and the small files that describe a stored model. None of it needs Keras."""

import os
import re
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from keras_resnet.images.decoding import Crop
from keras_resnet.support import files, imagenet
from keras_resnet.support.errors import UserError

RUN = "run.json"
MODEL = "model.keras"
HELD_OUT = "held_out.json"
# Inside a .keras or .tflite file, both of which are zip archives, and in a SavedModel's assets.extra.
DESCRIPTION = "keras_resnet.json"


def find_model(source: files.PathLike) -> tuple[str, Path]:
    """The kind ("keras", "tflite", "saved_model" or "pretrained") and the file or folder."""
    text = os.fspath(source)
    path = Path(text).expanduser()
    if path.is_dir():
        if (path / RUN).is_file():
            if not (path / MODEL).is_file():
                raise UserError(f"the run {path} has not finished; run its train command again to resume it")
            return "keras", path / MODEL
        if (path / "saved_model.pb").is_file():
            return "saved_model", path
        if versions := saved_versions(path / "saved_model") or saved_versions(path):
            return "saved_model", versions[max(versions)]
        raise UserError(f"{path} is neither a run nor an export")
    kind = {".keras": "keras", ".tflite": "tflite", ".safetensors": "pretrained"}.get(path.suffix.lower())
    if path.exists():
        if kind is None:
            raise UserError(f"a model file must end in .keras, .tflite or .safetensors; received {text!r}")
        return kind, path
    # Hub repositories of other owners need the prefix, so that a mistyped path is never sent to the hub.
    if (
        kind is None
        and re.fullmatch(r"(timm/|hf-hub:[\w.-]+/)?[\w.-]+", text)
        and re.search(r"hf-hub:|\d|prelunet", text)
    ):
        return "pretrained", path
    raise UserError(
        f"the model {text!r} does not exist; accepted are a run, an export, a model file or a pretrained name"
    )


def saved_versions(folder: Path) -> dict[int, Path]:
    return {int(path.name): path for path in folder.glob("*") if path.name.isdecimal() and path.is_dir()}


def class_names(class_ids: tuple[str, ...] | None, count: int) -> list[str]:
    return list(imagenet.display_names(class_ids) if class_ids else map(str, range(count)))


def describe(class_ids: Sequence[str] | None, crop: Crop) -> str:
    return files.dump_json("classifier", {"class_ids": class_ids, "crop": asdict(crop)})


def read_member(path: Path, name: str) -> bytes | None:
    if path.is_dir():
        member = path / "assets.extra" / name
        return member.read_bytes() if member.is_file() else None
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(name)
    except (zipfile.BadZipFile, KeyError):
        return None


def read_description(path: Path) -> tuple[tuple[str, ...] | None, Crop] | None:
    if (text := read_member(path, DESCRIPTION)) is None:
        return None
    content = files.parse_json("classifier", text, path)
    return content["class_ids"] and tuple(content["class_ids"]), Crop(**content["crop"])


def write_held_out(folder: Path, keys: Sequence[str]) -> None:
    if keys:
        files.write_json("held_out", folder / HELD_OUT, {"images": list(keys)})
    else:
        (folder / HELD_OUT).unlink(missing_ok=True)


def read_held_out(model: Path) -> Sequence[str]:
    """What the run or export that this model file belongs to held out of training."""
    parent = model.resolve().parent
    path = (parent if model.suffix == ".keras" else parent.parent) / HELD_OUT
    return files.read_json("held_out", path)["images"] if path.is_file() else ()
