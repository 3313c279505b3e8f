"""A run's report."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnet.data.feed.batches import EvaluationCrops, TrainingBatches
from keras_resnet.data.split import Split
from keras_resnet.inference.metrics import TOP5_CLASSES, ClassEvaluation, Evaluation, TagEvaluation, headline_of
from keras_resnet.insight import pages, thresholds, verdicts
from keras_resnet.support import files, imagenet

Row = dict[str, Any]
_MATRIX_CLASSES = 20  # above it, only the list of the commonest confusions stays readable
_SHOWN = 24
_TRAINING_IMAGES = 12
_WIDTH, _HEIGHT = 400, 200
_PHASES = {"head": "the head alone", "last": "the last stage", "late": "the last two stages", "all": "every layer"}


def write_report(path: Path, record: Row, scored: Evaluation, images: Split, batches: TrainingBatches) -> None:
    """`scored` is of `images`, and is what the tables and pictures show."""
    shown_as = dict(zip(scored.class_ids, imagenet.display_names(tuple(scored.class_ids)), strict=True))
    shown_as = {class_id: name if name == class_id else f"{name} ({class_id})" for class_id, name in shown_as.items()}
    names, estimate = list(shown_as.values()), record["results"][scored.split]
    by_recall = sorted(
        scored.classes.items(), key=lambda item: (not item[1]["count"], item[1]["recall"], item[1]["f1"])
    )
    page = pages.render(
        "report.html",
        **record,
        split=scored.split,
        basis=f"{scored.count:,} cross-validated images"
        if "cross-validated" in estimate.get("method", "")
        else f"{scored.count:,} {scored.split} images",
        estimate=estimate,
        measure=verdicts.measure(estimate),
        headline_of=headline_of,
        weakest=verdicts.weakest(estimate),
        how_often=verdicts.how_often,
        neglect=verdicts.neglect(estimate, record["recipe"]["balance"]),
        with_top5=len(names) >= TOP5_CLASSES and "top5" in estimate,
        kept_weights=_kept(record),
        charts=[_chart(record, measure) for measure in ("accuracy", "loss")] if len(record["history"]) > 1 else [],
        classes=[(shown_as[class_id], figures) for class_id, figures in by_recall],
        alarms=thresholds.alarms(scored, names),
        referrals=thresholds.referrals(scored),
        seen_as=_training_images(batches, names, varied=record["kept"] != "head"),
        mistakes=[
            {
                "picture": pages.picture_of(images, scored.rows[i], batches.crop.levels),
                "name": images.name_array[scored.rows[i]],
                **told,
            }
            for i, told in _mistakes(scored, names)
        ],
        shown=_SHOWN,
        **_confusions(scored, names),
    )
    files.write_text(path, page)


def _kept(record: Row) -> str:
    kept, last = record["kept"], record["history"][-1]
    if kept == "train":
        return f"The model has the weights of the last epoch, {last['epoch']}."
    if kept == last["phase"]:
        more = "" if kept == "head" else f", to its last epoch, {last['epoch']}"
        return f"The model is the pretrained network after training {_PHASES[kept]}{more}."
    return (
        f"The model is the pretrained network with a new head. Training {_PHASES[last['phase']]} did clearly worse, "
        "and was discarded: the curves after their first point are of that."
    )


def _training_images(batches: TrainingBatches, names: list[str], varied: bool) -> list[Row]:
    if varied:
        pixels, targets = batches.batch(0, 0, max(batches.batch_size // _TRAINING_IMAGES, 1))
    else:
        rows = np.arange(min(len(batches.split), _TRAINING_IMAGES))
        pixels, targets = EvaluationCrops(batches.split, batches.crop, keep=False)[rows], batches.split.targets(rows)
    return [
        {"picture": pages.picture(image), "label": ", ".join(names[i] for i in np.flatnonzero(own)) or "no tag"}
        for image, own in zip(pixels[:_TRAINING_IMAGES], targets, strict=False)
    ]


def _mistakes(scored: Evaluation, names: list[str]) -> list[tuple[int, Row]]:
    """The worst first, each with its label and the answer."""
    if isinstance(scored, TagEvaluation):
        wrong = np.flatnonzero((scored.targets != scored.chosen).any(1))
    else:
        assert isinstance(scored, ClassEvaluation)
        wrong = np.flatnonzero(scored.ranks > 0)

    def told(i: int) -> Row:
        if isinstance(scored, ClassEvaluation):
            return {
                "label": names[scored.labels[i]],
                "answer": f"{names[scored.predicted[i]]} ({scored.confidence[i]:.0%})",
            }
        label, answer = (
            ", ".join(names[t] for t in np.flatnonzero(tags[i])) or "no tag" for tags in (scored.targets, scored.chosen)
        )
        return {"label": label, "answer": answer}

    return [(i, told(i)) for i in wrong[np.argsort(-scored.losses[wrong], kind="stable")[:_SHOWN]]]


def _confusions(scored: Evaluation, names: list[str]) -> Row:
    if not isinstance(scored, ClassEvaluation):
        return {"matrix": [], "confusions": []}
    totals = np.bincount(scored.labels, minlength=len(names))
    pairs = Counter(zip(scored.labels.tolist(), scored.predicted.tolist(), strict=True))
    small = range(len(names) if len(names) <= _MATRIX_CLASSES else 0)
    return {
        "matrix": [(names[a], [(pairs[a, b], pairs[a, b] / max(totals[a], 1)) for b in small]) for a in small],
        "confusions": [(names[a], names[b], n, n / totals[a]) for (a, b), n in pairs.most_common() if a != b][:_SHOWN],
    }


def _chart(record: Row, measure: str) -> Row:
    history = record["history"]
    series = {
        name: [(i, row[key]) for i, row in enumerate(history) if np.isfinite(row.get(key, np.nan))]
        for name, key in (("training", measure), ("validation", f"val_{measure}"), ("test", f"test_{measure}"))
    }
    values = [value for points in series.values() for _, value in points]
    # The first epochs' validation loss can be huge, and would flatten all the rest.
    top = 1.0 if measure == "accuracy" else min(max(values), 3 * max(value for _, value in series["training"])) or 1.0
    last = max(len(history) - 1, 1)
    return {
        "title": measure.capitalize(),
        "first": "head" if history[0]["phase"] == "head" else "epoch 1",
        "last": f"epoch {history[-1]['epoch']}",
        "ticks": [
            (_HEIGHT * (1 - i / 4), f"{i / 4:.0%}" if measure == "accuracy" else f"{top * i / 4:.3g}") for i in range(5)
        ],
        "lines": {
            name: [(round(_WIDTH * i / last, 1), round(_HEIGHT * (1 - min(value / top, 1)), 1)) for i, value in points]
            for name, points in series.items()
            if points
        },
    }
