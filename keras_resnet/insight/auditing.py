"""`audit`: probable wrong labels, near-copies and outliers in a dataset. It needs no trained run."""

import csv
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.opening import DEFAULT_SIDE, Source, examine
from keras_resnet.data.sources.options import SourceOptions
from keras_resnet.data.split import Split
from keras_resnet.data.store.splitting import HoldOut
from keras_resnet.images.crop import Crop
from keras_resnet.inference.familiarity import unit_vectors
from keras_resnet.inference.features import features_of
from keras_resnet.inference.head import CrossValidation, Problem, folds_of
from keras_resnet.inference.predictors import Model, for_job, open_predictor
from keras_resnet.insight import pages
from keras_resnet.support import files
from keras_resnet.support.console import as_text, say
from keras_resnet.support.errors import UserError

MAX_IMAGES = 200_000
COLUMNS = ("path", "label", "problem", "suggestion", "score")
_MODEL = "resnet50d.ra2_in1k"
_SHOWN = 60
_NEIGHBOURS = 5
_REFERENCES = 20_000  # images that each is compared with, at most
_STRAY = 3.0  # deviations below the usual likeness to the nearest images
_SAME = 0.8  # the cosine of centred features, from which two images of a group show the same thing
_GROUP_MEMBERS = 100  # that each is compared with
_DISTRUST = 0.9  # the doubt from which an image is left out of the second fitting
_CELLS = 1 << 24


@dataclass(frozen=True)
class Finding:
    """`score`, from 0 to 1, says how much it matters. The `suggestion` for a duplicate is the image that it repeats."""

    path: str
    label: str
    problem: str  # "label", "duplicate" or "outlier"
    suggestion: str
    score: float
    rows: tuple[int, ...] = field(repr=False)  # of the pictures to show


def audit(data: Source, out: files.PathLike, model: Model = _MODEL, **options: Any) -> list[Finding]:
    """Writes `audit.csv` and `audit.html` into the new folder `out`, and returns the findings, worst first.

    Args:
        model: gives the features. One that was trained on these images has learnt their wrong labels too.
        options: those of `SourceOptions`.
    """
    files.require_empty(folder := Path(out).expanduser())
    # A user's groups, such as patients, are no near-copies.
    with examine(data, replace(SourceOptions.of(options), group_column=None)) as examined:
        if (count := examined.summary().images) > MAX_IMAGES:
            raise UserError(f"audit takes up to {MAX_IMAGES:,} images, and {examined.title} has {count:,}")
        dataset = examined.prepared(DEFAULT_SIDE, 0, HoldOut(0))
    for line in dataset.describe():
        say(line)
    images = reduce(Split.joined, dataset.splits.values())
    predictor = open_predictor(model, features=True, multi_label=False)
    if predictor.description.seen.images.holds(images.identities).any():
        raise UserError("the model was trained on some of these images, and would defend their labels; use another")
    crop = predictor.crop
    if predictor.description.is_foreign:  # the whole image, and small ones no larger than does them good
        side = int(np.median(np.minimum(images.index["height"], images.index["width"])))
        small = predictor.network and predictor.network.takes_any_size and side <= 64
        crop = Crop(128 if small else crop.size, 1.0, crop.interpolation, "stretch", dataset.levels)
    features = features_of(for_job(predictor, "rough", len(images)).scorer, images, crop)
    labels = _label_texts(dataset, images)
    findings = [*_outliers(images, labels, features), *_duplicates(images, labels, features)]
    findings += _wrong_labels(dataset, images, labels, features)  # last, since it takes the features over
    findings.sort(key=lambda finding: (-finding.score, finding.path))
    _write(folder, findings, dataset, images, str(model) if isinstance(model, str | Path) else "the model")
    return findings


def _label_texts(dataset: Dataset, images: Split) -> list[str]:
    sets = images.tag_sets or [[i] for i in range(images.classes)]
    texts = ["; ".join(dataset.class_ids[i] for i in tags) for tags in sets]
    return [texts[label] for label in images.index["label"]]


