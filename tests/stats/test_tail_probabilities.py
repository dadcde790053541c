import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control, hypergeom, poisson

from noxsift.stats.tail_probabilities import (
    compute_hypergeometric_score,
    compute_hypergeometric_scores,
    compute_poisson_score,
    compute_poisson_scores,
    compute_q_values,
)


def compute_exact_score(x, exposed, cases, total):
    table_count = sum(
        math.comb(cases, k) * math.comb(total - cases, exposed - k) for k in range(x, exposed + 1)
    )
    tail = Fraction(table_count, math.comb(total, exposed))
    return math.log(tail.denominator) - math.log(tail.numerator)


@given(st.lists(st.integers(0, 150), min_size=4, max_size=4).filter(sum))
def test_hypergeometric_score_equals_exact_fractions(cells):
    a, b, c, _ = cells
    table = (a, a + b, a + c, sum(cells))
    actual = compute_hypergeometric_score(*map(float, table))
    assert actual == pytest.approx(compute_exact_score(*table), abs=1e-10)


def test_scores_are_exact_where_the_probability_underflows():
    table = (900, 1000, 2000, 20_000_000)
    actual = compute_hypergeometric_score(*map(float, table))
    assert actual == pytest.approx(compute_exact_score(*table), rel=1e-12)
    expected = 1 + math.lgamma(1001) - 1 / 1001
    assert compute_poisson_score(1000.0, 1.0) == pytest.approx(expected, abs=1e-5)


@given(st.integers(1, 3000), st.floats(0.6, 1.5))
def test_poisson_score_equals_scipy(x, ratio):
    expected = -math.log(poisson.sf(x - 1, x * ratio))
    actual = compute_poisson_score(float(x), x * ratio)
    assert actual == pytest.approx(expected, rel=1e-9, abs=1e-11)


def test_array_scores_equal_scipy():
    x, exposed, cases, total = np.array([[0.0, 2, 9], [5, 30, 12], [7, 40, 20], [50, 200, 90]])
    expected = -hypergeom.logsf(x - 1, total, cases, exposed)
    assert compute_hypergeometric_scores(x, exposed, cases, total) == pytest.approx(expected)
    assert compute_poisson_scores(x, cases) == pytest.approx(-poisson.logsf(x - 1, cases))


def test_q_values_equal_scipy_with_omitted_tests_at_one():
    p = np.round(np.random.default_rng(1).random(500) ** 6, 5)
    expected = false_discovery_control(np.r_[p, np.ones(1500)])[:500]
    assert compute_q_values(p, 2000, np.ones(500, bool)) == pytest.approx(expected)


def test_p_values_outside_the_family_change_no_other_q_value():
    p, in_family = np.random.default_rng(2).random(500) ** 6, np.arange(500) < 400
    q = compute_q_values(p, 2000, in_family)
    assert q[:400] == pytest.approx(compute_q_values(p[:400], 2000, in_family[:400]))
    for index in range(400, 500):
        family = np.sort(np.r_[p[:400], np.ones(1600)])
        rank = np.searchsorted(family, p[index])
        family[rank] = p[index]
        assert q[index] == pytest.approx(false_discovery_control(family)[rank])
