"""Chooses the validation images where a source names none."""

import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from keras_resnet.data.split import Split
from keras_resnet.images.identity import ImageSet
from keras_resnet.support import files
from keras_resnet.support.errors import UserError, check_range

MAX_HELD_OUT = 50_000


@dataclass(frozen=True)
class Sides:
    """Images whose side is settled already."""

    training: ImageSet = field(default_factory=ImageSet)
    held_out: ImageSet = field(default_factory=ImageSet)

    @classmethod
    def of(cls, splits: dict[str, Split]) -> "Sides":
        found = (splits[name].identities if name in splits else np.zeros(0) for name in ("train", "validation"))
        return cls(*map(ImageSet.of, found))

    def write(self, path: Path) -> None:
        with files.staged(path) as draft:
            sets = {name: np.frombuffer(images.to_bytes(), np.uint8) for name, images in vars(self).items()}
            draft.write_bytes(safetensors.numpy.save(sets))

    @classmethod
    def read(cls, path: Path) -> "Sides":
        try:
            sets = safetensors.numpy.load(path.read_bytes())
            return cls(**{name: ImageSet.from_bytes(sets[name].tobytes()) for name in ("training", "held_out")})
        except (OSError, safetensors.SafetensorError, zlib.error, KeyError, ValueError):
            raise UserError(f"{path} is missing or damaged") from None


@dataclass(frozen=True)
class HoldOut:
    """Without `sides`, images stay on the side that they had when the source was last prepared."""

    fraction: float = 0.1
    seed: int = 0
    sides: Sides | None = None

    def __post_init__(self) -> None:
        check_range("validation_fraction", self.fraction, 0, 0.9)
        check_range("seed", self.seed, 0, 2**31 - 1, whole=True)


def ranks(identities: np.ndarray, seed: int) -> np.ndarray:
    """A seeded number from 0 to 1 for each image, which depends on nothing but the image (SplitMix64's mixing)."""
    mixed = identities + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((mixed ^ (mixed >> np.uint64(31))) / 2.0**64)


def choose(pool: Split, rule: HoldOut) -> np.ndarray:
    """For each image, whether it is held out. Groups stay whole.

    A group is held out if its rank is below the fraction, which no other image can change. Beyond that, each class
    keeps a training image and, if it can spare one, gets a validation image.
    """
    sides = rule.sides or Sides()
    group = np.unique(pool.groups, return_inverse=True)[1]
    count = group.max() + 1

    def in_any(flags: np.ndarray) -> np.ndarray:
        return np.bincount(group[flags], minlength=count) > 0

    # The rank of a group is that of its lowest identity, and not its lowest rank, which would favour large groups.
    first = np.full(count, np.iinfo(np.uint64).max)
    np.minimum.at(first, group, pool.identities)
    rank = ranks(first, rule.seed)
    was_trained, was_held = sides.training.holds(pool.identities), sides.held_out.holds(pool.identities)
    trained = in_any(was_trained)
    kept = in_any(was_held) & ~trained
    wanted = rank < min(rule.fraction, MAX_HELD_OUT / len(pool))
    held = kept | (wanted & ~trained)
    if not len(sides.held_out):  # an earlier model has seen some of those wanted, so others take their place
        spare = np.flatnonzero(~trained & ~held)
        held[spare[np.argsort(rank[spare])[: np.sum(wanted & trained)]]] = True
    images, classes = pool.memberships()
    pairs = np.unique(np.stack([classes, group[images]], 1), axis=0)
    members = np.split(pairs[:, 1], np.flatnonzero(np.diff(pairs[:, 0])) + 1) if len(pairs) else []
    for groups in sorted(members, key=len):
        free = groups[~trained[groups]]
        if len(groups) > 1 and len(free) and not held[groups].any():
            held[free[rank[free].argmin()]] = True
    for groups in members:
        if held[groups].all():
            held[groups[(rank[groups] - kept[groups]).argmax()]] = False
    # A new image may have joined a held-out one to a training one. Both stay, and the estimate passes over the first.
    return np.asarray(held[group] | (was_held & trained[group] & ~was_trained))
