"""95% intervals for scores of images that come in groups, such as the shots of one burst."""

from collections.abc import Callable

import numpy as np

_RESAMPLES = 200


def sums_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.bincount(np.unique(groups, return_inverse=True)[1], values)


def variance_of_mean(values: np.ndarray, groups: np.ndarray) -> float:
    """Each group, and not each image, is taken for one independent draw."""
    sums = sums_by_group(values - values.mean(), groups)
    return float(sums @ sums / len(values) ** 2 * len(sums) / max(len(sums) - 1, 1))


def effective_count(right: np.ndarray, groups: np.ndarray) -> float:
    """How many independent images would tell as much of the accuracy.

    Without mistakes nothing shows how alike a group's images are, so each group counts as one.
    """
    sizes, variance = sums_by_group(np.ones(len(right)), groups), variance_of_mean(right, groups)
    least = sizes.sum() ** 2 / (sizes @ sizes)
    mistaken_groups = np.count_nonzero(sums_by_group(1.0 - right, groups))
    found = right.var() / variance if variance and mistaken_groups > 2 else least
    return float(np.clip(found, least, len(right)))


def of_share(share: float, count: float, choices: int = 1) -> list[float]:
    """Wilson's interval for `count` independent images, with Student's quantile since that may be few."""
    from scipy import special

    z = float(special.stdtrit(max(count - 1, 4), 0.975))
    middle, spread = share + z**2 / (2 * count), z * (share * (1 - share) / count + z**2 / (4 * count**2)) ** 0.5
    low, high = ((middle + sign * spread) / (1 + z**2 / count) for sign in (-1, 1))
    return widened(share, [min(low, share), min(max(high, share), 1.0)], choices)


def widened(share: float, interval: list[float], choices: int) -> list[float]:
    """The `interval` of a share, for when that is the best of several, and so too high (after Bonferroni)."""
    from scipy import special

    low, high = interval
    return [max(share - (share - low) * float(special.ndtri(0.025 / choices) / special.ndtri(0.025)), 0), high]


def by_resampling(score: Callable[[np.ndarray], float], groups: np.ndarray, choices: int = 1) -> list[float]:
    """For any `score` from 0 to 1 of how often each image counts. Whole groups are drawn."""
    group, random = np.unique(groups, return_inverse=True)[1], np.random.default_rng(0)
    count, found = group.max() + 1, score(np.ones(len(groups)))
    spread = np.var(
        [score(np.bincount(random.integers(count, size=count), minlength=count)[group]) for _ in range(_RESAMPLES)]
    )
    return of_share(found, float(np.clip(found * (1 - found) / spread, 1, 10 * count)) if spread else count, choices)
