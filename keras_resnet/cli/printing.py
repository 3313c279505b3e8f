"""Results as text."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras_resnet
from keras_resnet.support import files
from keras_resnet.support.console import printable, say

_LISTED_CLASSES = 30


def print_table(rows: Iterable[Sequence[object]], text_columns: Sequence[int] = (0,)) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.ljust(w) if i in text_columns else cell.rjust(w)
            for i, (cell, w) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(padded).rstrip())


def print_score(score: dict[str, Any], classes: int, each_class: bool = False) -> None:
    from keras_resnet.insight import verdicts

    for line in verdicts.lines(score, classes):
        print(printable(line))
    if each_class:
        worst_first = sorted(score["classes"].items(), key=lambda item: (not item[1]["count"], item[1]["f1"]))
        rows = [
            (name, *(f"{figures[key]:.1%}" for key in ("precision", "recall", "f1")), f"{figures['count']:,}")
            for name, figures in worst_first[:_LISTED_CLASSES]
        ]
        print_table([("class", "precision", "recall", "F1", "images"), *rows])
        if len(worst_first) > len(rows):
            print(f"and {len(worst_first) - len(rows):,} better ones, which --json has")


def print_run(folder: files.PathLike) -> None:
    from keras_resnet.insight import verdicts

    record = keras_resnet.read_run(folder)
    scores = list(record.get("results", {}).values())
    for score in scores:
        print_score(score, record["data"]["classes"])
    if scores and (line := verdicts.neglect(scores[0], record["recipe"].get("balance", False))):
        print(printable(line))
    say(f"Report: {Path(folder) / 'report.html'}")


def print_export(report: dict[str, Any]) -> None:
    def percent(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    rows = [
        ("artifact", "agreement", "mAP" if report["task"] == "multi-label" else "accuracy", "size", "latency"),
        ("source model", "", percent(report["source_accuracy"]), "", ""),
    ]
    for name, a in report["artifacts"].items():
        figures = (
            (percent(a["agreement"]), percent(a["accuracy"]), f"{a['bytes'] / 1e6:.1f} MB", f"{a['latency_ms']:.1f} ms")
            if "bytes" in a
            else ("-",) * 4
        )
        rows.append((a["path"] or f"{name} (not published)", *figures))
    print_table(rows)
    if any(artifact["path"] for artifact in report["artifacts"].values()):
        print(f"Verified on {report['images']['count']} {report['images']['from']} images")
