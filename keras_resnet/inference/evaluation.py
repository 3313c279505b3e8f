"""`evaluate`: the figures of any model, on images that it was not trained on."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from keras_resnet.data import remarks
from keras_resnet.data.dataset import Dataset
from keras_resnet.data.opening import Source, examine
from keras_resnet.data.sources.options import SourceOptions
from keras_resnet.data.split import Split
from keras_resnet.data.store.assembling import refuse_unreadable
from keras_resnet.images import decoding
from keras_resnet.inference.answers import Answers
from keras_resnet.inference.description import Description
from keras_resnet.inference.metrics import Evaluation, evaluation_of
from keras_resnet.inference.predictors import Model, Predictor, for_job, open_predictor, score_all
from keras_resnet.inference.unseen import choose_split
from keras_resnet.inference.views import VIEWS
from keras_resnet.support.console import progress, say
from keras_resnet.support.errors import UserError, check_choice, some
from keras_resnet.tasks import MULTI_LABEL


def evaluate(
    model: Model,
    data: Source,
    split: str | None = None,
    views: str = "centre",
    precision: str = "auto",
    pixel_max: float | None = None,
    fit: str | None = None,
    **options: Any,
) -> Evaluation:
    """Scores `model` on the validation split of `data`, else on its test split, or on the one named.

    Images that the model was trained on are left out, unless `split` is "train". Without splits, all others count.

    Args:
        views: "centre", or the paper's "ten-crop" or "multi-scale" testing.
        precision: "float32" never uses bfloat16 or int8, which "auto" does on large jobs for all but close calls.
        pixel_max, fit: see `Classifier.from_model`, which `multi_label` goes to as well.
        options: those of `SourceOptions`.
    """
    check_choice("views", views, VIEWS)
    reading = SourceOptions.of(options)
    predictor = open_predictor(model, pixel_max=pixel_max, multi_label=reading.multi_label, fit=fit)
    if views == "multi-scale" and not (predictor.network and predictor.network.takes_any_size):
        raise UserError(
            "multi-scale testing needs a run, a .keras file or a pretrained name that ends in global pooling"
        )
    reading = replace(reading, multi_label=predictor.description.task == MULTI_LABEL)
    with examine(data, reading, training_records=split is not None) as examined:
        choice = choose_split(examined, predictor.description, split)
        dataset, count = choice.dataset, len(choice.dataset.splits[choice.name])
        if not count:
            raise UserError(
                f"the model was trained on all {choice.seen:,} of these images of {dataset.title}; give new ones, or "
                "pass --split train to score it on what it has seen"
            )
        left_out = f", without the {choice.seen:,} that the model was trained on" if choice.seen else ""
        say(". ".join([f"Evaluating on {count:,} images of {dataset.title}{left_out}", *dataset.reading]))
        for line in remarks.lines(dataset.remarks, 5):
            say(line)
        if predictor.description.is_foreign and not predictor.crop.levels:
            crop = replace(predictor.crop, levels=dataset.levels)
            predictor = replace(predictor, description=replace(predictor.description, crop=crop))
        predictor = for_job(predictor, precision, count * (1 if views == "centre" else 10))
        return replace(score_split(predictor, dataset, choice.name, views), seen=choice.seen)


def answers_for(predictor: Predictor, split: Split, views: str = "centre") -> Iterator[tuple[int, Answers | str]]:
    """Each row with its answers, or with the reason why it is unreadable."""
    crop = predictor.crop

    def crops(row: int) -> list[np.ndarray]:
        return VIEWS[views](decoding.decode(split.read(row), crop.levels), crop)

    for row, answers in progress("Evaluating", len(split), iterable=score_all(predictor, range(len(split)), crops)):
        if not isinstance(answers, str) and not np.isfinite(answers.probabilities).all():
            raise UserError(
                f"the model's scores for {split.name_array[row]} are not numbers; its training has diverged"
            )
        yield row, answers


def score_split(predictor: Predictor, dataset: Dataset, name: str, views: str = "centre") -> Evaluation:
    return judge(predictor.description, dataset, name, answers_for(predictor, dataset.splits[name], views))


def judge(
    description: Description, dataset: Dataset, name: str, answers: Iterator[tuple[int, Answers | str]]
) -> Evaluation:
    split, numbers = dataset.splits[name], model_numbers(description, dataset, name)
    rows: list[int] = []
    unreadable: list[str] = []

    def scored() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for row, found in answers:
            if isinstance(found, str):
                unreadable.append(f"{split.name_array[row]}: {found}")
                continue
            targets = np.zeros(description.classes, np.float32)
            targets[numbers[split.memberships(slice(row, row + 1))[1]]] = 1
            rows.append(row)
            yield targets, found.probabilities
        refuse_unreadable(len(unreadable), len(rows), unreadable, dataset.title)
        for line in unreadable:
            say(f"Skipped {line}")

    if description.class_ids is None:
        description = description.with_classes(dataset.class_ids)
    return evaluation_of(
        description,
        scored(),
        split=name,
        rows=lambda: np.array(rows),
        groups=lambda: split.groups[rows],
        near_training=lambda: dataset.near_training(name)[rows],
        skipped=lambda: len(unreadable) + dataset.remarks.get("unreadable", {}).get("count", 0),
    )


def model_numbers(description: Description, dataset: Dataset, name: str) -> np.ndarray:
    """The model's number for each class of the dataset. Classes are matched by id, never by position."""
    if dataset.task == MULTI_LABEL != description.task:
        raise UserError(f"the model gives one label for each image, and {dataset.title} has several")
    if description.class_ids is None:
        if description.classes != len(dataset.class_ids):
            raise UserError(
                f"the model has {description.classes} unnamed classes and the data has {len(dataset.class_ids)}; "
                "name them with Classifier.from_model(model, class_ids)"
            )
        return np.arange(description.classes)
    numbers = {class_id: i for i, class_id in enumerate(description.class_ids)}
    present = [dataset.class_ids[i] for i in np.flatnonzero(dataset.splits[name].counts())]
    if unknown := [class_id for class_id in present if class_id not in numbers]:
        raise UserError(f"the model does not know the class {some(unknown)}; it knows {some(description.class_ids)}")
    return np.array([numbers.get(class_id, -1) for class_id in dataset.class_ids])
