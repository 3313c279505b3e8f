"""What it takes to use a model rightly, and the small files in which that is stored with it. It needs no Keras."""

import zipfile
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from keras_resnet.data.store.seen import Seen
from keras_resnet.images.crop import Crop
from keras_resnet.images.identity import ImageSet
from keras_resnet.inference.familiarity import Familiarity
from keras_resnet.models.spec import ModelSpec
from keras_resnet.support import files, imagenet
from keras_resnet.support.errors import UserError, some
from keras_resnet.tasks import SINGLE_LABEL, TASKS, Task

# Members of a .keras or .tflite file, both of which are zip archives, and files in a SavedModel's assets.extra.
DESCRIPTION = "keras_resnet.json"
SEEN = "seen.bin"
FAMILIAR = "familiar.safetensors"
_SEEN_ON_A_DEVICE = 20_000  # images, which take about 80 kB
_VERSION1_HELD_OUT = "held_out.json"


@dataclass(frozen=True)
class Description:
    classes: int
    class_ids: tuple[str, ...] | None  # None for a model that does not know its classes
    crop: Crop
    task: Task = SINGLE_LABEL
    thresholds: tuple[float, ...] | None = None  # of each tag, from which it is chosen; by default a half
    crop_is_a_guess: bool = False  # for a model that we did not train, and whose crop no one has stated
    spec: ModelSpec | None = None  # of a network that we built
    seen: Seen = field(default_factory=Seen, repr=False)
    familiarity: Familiarity | None = field(default=None, repr=False)

    @property
    def class_names(self) -> list[str]:
        return list(imagenet.display_names(self.class_ids) if self.class_ids else map(str, range(self.classes)))

    @property
    def is_foreign(self) -> bool:
        """Whether no run of ours has trained the model."""
        return not (self.spec or self.seen)

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        return self.task.chosen(probabilities, None if self.thresholds is None else np.array(self.thresholds))

    def with_classes(self, class_ids: Any) -> "Description":
        ids = tuple(map(str, class_ids))
        if not len(set(ids)) == len(ids) == self.classes:
            raise UserError(f"the model needs {self.classes} different class names; received {len(ids)}: {some(ids)}")
        return replace(self, class_ids=ids)

    def as_json(self) -> dict[str, Any]:
        """What a program that prepares pixels and reads answers has to know."""
        usual = {"fit": "centre", "levels": None}  # left out, so that readers that know neither go on working
        crop = {key: value for key, value in asdict(self.crop).items() if usual.get(key, ...) != value}
        return {"class_ids": self.class_ids, "crop": crop, "task": self.task.name, "thresholds": self.thresholds}

    def members(self, for_a_device: bool = False) -> dict[str, bytes]:
        """In a file `for_a_device`, a long list of training images has no place. It lies in the export."""
        content = self.as_json() | {
            "crop_is_a_guess": self.crop_is_a_guess,
            "spec": self.spec and asdict(self.spec),
            "seen": len(self.seen.images),
            "held_out_by_version_1": self.seen.version1_keys,
        }
        members = {DESCRIPTION: files.dump_json("classifier", content).encode()}
        if len(self.seen.images) > 0 and not (for_a_device and len(self.seen.images) > _SEEN_ON_A_DEVICE):
            members[SEEN] = self.seen.images.to_bytes()
        if self.familiarity:
            members[FAMILIAR] = self.familiarity.to_bytes()
        return members


def read_member(path: Path, name: str) -> bytes | None:
    if path.is_dir():
        member = path / "assets.extra" / name
        return member.read_bytes() if member.is_file() else None
    if not zipfile.is_zipfile(path):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(name) if name in archive.namelist() else None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError):
        raise damaged(path) from None


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged or cut short; copy it again, or make it anew")


def read_description(path: Path, classes: int = 0, members: dict[str, bytes] | None = None) -> Description | None:
    """Of the model at `path`, whose `members` may be at hand already. `classes` is how many scores it puts out."""

    def member(name: str) -> bytes | None:
        return read_member(path, name) if members is None else members.get(name)

    if (text := member(DESCRIPTION)) is None:
        return None
    content = files.parse_json("classifier", text, path)
    # The run or export that the file belongs to has what is not in it.
    folder = path.resolve().parents[0 if path.suffix == ".keras" else 1]
    try:
        ids, thresholds = (content.get(key) and tuple(content[key]) for key in ("class_ids", "thresholds"))
        familiar = member(FAMILIAR)
        return Description(
            len(ids) if ids else classes,
            ids,
            Crop(**content["crop"]),
            TASKS[content.get("task", SINGLE_LABEL.name)],
            thresholds,
            content.get("crop_is_a_guess", False),
            content.get("spec") and ModelSpec.from_json(content["spec"]),
            _version1_seen(folder) if content["version"] == 1 else _seen(content, member(SEEN), folder),
            Familiarity.from_bytes(familiar) if familiar else None,
        )
    except (KeyError, TypeError, zlib.error, safetensors.SafetensorError):
        raise damaged(path) from None


def _seen(content: dict[str, Any], stored: bytes | None, folder: Path) -> Seen:
    if stored is None and content["seen"] and (folder / SEEN).is_file():
        stored = (folder / SEEN).read_bytes()
    images = ImageSet.from_bytes(stored) if stored else ImageSet()
    return Seen(images, tuple(content["held_out_by_version_1"]), complete=len(images) == content["seen"])


def _version1_seen(folder: Path) -> Seen:
    path = folder / _VERSION1_HELD_OUT
    return Seen(version1_keys=(files.read_json("held_out", path)["images"],) if path.is_file() else ())
