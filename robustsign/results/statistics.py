"""Intervals and paired tests in which the images of one group are not taken as independent."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import ceil, floor

import numpy as np
from scipy import special  # not scipy.stats, whose import takes a second

TAIL = 0.025  # the chance that the truth lies beyond one end of an interval
_MOST_IMAGES = 10**7


def effective_size(outcomes: np.ndarray, groups: np.ndarray, repeats: float = 1) -> float:
    """Estimate how many independent images would say as much as these (Kish's design effect).

    A few failures cannot show whether failures come in whole groups, so one group that fails as a
    whole is added to the evidence. Where all outcomes are alike, this gives the number of groups.
    `repeats` images may show one sign unknown to `groups`, and are taken to share one outcome.
    """
    _, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    count = len(outcomes)
    rate = outcomes.mean()
    typical_size = (sizes**2).sum() / count
    between_groups = (np.bincount(index, outcomes - rate) ** 2).sum() * len(sizes) / max(1, len(sizes) - 1)
    design_effect = (between_groups + typical_size**2) / (count * rate * (1 - rate) + typical_size)
    return count / max(repeats, float(np.clip(design_effect, 1, typical_size)))


def clopper_pearson(rate: float, size: float, tail: float = TAIL) -> tuple[float, float]:
    hits = rate * size
    misses = (1 - rate) * size
    low = special.betaincinv(hits, misses + 1, tail) if rate > 0 else 0
    high = special.betaincinv(hits + 1, misses, 1 - tail) if rate < 1 else 1
    return float(low), float(high)


def interval(outcomes: np.ndarray, groups: np.ndarray, repeats: float = 1, tail: float = TAIL) -> tuple[float, float]:
    """Return the 95% interval of the mean of outcomes in 0..1."""
    return clopper_pearson(outcomes.mean(), effective_size(outcomes, groups, repeats), tail)


def rounded_outwards(ends: Sequence[float]) -> tuple[float, float]:
    """Return an interval in percent with one decimal, and never narrower than it is."""
    return floor(round(1000 * ends[0], 9)) / 10, ceil(round(1000 * ends[1], 9)) / 10


def images_to_settle(
    outcomes: np.ndarray, groups: np.ndarray, settled: Callable[[float, float], bool], repeats: float = 1
) -> int | None:
    """Return the least number of images, grouped alike and at the same rate, whose interval would be `settled`."""
    per_image = effective_size(outcomes, groups, repeats) / len(outcomes)

    def enough(count: int) -> bool:
        return settled(*clopper_pearson(outcomes.mean(), count * per_image))

    counts = range(len(outcomes) + 1, _MOST_IMAGES)
    index = bisect_left(counts, True, key=enough)
    return counts[index] if index < len(counts) else None


def paired_p_value(first: np.ndarray, second: np.ndarray, groups: np.ndarray, repeats: float = 1) -> float:
    """Run an exact two-sided sign-flip test on each group's difference. Without groups it is McNemar's."""
    differences = np.bincount(np.unique(groups, return_inverse=True)[1], first.astype(int) - second).round().astype(int)
    chances = np.ones(1)  # of each sum of the differences that fall to the first model
    for size, count in zip(*np.unique(np.abs(differences[differences != 0]), return_counts=True), strict=True):
        spread = np.zeros(size * count + 1)
        spread[::size] = np.diff(special.bdtr(np.arange(count + 1), count, 0.5), prepend=0)
        chances = np.convolve(chances, spread)
    smaller = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    p_value = 2 * float(chances[: smaller + 1].sum())
    if repeats > 1 and differences.any():  # McNemar's test again, as if `repeats` images were one
        fewer = smaller / repeats
        more = (np.abs(differences).sum() - smaller) / repeats
        p_value = max(p_value, 2 * float(special.betainc(more, fewer + 1, 0.5)))
    return min(1.0, p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for their number, by Holm's method."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected[np.argsort(order)].tolist()
