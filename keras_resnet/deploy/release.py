"""`export`: writes each artifact aside, verifies it, and publishes those that pass."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_resnet.data.opening import Source, examine
from keras_resnet.data.sources.options import SourceOptions
from keras_resnet.deploy import adopting
from keras_resnet.deploy.folder import ExportFolder, Report, model_digest
from keras_resnet.deploy.formats import FORMATS, SAVED_MODEL, Material
from keras_resnet.deploy.samples import Samples, choose_samples, synthetic_samples
from keras_resnet.deploy.verification import Verifier, on_the_cpu
from keras_resnet.inference import locations
from keras_resnet.inference.classifier import Classifier, open_classifier
from keras_resnet.inference.predictors import Model
from keras_resnet.inference.unseen import choose_split
from keras_resnet.support import files
from keras_resnet.support.console import say
from keras_resnet.support.errors import ExportFailed, Unsupported, UserError, check_choice, check_range, some
from keras_resnet.tasks import MULTI_LABEL


def export(
    model: Model,
    out: files.PathLike,
    data: Source | None = None,
    *,
    formats: Sequence[str] | None = None,
    bfloat16: bool = False,
    class_ids: Sequence[str] | None = None,
    pixel_max: float | None = None,
    fit: str | None = None,
    verify_images: int = 200,
    **options: Any,
) -> Report:
    """Exports `model` into `out`, a new folder or an earlier export, and returns the report.

    Raises `ExportFailed`, after publishing the rest, if an artifact does not answer as the model does.

    Args:
        data: images that show int8 its ranges, and to verify on. Without them there are no int8 files.
        formats: by default all of `FORMATS` that can be made. "onnx" stands for both of its files.
        bfloat16: the SavedModel's convolutions run in bfloat16, for CPUs that have instructions for it.
        class_ids, pixel_max, fit: see `Classifier.from_model`, which `multi_label` goes to as well.
        options: those of `SourceOptions`.
    """
    reading, asked = SourceOptions.of(options), [formats] if isinstance(formats, str) else formats
    for name in [] if asked is None else asked or [""]:
        check_choice("a format", name, [*FORMATS, "onnx"])
    check_range("verify_images", verify_images, 1, 10_000, whole=True)
    folder = ExportFolder(Path(out).expanduser())
    folder.earlier_report()  # a wrong folder is refused before the slow work
    classifier = adopting.named(
        open_classifier(model, pixel_max=pixel_max, multi_label=reading.multi_label, fit=fit), class_ids
    )
    with on_the_cpu(), files.exclusive(folder.path), files.scratch(folder.path / "export") as drafts:
        classifier, samples = _with_data(classifier, data, reading, verify_images)
        verifier, earlier = Verifier(classifier, samples), folder.earlier_report()
        report: Report = {"model": classifier.model.name, "model_digest": model_digest(classifier)}
        adds = bool(earlier and _is_of_the_same_model(earlier, folder, report["model_digest"], verifier))
        replaced = [] if adds else folder.formats()
        names = _to_write(asked, replaced, samples, folder)
        report |= classifier.description.as_json() | {
            "images": {"count": len(samples.pixels), "from": samples.origin},
            "source_accuracy": verifier.accuracy(verifier.expected),
            "artifacts": {},
        }
        material = Material(classifier, samples.for_ranges, bfloat16)
        for name in names:
            needed = name in replaced or asked is not None
            if found := _make(name, material, verifier, drafts, folder.next_version, needed):
                report["artifacts"][name] = found
        problems = {name: found["problem"] for name, found in report["artifacts"].items() if found["problem"]}
        withheld = len(problems) == len(report["artifacts"]) or problems.keys() & replaced
        if withheld:  # the earlier model's file would stay beside this one's, or be lost
            report["artifacts"] = {name: found | {"path": None} for name, found in report["artifacts"].items()}
        else:
            folder.publish(drafts, report, earlier, classifier, adds)
    if problems:
        left = f"; {folder.path} is left as it was" if withheld and earlier else ""
        raise ExportFailed(
            "; ".join(f"{name} was not published: {why}" for name, why in problems.items()) + left, report
        )
    return report


def _with_data(
    classifier: Classifier, data: Source | None, reading: SourceOptions, count: int
) -> tuple[Classifier, Samples]:
    if data is None:
        classifier = adopting.with_measured_fit(classifier, None)
        return classifier, synthetic_samples(classifier.crop)
    with examine(
        data, replace(reading, multi_label=classifier.task == MULTI_LABEL), training_records=False
    ) as examined:
        choice = choose_split(examined, classifier.description, None)
        classifier = adopting.with_measured_fit(adopting.with_data_classes(classifier, choice.dataset), choice)
        return classifier, choose_samples(classifier.description, choice, count)


def _is_of_the_same_model(earlier: Report, folder: ExportFolder, digest: str, verifier: Verifier) -> bool:
    if earlier["version"] > 1:
        return bool(earlier["model_digest"] == digest)
    return len(earlier["artifacts"]) >= len(folder.formats()) and verifier.is_source_of(
        locations.find_model(folder.path)
    )


def _to_write(asked: Sequence[str] | None, replaced: list[str], samples: Samples, folder: ExportFolder) -> list[str]:
    """Those asked for, and those that the folder has of another model."""
    possible = [name for name, form in FORMATS.items() if samples.for_ranges is not None or not form.needs_data]
    wanted = {name for name in possible if asked is None or FORMATS[name].runtime == "onnx" in asked}
    need = "needs --data with at least two different images"
    if impossible := [name for name in asked or () if name in FORMATS and name not in possible]:
        raise UserError(f"{impossible[0]} {need}")
    if impossible := [FORMATS[name].path for name in replaced if name not in possible]:
        raise UserError(
            f"{folder.path} holds {some(impossible)} of another model, and making that anew {need}; "
            "give them, or choose a new folder"
        )
    if asked is None and len(possible) < len(FORMATS):
        say(f"No int8 files: int8 {need}")
    wanted |= set(asked or ())
    if more := [name for name in replaced if name not in wanted]:
        say(f"{folder.path} holds another model, so its other formats are written anew too: {', '.join(more)}")
    return [name for name in FORMATS if name in wanted or name in replaced]


def _make(name: str, material: Material, verifier: Verifier, drafts: Path, version: int, needed: bool) -> Report | None:
    """The artifact's entry in the report, or None if it cannot be had and is not `needed`."""
    say(f"Exporting {name}")
    form = FORMATS[name]
    path = form.path.format(version)
    (drafts / path).parent.mkdir(exist_ok=True)
    try:
        form.write(material, drafts / path)
        exact = form.exact and not (name == SAVED_MODEL and material.bfloat16)
        found = verifier.check(locations.Location(form.runtime, drafts / path), exact)
    except UserError as error:
        if isinstance(error, Unsupported) and not needed:
            say(f"No {name}: {error}")
            return None
        found = {"problem": str(error)}
    return {"path": None if found["problem"] else path, **found}
