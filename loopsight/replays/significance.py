"""Intervals and tests that hold for the small counts of a replay."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


def wilson(hits: int, total: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a rate. Unlike the usual one, it is not empty at 0 of n."""
    centre = hits + _Z**2 / 2
    spread = _Z * sqrt(hits * (total - hits) / total + _Z**2 / 4)
    low, high = (centre - spread) / (total + _Z**2), (centre + spread) / (total + _Z**2)
    return (low if hits else 0.0), (high if hits < total else 1.0)


def fisher(hits: int, total: int, other_hits: int, other_total: int) -> float:
    """The two-sided p-value of Fisher's exact test that two rates are equal."""
    both = hits + other_hits
    ways = [comb(total, k) * comb(other_total, both - k) for k in range(min(total, both) + 1)]
    return sum(each for each in ways if each <= ways[hits]) / sum(ways)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values, so that the chance of any false finding among them stays under ALPHA."""
    adjusted, floor = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, p_values[index] * (len(p_values) - rank))
        adjusted[index] = min(floor, 1.0)
    return adjusted
