"""A run's report: one HTML file without scripts, in which names are always text."""

import base64
import io
from collections import Counter
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_resnet.data.dataset import Dataset
from keras_resnet.images.decoding import Crop
from keras_resnet.inference.evaluation import Evaluation
from keras_resnet.support import files
from keras_resnet.training.runs import Row

_MATRIX_CLASSES = 20  # above it, only the list of the commonest confusions stays readable
_SHOWN = 24
_WIDTH, _HEIGHT = 400, 200


def write_report(path: Path, record: dict[str, Any], data: Dataset, scored: Evaluation) -> None:
    names, split = data.class_names, data.splits[scored.split]
    names = [
        name if name == class_id else f"{name} ({class_id})"
        for name, class_id in zip(names, data.class_ids, strict=True)
    ]
    wrong = np.flatnonzero(scored.ranks > 0)
    totals = np.bincount(scored.labels, minlength=len(names))
    right = totals - np.bincount(scored.labels[wrong], minlength=len(names))
    pairs = Counter(zip(scored.labels.tolist(), scored.predicted.tolist(), strict=True))
    confusions = [(names[a], names[b], n, n / totals[a]) for (a, b), n in pairs.most_common() if a != b]
    mistakes = [
        {
            "picture": _thumbnail(split.read(scored.rows[i])),
            "name": split.names[scored.rows[i]],
            "label": names[scored.labels[i]],
            "predicted": names[scored.predicted[i]],
            "confidence": scored.confidence[i],
        }
        for i in wrong[np.argsort(scored.label_probability[wrong], kind="stable")[:_SHOWN]]
    ]
    small = range(len(names) if len(names) <= _MATRIX_CLASSES else 0)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = "{:.1%}".format
    template = environment.from_string((package_files("keras_resnet") / "assets" / "report.html").read_text("utf-8"))
    page = template.render(
        record,
        split=scored.split,
        charts=[_chart(record["history"], measure) for measure in ("accuracy", "loss")],
        classes=sorted((right[i] / totals[i], names[i], right[i], totals[i]) for i in np.flatnonzero(totals)),
        matrix=[(names[a], [(pairs[a, b], pairs[a, b] / max(totals[a], 1)) for b in small]) for a in small],
        confusions=confusions[:_SHOWN],
        mistakes=mistakes,
        shown=_SHOWN,
    )
    files.write_text(path, page)


def _thumbnail(data: bytes) -> str:
    buffer = io.BytesIO()
    Image.fromarray(Crop(144, 1.0, "bicubic").pixels(data)).save(buffer, "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()


def _chart(history: list[Row], measure: str) -> dict[str, Any]:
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
        "epochs": len(history),
        "ticks": [
            (_HEIGHT * (1 - i / 4), f"{i / 4:.0%}" if measure == "accuracy" else f"{top * i / 4:.3g}") for i in range(5)
        ],
        "lines": {
            name: [(round(_WIDTH * i / last, 1), round(_HEIGHT * (1 - min(value / top, 1)), 1)) for i, value in points]
            for name, points in series.items()
            if points
        },
    }
