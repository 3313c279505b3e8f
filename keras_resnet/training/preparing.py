"""The dataset of a run: divided once, and never so that an image that the model has seen judges it."""

from typing import Any

from keras_resnet.data.dataset import Dataset
from keras_resnet.data.opening import Examined
from keras_resnet.data.store.assembling import with_splits
from keras_resnet.data.store.seen import Seen
from keras_resnet.data.store.splitting import HoldOut, Sides
from keras_resnet.support.console import say
from keras_resnet.support.errors import UserError
from keras_resnet.training.plan import Plan
from keras_resnet.training.runs import Run


def data_record(data: Dataset, by_version1: bool = False) -> dict[str, Any]:
    record = {"digest": data.digest, "classes": len(data.class_ids), "sizes": data.sizes}
    return record | {"divided_by_version_1": True} if by_version1 else record


def for_new_run(examined: Examined, plan: Plan, seen: Seen) -> Dataset:
    if seen.version1_keys:
        seen = seen.in_terms_of(examined.surveyed())
    sides = Sides(seen.images) if len(seen.images) else None
    return examined.prepared(*plan.sides, HoldOut(plan.recipe.validation_fraction, sides=sides))


def as_version1_divided(examined: Examined, plan: Plan, digest: str) -> Dataset:
    """Its split depended on the side that it prepared at, which was one of these."""
    for side in dict.fromkeys((plan.sides[0], 320, 480)):
        dataset = examined.prepared_by_version1(side, plan.recipe.validation_fraction)
        if dataset.digest == digest:
            break
    return dataset


def for_stored_run(examined: Examined, plan: Plan, seen: Seen, run: Run, record: dict[str, Any]) -> Dataset:
    """With the split that the run had, even if the cache that remembered it has gone."""
    stored = record["data"]
    if record["version"] == 1 or stored.get("divided_by_version_1"):
        dataset = as_version1_divided(examined, plan, stored["digest"])
    else:
        dataset = for_new_run(examined, plan, seen)
        if dataset.digest != stored["digest"] and (sides := run.sides()):
            dataset = examined.prepared(*plan.sides, HoldOut(plan.recipe.validation_fraction, sides=sides))
    if dataset.digest != stored["digest"]:
        go_on = f", with --weights {run.folder} to go on from its model" if "results" in record else ""
        were = f"they were {stored['sizes']} in {stored['classes']} classes, and " if "sizes" in stored else ""
        raise UserError(
            f"{run.folder} was made with other data: the images or labels have changed ({were}they are {dataset.sizes} "
            f"in {len(dataset.class_ids)} classes). Choose a new folder{go_on}"
        )
    return dataset


def without_seen(dataset: Dataset, seen: Seen, quietly: bool) -> Dataset:
    """A user's own splits may hold copies of training images, or the images of an earlier run."""
    splits = dict(dataset.splits)
    for name in splits.keys() - {"train"}:
        if (known := seen.images.holds(splits[name].identities)).any():
            splits[name] = splits[name].subset(~known)
            if not quietly:
                say(f"{known.sum():,} of the {name} images are left out, since the model is or was trained on them")
    return with_splits(dataset, splits) if splits != dataset.splits else dataset
