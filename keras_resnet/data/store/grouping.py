"""Joins images that must stay on one side of a split: copies, near-copies, and the groups that the user names."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

ALIKE = 0.62  # the least correlation at which two images may be near-copies
GAP = 1.2  # how many times further a group must be from all other images than its members are from each other
_UNRELATED = 0.4  # the correlation that stands for no link at all
_BURST = 12  # images, up to which a group needs no other evidence


@dataclass
class _Cluster:
    members: list[int]
    labels: Counter[int]
    weakest: float = 1.0  # of the links that hold it together


def near_copy_pairs(links: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Pairs `[count, 2]` that join each group of near-copies.

    Images are merged along their links, the strongest first. A cluster is a group only if it stands clear of what it
    would be merged with next. So on a production line, where each image is as alike to the next, nothing is.
    """
    class_sizes = np.bincount(labels)
    clusters: dict[int, _Cluster] = {}
    pairs: list[tuple[int, int]] = []
    joined: dict[int, int] = {}  # for each cluster's first member, how many of its members are paired already

    def judge(cluster: _Cluster, next_score: float) -> None:
        size, first = len(cluster.members), cluster.members[0]
        if size < 2 or cluster.weakest < ALIKE or 1 - next_score < GAP * (1 - cluster.weakest):
            return
        # A video is of one class, and not all of it. Anything else that large is a look that the images share.
        label, count = cluster.labels.most_common(1)[0]
        if size <= _BURST or (count >= 0.8 * size and count <= 0.6 * class_sizes[label]):
            pairs.extend((first, member) for member in cluster.members[joined.get(first, 1) :])
            joined[first] = size

    strong = np.zeros(len(labels), bool)
    strong[links["a"][links["score"] >= ALIKE]] = strong[links["b"][links["score"] >= ALIKE]] = True
    links = links[strong[links["a"]] | strong[links["b"]]]
    for a, b, score in links[np.argsort(-links["score"], kind="stable")].tolist():
        one, other = (clusters.get(i) or clusters.setdefault(i, _Cluster([i], Counter([labels[i]]))) for i in (a, b))
        if one is not other:
            small, large = sorted((one, other), key=lambda cluster: len(cluster.members))
            judge(small, score)
            judge(large, score)
            large.members += small.members
            large.labels.update(small.labels)
            large.weakest = score
            clusters.update(dict.fromkeys(small.members, large))
    for image, cluster in clusters.items():
        if image == cluster.members[0]:
            judge(cluster, _UNRELATED)
    return np.array(pairs, np.int64).reshape(-1, 2)


def pairs_of_equals(values: np.ndarray) -> np.ndarray:
    """Pairs `[count, 2]` that join the positions of each value."""
    order = np.argsort(values, kind="stable")
    same = np.flatnonzero(values[order][1:] == values[order][:-1])
    return np.stack([order[same], order[same + 1]], 1)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` images, the lowest number among those that `pairs` connect it with."""
    lowest = np.arange(count)
    while (apart := lowest[pairs[:, 0]] != lowest[pairs[:, 1]]).any():
        ends = np.sort(lowest[pairs[apart]], 1)
        np.minimum.at(lowest, ends[:, 1], ends[:, 0])
        while ((shorter := lowest[lowest]) != lowest).any():
            lowest = shorter
    return lowest
