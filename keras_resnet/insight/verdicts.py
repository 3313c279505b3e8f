"""A split's figures in plain words. The command line and the report say the same."""

from collections.abc import Iterator
from typing import Any

from keras_resnet.inference.metrics import TOP5_CLASSES, headline_of

Summary = dict[str, Any]
_USUAL_IMAGES = 5  # imaginary ones of each class, that score as the whole split does
_RARE = 3  # times fewer images than the commonest class has
_NEGLECT = 0.1  # by which the balanced accuracy trails the plain one


def measure(summary: Summary) -> str:
    return "top-1" if "top1" in summary else "mean average precision"


def _with_interval(summary: Summary) -> str:
    return "{} {:.1%} (95% interval {:.1%} to {:.1%})".format(
        measure(summary), headline_of(summary), *summary["interval"]
    )


def weakest(summary: Summary) -> tuple[str, dict[str, float]] | None:
    """The class that is found least often, unless all are always found. One miss of one image counts for little."""
    key = "recall" if "top1" in summary else "f1"
    usual = summary["top1" if "top1" in summary else "f1"]
    missed = {name: found for name, found in summary["classes"].items() if found["count"] and found[key] < 1}

    def likely(name: str) -> float:
        count = missed[name]["count"]
        return float((count * missed[name][key] + _USUAL_IMAGES * usual) / (count + _USUAL_IMAGES))

    return (name := min(missed, key=likely), missed[name]) if missed else None


def how_often(figures: dict[str, float]) -> str:
    """Of one class."""
    count = int(figures["count"])
    told = f"found in {figures['recall']:.0%} of its {count:,} image{'s' * (count != 1)}"
    return told + (", too few to judge it by" if count < _USUAL_IMAGES else "")


def lines(summary: Summary, classes: int) -> Iterator[str]:
    """Runs of release 1.0 have the first line's figures alone."""
    basis = summary.get("method") or f"{summary['count']:,} images"
    top5 = f", top-5 {summary['top5']:.1%}" if "top5" in summary and classes >= TOP5_CLASSES else ""
    if "interval" not in summary:
        yield f"top-1 {summary['top1']:.1%}{top5} on {basis} ({summary['split']})"
        return
    yield f"{_with_interval(summary)}{top5} on {basis} ({summary['split']})"
    if "top1" in summary:
        told = "  balanced accuracy {balanced:.1%}; always naming the commonest class scores {baseline:.1%}"
    else:
        told = "  F1 {f1:.1%}; the same scores for all images have a mean average precision of {baseline:.1%}"
    yield told.format_map(summary)
    if found := weakest(summary):
        yield f"  weakest: {found[0]!r}, {how_often(found[1])}"
    if apart := summary.get("without_near_copies"):
        yield f"  without the {summary['near_copies']:,} that have a near-copy in training: {_with_interval(apart)}"
    elif summary["near_copies"]:
        yield "  each of these images has a near-copy in training, so new ones may score far lower"
    if summary["split"] == "train":
        yield "  these are training images, so new ones may score far lower"


def neglect(summary: Summary, balanced_already: bool) -> str | None:
    """Says so if the rare classes fare much worse than the common ones."""
    if balanced_already or "balanced" not in summary or summary["top1"] - summary["balanced"] < _NEGLECT:
        return None
    most = max(figures["count"] for figures in summary["classes"].values())
    rare = {name: f["recall"] for name, f in summary["classes"].items() if 0 < _RARE * f["count"] <= most}
    suffering = sorted((name for name in rare if rare[name] < summary["top1"] - _NEGLECT), key=rare.__getitem__)
    if not suffering:
        return None
    named = ", ".join(f"{name!r} is found {rare[name]:.0%} of the time" for name in suffering[:3])
    return f"Rare classes suffer: {named}. --balance makes them count as much as the common ones"
