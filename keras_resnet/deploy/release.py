"""`export`: writes each artifact aside, verifies it, and publishes those that pass."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from keras_resnet.data.opening import Source, peek
from keras_resnet.deploy.lite import converting as tflite
from keras_resnet.deploy.lite.graph import LiteGraph
from keras_resnet.deploy.lite.metadata import LABELS, label_lines, with_metadata
from keras_resnet.deploy.lite.quantization import quantize
from keras_resnet.deploy.samples import choose_samples
from keras_resnet.deploy.serving.saved_model import write_saved_model
from keras_resnet.deploy.verification import Verifier
from keras_resnet.inference import locations
from keras_resnet.inference.classifier import Classifier
from keras_resnet.inference.predictors import Model, open_classifier, open_predictor
from keras_resnet.support import files
from keras_resnet.support.console import say
from keras_resnet.support.errors import ExportFailed, UserError, check_choice, check_range

FORMATS = ("saved_model", "float32", "float16", "int8")
REPORT = "report.json"


def export(
    model: Model,
    out: files.PathLike,
    data: Source | None = None,
    *,
    formats: Sequence[str] = FORMATS,
    bfloat16: bool = False,
    class_ids: Sequence[str] | None = None,
    pixel_max: float | None = None,
    verify_images: int = 200,
) -> dict[str, Any]:
    """Exports `model` into `out`, a new folder or an earlier export, and returns the report.

    Raises `ExportFailed`, after publishing the rest, if an artifact does not answer as the model does.

    Args:
        data: images to calibrate int8 and to verify on. Without them there is no int8 file.
        bfloat16: the SavedModel's convolutions run in bfloat16, for CPUs that have instructions for it.
        class_ids, pixel_max: see `Classifier.from_model`.
    """
    for name in formats or [""]:
        check_choice("a format", name, FORMATS)
    check_range("verify_images", verify_images, 1, 10_000, whole=True)
    folder = Path(out).expanduser()
    _earlier_report(folder)  # a wrong folder is refused before the slow work
    classifier = _named(open_classifier(model, pixel_max), class_ids, data)
    samples = choose_samples(open_predictor(classifier), data, verify_images)
    if "int8" in formats and samples.calibration is None:
        say("No int8 file: it needs --data with at least two different images")
        formats = [name for name in formats if name != "int8"]
    verifier = Verifier(classifier, samples)

    float32 = cache(lambda: tflite.convert(classifier))
    graphs: dict[str, Callable[[], LiteGraph]] = {
        "float32": lambda: LiteGraph(float32()),
        "float16": lambda: tflite.to_float16(float32()),
    }
    if (calibration := samples.calibration) is not None:
        graphs["int8"] = lambda: quantize(float32(), calibration)
    report: dict[str, Any] = {
        "model": classifier.model.name,
        "class_ids": classifier.class_ids,
        "crop": asdict(classifier.crop),
        "images": {"count": len(samples.pixels), "from": samples.origin},
        "source_accuracy": verifier.accuracy(verifier.expected),
        "artifacts": {},
    }
    with files.exclusive(folder), files.scratch(folder / "export") as drafts:
        earlier = _earlier_report(folder)
        version = max(locations.saved_versions(folder / "saved_model"), default=0) + 1
        for name in (name for name in FORMATS if name in formats):
            say(f"Exporting {name}")
            path = f"saved_model/{version}" if name == "saved_model" else f"tflite/{name}.tflite"
            draft = drafts / path
            draft.parent.mkdir(exist_ok=True)
            try:
                if name == "saved_model":
                    write_saved_model(classifier, draft, "bfloat16" if bfloat16 else "float32")
                else:
                    draft.write_bytes(with_metadata(graphs[name](), classifier))
                result = verifier.check(draft, exact=name == "float32" or (name == "saved_model" and not bfloat16))
            except UserError as error:
                result = {"problem": str(error)}
            report["artifacts"][name] = {"path": None if result["problem"] else path, **result}
        if any(artifact["path"] for artifact in report["artifacts"].values()):
            _publish(folder, drafts, report, earlier, classifier)
    if problems := [
        f"{name} was not published: {a['problem']}" for name, a in report["artifacts"].items() if a["problem"]
    ]:
        raise ExportFailed("; ".join(problems), report)
    return report


def _named(classifier: Classifier, class_ids: Sequence[str] | None, data: Source | None) -> Classifier:
    """A model that does not know its classes takes those of its data, whose sorted order Keras's loaders use too."""
    if class_ids is None and classifier.class_ids is None and data is not None:
        with peek(data) as dataset:
            if len(dataset.class_ids) == classifier.model.output_shape[-1]:
                class_ids = dataset.class_ids
    return classifier if class_ids is None else classifier.with_classes(class_ids)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _replaced_files(folder: Path) -> list[Path]:
    return [
        path
        for path in (folder / LABELS, *(folder / "tflite" / f"{name}.tflite" for name in FORMATS[1:]))
        if path.exists()
    ]


def _earlier_report(folder: Path) -> dict[str, Any] | None:
    """That of the export in `folder`, whose files must be as it left them."""
    if not (folder / REPORT).is_file():
        files.require_empty(folder)
        return None
    earlier = files.read_json("export", folder / REPORT)
    for path in _replaced_files(folder):
        if _digest(path) not in earlier["sha256"].values():
            raise UserError(f"{path} was changed after the export; move it away, or choose a new folder")
    return earlier


def _publish(
    folder: Path, drafts: Path, report: dict[str, Any], earlier: dict[str, Any] | None, classifier: Classifier
) -> None:
    """Older SavedModel versions stay. Older TFLite files go, since they would be of another model than the labels."""
    (drafts / LABELS).write_text(label_lines(classifier.class_names), "utf-8", newline="")
    paths = [LABELS, *(artifact["path"] for artifact in reversed(report["artifacts"].values()) if artifact["path"])]
    report["sha256"] = {path: _digest(drafts / path) for path in paths if (drafts / path).is_file()}
    # Until the last line the report vouches for old and new files alike, so a kill leaves a folder we can go on with.
    both = report["sha256"] | {
        f"earlier {i}": digest for i, digest in enumerate((earlier or {}).get("sha256", {}).values())
    }
    files.write_json("export", folder / REPORT, report | {"sha256": both})
    for old in _replaced_files(folder):
        if old.relative_to(folder).as_posix() not in paths:
            old.unlink()
    locations.write_held_out(folder, classifier.held_out)
    for path in paths:
        files.publish(drafts / path, folder / path)
    files.write_json("export", folder / REPORT, report)
