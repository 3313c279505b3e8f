"""Training starts on smaller images, which teach the coarse features as well and cost a fraction."""

from dataclasses import replace
from typing import NamedTuple

from keras_resnet.images.crop import Crop, as_size

_SCALES = (1 / 2, 3 / 4)  # of each side. Every further size costs the building of a graph


class Leg(NamedTuple):
    stop: int  # the step before which it ends
    crop: Crop


def legs(crop: Crop, steps: int, grow: float) -> list[Leg]:
    """The smaller sizes share the first `grow` of the steps equally."""
    early = []
    for count, scale in enumerate(_SCALES, 1):
        size = as_size([8 * max(round(side * scale / 8), 1) for side in crop.shape])
        early.append(Leg(int(steps * grow * count / len(_SCALES)), replace(crop, size=size)))
    return [*early, Leg(steps, crop)]
