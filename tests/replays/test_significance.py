from itertools import product
from math import comb, prod

import pytest

from loopsight.replays.significance import ALPHA, fisher, holm, wilson


@pytest.mark.parametrize(
    ("hits", "total", "interval"),
    [(0, 10, (0, 0.2775)), (5, 10, (0.2366, 0.7634)), (10, 10, (0.7225, 1)), (0, 1, (0, 0.7935))],
)
def test_wilson_intervals(hits, total, interval):
    assert wilson(hits, total) == pytest.approx(interval, abs=5e-5)


@pytest.mark.parametrize(
    ("table", "p_value"),
    [
        ((3, 4, 1, 4), 34 / 70),
        ((0, 10, 10, 10), 2 / 184_756),
        ((1, 10, 11, 14), 0.002759),
        ((0, 10, 0, 10), 1),
        ((10, 10, 3, 3), 1),
    ],
)
def test_fisher_is_two_sided_and_exact(table, p_value):
    assert fisher(*table) == pytest.approx(p_value, rel=1e-3)


def test_holm_keeps_the_order_and_never_lets_a_larger_p_overtake():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5])
def test_changes_that_do_nothing_are_rarely_said_to_matter(rate):
    n = 10
    chance = [comb(n, k) * rate**k * (1 - rate) ** (n - k) for k in range(n + 1)]
    p = [[fisher(a, n, b, n) for b in range(n + 1)] for a in range(n + 1)]
    false_verdicts = sum(
        prod(chance[k] for k in (base, *others))
        for base, *others in product(range(n + 1), repeat=4)
        if min(holm([p[base][k] for k in others])) <= ALPHA
    )
    assert 0 < false_verdicts < ALPHA
