"""Which images of a source may judge a model: never those that it was trained on."""

from dataclasses import dataclass, replace

import numpy as np

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.opening import Examined
from keras_resnet.data.sources.catalog import SPLITS
from keras_resnet.data.sources.splits import mentioned
from keras_resnet.data.split import Split
from keras_resnet.data.store.seen import Seen
from keras_resnet.images import decoding
from keras_resnet.images.levels import is_deep
from keras_resnet.inference.description import Description
from keras_resnet.support.errors import UserError

_SURVEYED_TRAINING = 20_000  # images, up to which a training split is read just to find near-copies in the others


@dataclass(frozen=True)
class Choice:
    """The split `name` of `dataset`, without the images that were `left_out` as seen. It may have become empty."""

    dataset: Dataset
    name: str
    left_out: Split | None = None

    @property
    def seen(self) -> int:
        return len(self.left_out or ())


def choose_split(examined: Examined, description: Description, wanted: str | None) -> Choice:
    """Validation, else test, else the only split, unless one is `wanted`. "train" is what the model was trained on.

    If the model was trained on part of a source's training images, the rest of them are its validation split.
    """
    dataset, seen = examined.originals(), description.seen
    if not seen.complete:
        raise UserError("this file's list of training images lies in its export; give the file where it lies there")
    sizes, wanted = dataset.sizes, wanted and (mentioned(wanted) or wanted)
    may_divide = bool(seen) and "validation" not in sizes and "train" in sizes and wanted != "test"
    small = len(sizes) > 1 and 0 < sizes.get("train", 0) <= _SURVEYED_TRAINING
    if may_divide or small or seen.version1_keys or _needs_levels(dataset, description):
        dataset = examined.surveyed(SPLITS)
    elif seen and wanted != "train":
        dataset = examined.surveyed([dataset.split_name(wanted)])
    else:
        return Choice(dataset, dataset.split_name(wanted))
    return _without_seen(dataset, seen.in_terms_of(dataset), wanted)


def _needs_levels(dataset: Dataset, description: Description) -> bool:
    """A user's own model has seen deep greyscale as `train_batches` shows it."""
    if not description.is_foreign or description.crop.levels:
        return False
    try:
        return is_deep(decoding.open_image(dataset.split().read(0)))
    except decoding.UnreadableImage:
        return False


def _without_seen(dataset: Dataset, seen: Seen, wanted: str | None) -> Choice:
    splits = dict(dataset.splits)
    known = {name: seen.images.holds(split.identities) for name, split in splits.items()}
    # Where we held the validation split out, another choice of ours is as good; the model's own is the largest.
    redivide = dataset.held_out and known["validation"].any()
    if redivide or ("validation" not in splits and "train" in splits and known["train"].any()):
        pool = splits["train"].joined(splits["validation"]) if redivide else splits["train"]
        trained = seen.images.holds(pool.identities)
        if not trained.all() or "test" not in splits:
            divided = splits | {"train": pool.subset(trained), "validation": pool.subset(~trained)}
            dataset, known["validation"] = replace(dataset, splits=divided), np.zeros(np.sum(~trained), bool)
            if dataset.split_name(wanted) == "validation":
                return Choice(dataset, "validation", dataset.splits["train"])
    name = dataset.split_name(wanted)
    if name == "train" and wanted == "train":
        return Choice(dataset, name)
    splits = dataset.splits | {name: dataset.splits[name].subset(~known[name])}
    return Choice(replace(dataset, splits=splits), name, dataset.splits[name].subset(known[name]))
