"""ImageNet's thousand classes, in the order of sorted WordNet ids that all pretrained weights use."""

from collections import Counter
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from keras_resnet.support.errors import UserError, check_range


@cache
def classes() -> dict[str, str]:
    """The name of each WordNet id. Names are not unique."""
    text = (files("keras_resnet") / "assets" / "imagenet_classes.txt").read_text("utf-8")
    return dict(line.split() for line in text.splitlines())


def display_names(class_ids: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(classes().get(class_id, class_id) for class_id in class_ids)


def preprocess_input(x: Any, data_format: str | None = None) -> Any:
    """Returns `x` unchanged: the models take RGB in 0-255 and normalise it themselves."""
    return x


def decode_predictions(preds: Any, top: int = 5) -> list[list[tuple[str, str, float]]]:
    """The best `top` (WordNet id, name, score) for each row of `preds`, which is `[batch, 1000]`."""
    scores = np.asarray(preds)
    if scores.ndim != 2 or scores.shape[1] != 1000:
        raise UserError(f"preds must have the shape (batch, 1000); received {scores.shape}")
    check_range("top", top, 1, 1000, whole=True)
    ids, names = list(classes()), list(classes().values())
    return [[(ids[i], names[i], float(row[i])) for i in np.argsort(-row, kind="stable")[:top]] for row in scores]


def distinct(names: dict[int, str]) -> dict[int, str]:
    """Class ids from names that may repeat, as ImageNet's two cranes do."""
    repeated = Counter(names.values())
    return {i: name if repeated[name] == 1 else f"{name} ({i})" for i, name in names.items()}
