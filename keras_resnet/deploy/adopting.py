"""Finds out what a model that we did not train leaves unsaid: its classes, its levels, and how it saw its images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_resnet.data.dataset import Dataset
from keras_resnet.deploy.samples import choose_samples
from keras_resnet.images.crop import FITS, Crop
from keras_resnet.inference.classifier import Classifier
from keras_resnet.inference.predictors import batch_size_for
from keras_resnet.inference.unseen import Choice
from keras_resnet.support.console import say
from keras_resnet.support.errors import UserError

_IMAGES = 150  # that each fit is tried on


def named(classifier: Classifier, class_ids: Sequence[str] | None) -> Classifier:
    """A model that knows its classes may have them renamed, and not reordered."""
    if class_ids is None:
        return classifier
    description = classifier.description.with_classes(class_ids)
    for own in (classifier.class_ids, classifier.class_names) if classifier.class_ids else ():
        places = {name: i for i, name in enumerate(own or ())}
        for i, name in enumerate(description.class_ids or ()):
            if own and name in places and own[i] != name:
                raise UserError(
                    f"the labels have {name!r} in place {i + 1}, and the model has it in place {places[name] + 1}; "
                    "leave them out, since it knows its classes, or keep its order"
                )
    return replace(classifier, description=description)


def with_data_classes(classifier: Classifier, data: Dataset) -> Classifier:
    """A model that does not know its classes takes those of its data, whose sorted order Keras's loaders use too."""
    if classifier.description.is_foreign and not classifier.crop.levels:
        classifier = classifier.described(crop=replace(classifier.crop, levels=data.levels))
    if classifier.class_ids is None and len(data.class_ids) == classifier.description.classes:
        return classifier.described(class_ids=data.class_ids)
    return classifier


def with_measured_fit(classifier: Classifier, choice: Choice | None) -> Classifier:
    """With the fit under which its loss on labelled images is lowest."""
    if not classifier.description.crop_is_a_guess:
        return classifier
    given, task = classifier.crop, classifier.task
    crops = [given, *(Crop(given.size, 1.0, "bilinear", fit, given.levels) for fit in reversed(FITS))]
    scorer, size = classifier.folded_scorer(), batch_size_for(given)
    found: dict[Crop, tuple[float, float]] = {}
    for crop in dict.fromkeys([crops[2], *crops]) if choice else ():  # of equals, stretching is Keras's own way
        samples = choose_samples(replace(classifier.description, crop=crop), choice, _IMAGES, with_ranges=False)  # type: ignore[arg-type]
        if samples.targets is None:
            break
        pixels = np.split(samples.pixels, range(size, len(samples.pixels), size))
        logits = task.logits(np.concatenate([scorer(batch).probabilities for batch in pixels]))
        found[crop] = task.loss(samples.targets, logits).mean(), task.accuracy(samples.targets, logits).mean()
    if not found:
        say(
            f"Assuming the fit {given.fit!r}, since no labelled images show how the model was trained. If they were "
            "stretched, as image_dataset_from_directory does, pass --fit stretch"
        )
        return classifier
    best = min(found, key=lambda crop: found[crop][0])
    tried = ", ".join(
        f"{crop.fit}{f' {crop.fraction:g}' if crop.fit == 'centre' else ''} {loss:.3f} ({accuracy:.1%} right)"
        for crop, (loss, accuracy) in found.items()
    )
    say(f"Chose the fit {best.fit!r} by the model's loss: {tried}. --fit sets another")
    return classifier.described(crop=best, crop_is_a_guess=False)
