"""One function for each command. Each imports what it needs, so that no command waits for another's libraries."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras_resnet
from keras_resnet.support import files
from keras_resnet.support.console import printable, say
from keras_resnet.support.errors import ExportFailed, UserError


def _print_table(rows: Iterable[Sequence[object]], text_columns: Sequence[int] = (0,)) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.ljust(w) if i in text_columns else cell.rjust(w)
            for i, (cell, w) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(padded).rstrip())


def _print_score(score: dict[str, Any]) -> None:
    print(f"top-1 {score['top1']:.2%}, top-5 {score['top5']:.2%} on {score['count']:,} images ({score['split']})")


def _print_run(folder: files.PathLike) -> None:
    for score in keras_resnet.read_run(folder).get("results", {}).values():
        _print_score(score)
    say(f"Report: {Path(folder) / 'report.html'}")


def _print_export(report: dict[str, Any]) -> None:
    def percent(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    rows = [
        ("artifact", "agreement", "accuracy", "size", "latency"),
        ("source model", "", percent(report["source_accuracy"]), "", ""),
    ]
    for name, a in report["artifacts"].items():
        figures = (
            (percent(a["agreement"]), percent(a["accuracy"]), f"{a['bytes'] / 1e6:.1f} MB", f"{a['latency_ms']:.1f} ms")
            if "bytes" in a
            else ("-",) * 4
        )
        rows.append((a["path"] or f"{name} (failed)", *figures))
    _print_table(rows)
    print(f"Verified on {report['images']['count']} {report['images']['from']} images")


def demo(out: str, **options: Any) -> None:
    from keras_resnet.cli.demo import run_demo

    report = run_demo(Path(out).expanduser(), **options)
    _print_run(Path(out) / "run")
    _print_export(report)


def prepare(**options: Any) -> None:
    data = keras_resnet.prepare(**options)
    _print_table([("class", *data.splits), *((name, *counts.values()) for name, counts in data.class_counts().items())])
    for line in data.describe(examples=20):
        print(printable(line))


def train(**options: Any) -> None:
    keras_resnet.train(**options)
    _print_run(options["out"])


def tune(search: Sequence[tuple[str, list[Any]]] = (), **options: Any) -> None:
    winner = keras_resnet.tune(space=dict(search), **options)
    say(f"The best trial, {winner['run']}, has a validation accuracy of {winner['val_accuracy']:.2%}. Its command:")
    print(winner["command"])


def evaluate(as_json: bool = False, **options: Any) -> None:
    score = keras_resnet.evaluate(**options).summary()
    if as_json:
        print(json.dumps(score))
    else:
        _print_score(score)


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def predict(model: Any, form: str = "text", heatmaps: str | None = None, **options: Any) -> int:
    if heatmaps:
        from keras_resnet.inference.predictors import open_classifier

        files.require_empty(Path(heatmaps))
        model = open_classifier(model, options.get("pixel_max"))
    table, failed = csv.writer(sys.stdout), 0
    readable: list[str] = []
    for result in keras_resnet.predict(model, **options):
        if result.error:
            say(f"keras-resnet: error: {result.path}: {result.error}")
            failed += 1
            continue
        pairs = list(zip(result.labels, result.scores, strict=True))
        if form == "json":
            print(json.dumps({key: getattr(result, key) for key in ("path", "labels", "scores", "class_ids")}))
        elif form == "csv":
            if not readable:
                table.writerow(["path", *(f"{word}{i + 1}" for i in range(len(pairs)) for word in ("label", "score"))])
            table.writerow(
                [_as_text(result.path), *(cell for name, p in pairs for cell in (_as_text(name), f"{p:.6f}"))]
            )
        else:
            print(printable(f"{result.path}: " + ", ".join(f"{name} {p:.1%}" for name, p in pairs)))
        readable.append(result.path)
    if heatmaps and readable:
        from keras_resnet.insight.heatmaps import write_heatmaps

        write_heatmaps(model, readable, Path(heatmaps))
    return int(failed > 0)


def export(labels: str | None = None, **options: Any) -> None:
    if labels:
        try:
            options["class_ids"] = [
                line.strip() for line in Path(labels).read_text("utf-8-sig").splitlines() if line.strip()
            ]
        except UnicodeDecodeError:
            raise UserError(f"{labels} is not UTF-8 text") from None
    try:
        _print_export(keras_resnet.export(**options))
    except ExportFailed as error:
        _print_export(error.report)
        raise


def models() -> None:
    from keras_resnet.models.cost import listed_costs
    from keras_resnet.models.pretrained.checkpoints import checkpoints_of

    rows = [("model", "input", "parameters", "multiply-adds", "weights (ImageNet top-1)")]
    for name, cost in listed_costs().items():
        weights = ", ".join(f"{c.name.partition('.')[2]} ({c.top1:.1f}%)" for c in checkpoints_of(name))
        rows.append((name, str(cost.image_size), f"{cost.parameters:,}", f"{cost.multiply_adds / 1e9:.2f}e9", weights))
    _print_table(rows, text_columns=(0, 4))
