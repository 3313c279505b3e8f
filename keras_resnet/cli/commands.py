"""One function for each command. Each imports what it needs, so that no command waits for another's libraries."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras_resnet
from keras_resnet.cli.printing import print_export, print_run, print_score, print_table
from keras_resnet.support import files
from keras_resnet.support.console import as_text, printable, say
from keras_resnet.support.errors import ExportFailed


def demo(out: str, **options: Any) -> None:
    from keras_resnet.cli.demo import run_demo

    report = run_demo(Path(out).expanduser(), **options)
    print_run(Path(out) / "run")
    print_export(report)


def prepare(**options: Any) -> None:
    data = keras_resnet.prepare(**options)
    print_table([("class", *data.splits), *((name, *counts.values()) for name, counts in data.class_counts().items())])
    for line in data.describe(examples=20):
        print(printable(line))


def train(**options: Any) -> None:
    keras_resnet.train(**options)
    print_run(options["out"])


def tune(search: Sequence[tuple[str, list[Any]]] = (), **options: Any) -> None:
    winner = keras_resnet.tune(space=dict(search), **options)
    score = "{:.1%} (95% interval {:.1%} to {:.1%}, as the best of several)".format(
        winner["val_accuracy"], *winner["interval"]
    )
    say(f"The best trial, {winner['run']}, scores {score} on the validation split. Its command:")
    print(winner["command"])


def evaluate(as_json: bool = False, **options: Any) -> None:
    scored = keras_resnet.evaluate(**options)
    score = scored.summary()
    if as_json:
        print(json.dumps(score))
    else:
        print_score(score, len(scored.class_ids), each_class=True)


def predict(model: Any, form: str = "text", heatmaps: str | None = None, **options: Any) -> int:
    if heatmaps:
        from keras_resnet.inference.classifier import open_classifier

        files.require_empty(Path(heatmaps))
        model = open_classifier(model, **{name: options.get(name) for name in ("pixel_max", "multi_label", "fit")})
    table, failed = csv.writer(sys.stdout), 0
    readable: list[str] = []
    for result in keras_resnet.predict(model, **options):
        if result.error:
            say(f"keras-resnet: error: {result.path}: {result.error}")
            failed += 1
            continue
        more: dict[str, Any] = {"unfamiliar": result.unfamiliar} | (
            {} if result.chosen is None else {"chosen": result.chosen}
        )
        pairs, path = list(zip(result.labels, result.scores, strict=True)), str(result.path)
        if form == "json":
            print(json.dumps({key: getattr(result, key) for key in ("path", "labels", "scores", "class_ids")} | more))
        elif form == "csv":
            pairs = pairs[: options.get("top", 5)]
            if not readable:
                table.writerow(
                    ["path", *(f"{word}{i + 1}" for i in range(len(pairs)) for word in ("label", "score")), *more]
                )
            cells = [cell for name, p in pairs for cell in (as_text(name), f"{p:.6f}")] + [
                str(result.unfamiliar).lower()
            ]
            table.writerow(
                [as_text(path), *cells, *([] if result.chosen is None else [as_text("; ".join(result.chosen))])]
            )
        else:
            told = ", ".join(f"{name} {p:.1%}" for name, p in pairs if result.chosen is None or name in result.chosen)
            print(printable(f"{path}: {told or 'no tag'}{' (unfamiliar)' * result.unfamiliar}"))
        readable.append(path)
    if heatmaps and readable:
        from keras_resnet.insight.heatmaps import write_heatmaps

        write_heatmaps(model, readable, Path(heatmaps))
    return int(failed > 0)


def embed(model: str, images: list[str], out: str, **options: Any) -> int:
    import numpy as np

    from keras_resnet.inference import prediction

    files.require_new(path := Path(out).expanduser())
    found = list(prediction.embeddings(model, prediction.gather(images), **options))
    for name, problem in found:
        if isinstance(problem, str):
            say(f"keras-resnet: error: {name}: {problem}")
    if readable := [(name, features) for name, features in found if not isinstance(features, str)]:
        paths, embeddings = zip(*readable, strict=True)
        with files.staged(path) as draft, draft.open("wb") as file:
            np.savez(file, paths=paths, embeddings=np.array(embeddings, np.float32))
        print(printable(f"{len(paths):,} images of {len(embeddings[0]):,} numbers each in {path}"))
    return int(len(readable) < len(found))


def audit(**options: Any) -> None:
    counts = Counter(finding.problem for finding in keras_resnet.audit(**options))
    print("{label:,} doubtful labels, {duplicate:,} copies and near-copies, {outlier:,} outliers".format_map(counts))
    say(f"Pictures: {Path(options['out']) / 'audit.html'}")


def export(labels: str | None = None, **options: Any) -> None:
    if labels:
        from keras_resnet.data.sources.grids import text_of

        options["class_ids"] = [
            line.strip() for line in text_of(Path(labels).read_bytes()).splitlines() if line.strip()
        ]
    try:
        print_export(keras_resnet.export(**options))
    except ExportFailed as error:
        print_export(error.report)
        raise


def models() -> None:
    from keras_resnet.models.cost import listed_costs
    from keras_resnet.models.pretrained.checkpoints import checkpoints_of

    rows = [("model", "input", "parameters", "multiply-adds", "weights (ImageNet top-1)")]
    for name, cost in listed_costs().items():
        weights = ", ".join(f"{c.name.partition('.')[2]} ({c.top1:.1f}%)" for c in checkpoints_of(name))
        rows.append((name, str(cost.image_size), f"{cost.parameters:,}", f"{cost.multiply_adds / 1e9:.2f}e9", weights))
    print_table(rows, text_columns=(0, 4))
