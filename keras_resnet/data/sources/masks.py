"""Tells masks, which many datasets keep beside their photos, from the photos."""

import re
from collections import defaultdict

import numpy as np

from keras_resnet.data.sources.catalog import Catalog, stem
from keras_resnet.images import decoding

_MASK_WORD = r"masks?|seg|segmentations?|gt|ground_?truth|annotations?|labels?|trimaps?"
_ENDING = re.compile(rf"[-_. ]({_MASK_WORD})([-_ ]?\d+)?$")
_FOLDER = re.compile(rf"(?:^|(?<=/))({_MASK_WORD}|images?|imgs?|photos?)/")
_SAMPLE = 12


def _photo_of(name: str) -> str:
    """What a photo and its mask have in common."""
    folder = name[: name.rfind("/") + 1]
    return _FOLDER.sub("", folder.lower()) + _ENDING.sub("", stem(name))


def _kind(name: str) -> tuple[str, ...]:
    """What sets it apart from its namesakes."""
    ending = _ENDING.search(stem(name))
    return name.rpartition(".")[2].lower(), ending[1] if ending else "", *_FOLDER.findall(name.lower())


def _looks_like_a_mask(catalog: Catalog, name: str) -> bool:
    """A few flat values cover nearly all of it."""
    try:
        grey = np.asarray(decoding.decode(catalog.blob_of(name).read()).convert("L"))
    except decoding.UnreadableImage:
        return False
    return bool(np.sort(np.bincount(grey.ravel(), minlength=256))[-4:].sum() >= 0.9 * grey.size)


def find_masks(catalog: Catalog) -> list[str]:
    """Namesakes of one kind, such as the PNG beside each JPEG, are masks if they look so and their partners do not."""
    partnered: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for names in catalog.namesakes(_photo_of):
        for name in names:
            if partners := [other for other in names[:8] if _kind(other) != _kind(name)]:
                partnered[_kind(name)].append([name, partners[0]])
    masks = []
    for pairs in partnered.values():
        sample = pairs[:: max(len(pairs) // _SAMPLE, 1)]
        votes = [_looks_like_a_mask(catalog, name) and not _looks_like_a_mask(catalog, other) for name, other in sample]
        if np.mean(votes) > 0.5:
            masks += [name for name, _ in pairs]
    return masks