def _wrong_labels(dataset: Dataset, images: Split, labels: list[str], features: np.ndarray) -> Iterator[Finding]:
    """By how improbable the label is, for heads that have seen neither the image nor its near-copies.

    The heads are fitted twice, the second time without the images that the first doubted most.
    """
    task, folds = dataset.task, folds_of(images.groups, images.index["label"])
    problem = Problem.of(features, images.targets, task)
    heads = CrossValidation.of(problem, folds, 0.1)
    heads = heads.with_best_penalty() if len(images) * images.classes <= _CELLS // 16 else heads
    parts = np.array_split(np.arange(len(images)), len(images) * images.classes // _CELLS + 1)

    def doubts(heads: CrossValidation) -> Iterator[tuple[int, float, np.ndarray]]:
        for rows in parts:
            found, targets = task.probabilities(heads.logits_of(rows)), images.targets(rows) > 0
            answers, doubt = task.chosen(found, None), np.abs(found - targets).max(1)
            for i in np.flatnonzero((answers != targets).any(1)):
                yield int(rows[i]), float(doubt[i]), np.flatnonzero(answers[i])

    trusted = np.ones(len(images), bool)
    trusted[[row for row, doubt, _ in doubts(heads) if doubt > _DISTRUST]] = False
    for row, doubt, likelier in doubts(CrossValidation.of(problem, folds, heads.penalty, heads, trusted)):
        suggestion = "; ".join(dataset.class_ids[i] for i in likelier)
        yield Finding(images.name_array[row], labels[row], "label", suggestion, doubt, (row,))


def _duplicates(images: Split, labels: list[str], features: np.ndarray) -> Iterator[Finding]:
    """A copy under another label is a sure mistake. Others only count twice, and so come after doubtful labels.

    A group may hold mere look-alikes, which a split can afford and a list of what to delete cannot. Features tell.
    """
    units = unit_vectors(features - features.mean(0))
    earlier: dict[int, deque[int]] = defaultdict(lambda: deque(maxlen=_GROUP_MEMBERS))
    for row in np.argsort(images.name_array, kind="stable").tolist():
        if others := list(earlier[images.groups[row]]):
            cosines = units[others] @ units[row]
            twin = others[cosines.argmax()]
            exact = images.identities[row] == images.identities[twin]
            if exact or cosines.max() >= _SAME:
                score = (1.0 if labels[row] != labels[twin] else 0.5) if exact else 0.4
                name, original = images.name_array[[row, twin]]
                yield Finding(name, labels[row], "duplicate", original, score, (row, twin))
        earlier[images.groups[row]].append(row)


def _outliers(images: Split, labels: list[str], features: np.ndarray) -> Iterator[Finding]:
    """By the mean cosine to the nearest images outside its own group."""
    units = unit_vectors(features)
    others, groups = units[:_REFERENCES], images.groups  # the images come in a random order
    nearest, likeness = min(_NEIGHBOURS, len(others) - 1), np.zeros(len(units))
    for rows in np.array_split(np.arange(len(units)), len(units) * len(others) // _CELLS + 1):
        cosines = np.where(groups[rows, None] == groups[: len(others)], 0, units[rows] @ others.T)
        likeness[rows] = np.partition(cosines, -nearest)[:, -nearest:].mean(1)
    middle = np.median(likeness)
    strays = (middle - likeness) / (1.4826 * np.median(np.abs(likeness - middle)) + 1e-6)
    for row in np.flatnonzero(strays > _STRAY).tolist():
        yield Finding(images.name_array[row], labels[row], "outlier", "", float(1 - 0.6 * _STRAY / strays[row]), (row,))


def _write(folder: Path, findings: list[Finding], dataset: Dataset, images: Split, model: str) -> None:
    shown = {
        problem: [
            (finding, [pages.picture_of(images, row, dataset.levels) for row in finding.rows])
            for finding in [finding for finding in findings if finding.problem == problem][:_SHOWN]
        ]
        for problem in ("label", "duplicate", "outlier")
    }
    counts = Counter(finding.problem for finding in findings)
    page = pages.render(
        "audit.html", title=Path(dataset.title).name, images=len(images), model=model, counts=counts, shown=shown
    )
    with files.staged_folder(folder) as draft:
        (draft / "audit.html").write_text(page, "utf-8")
        with (draft / "audit.csv").open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file)
            table.writerow(COLUMNS)
            table.writerows([*(as_text(getattr(f, name)) for name in COLUMNS[:-1]), f"{f.score:.4f}"] for f in findings)
