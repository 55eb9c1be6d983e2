import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudyno.stats.intervals import median
from gpudyno.stats.ratios import Side, ratio
from gpudyno.stats.student import quantile

sizes = st.floats(0, allow_infinity=False)
sides = st.builds(
    lambda numbers, degrees: Side(numbers[1], numbers[0], numbers[2], degrees),
    st.tuples(sizes, sizes, sizes | st.just(math.inf)).map(sorted),
    st.integers(1, 7),
)


@pytest.mark.parametrize(
    ("degrees", "miss", "tabled"),
    [(1, 0.05, 12.706), (2, 0.01, 9.925), (7, 0.05, 2.365), (7, 0.001, 5.408), (14, 0.001, 4.140)],
)
def test_students_quantiles_are_those_of_the_tables(degrees, miss, tabled):
    assert quantile(degrees, miss) == pytest.approx(tabled, abs=1e-3)


def test_a_far_tail_has_its_closed_form():
    assert quantile(1, 1e-8) == pytest.approx(2 / math.pi / 1e-8, rel=1e-4)


def test_small_margins_add_as_squares():
    value, low, high = ratio(Side(2000, 1994, 2006, 7), Side(1000, 996, 1004, 7))
    assert (value, low, high) == pytest.approx((2, 2 * 0.995, 2 * 1.005), abs=1e-4)


def test_a_shared_error_cancels_between_close_values_only():
    def exact(value):
        return Side(value, value, value, 7)

    assert ratio(exact(5), exact(5), shared=1) == (1, 1, 1)
    assert ratio(exact(9), exact(3), shared=1) == pytest.approx((3, 10 / 4, 8 / 2))


def test_a_ceiling_bounds_the_ratio_on_one_side():
    value, low, high = ratio(Side(50, 50, 50, 7), Side(0, 0, 0.5, 7))
    assert (value, low, high) == (math.inf, pytest.approx(100), math.inf)


@given(sides, sides, st.integers(1, 10**6), sizes)
def test_any_interval_holds_its_value(top, bottom, among, shared):
    value, low, high = ratio(top, bottom, among=among, shared=shared)
    assert 0 <= low <= value <= high


@given(*[st.floats(0.001, 0.5)] * 2, st.floats(0.1, 10), st.integers(2, 10**4))
def test_it_turns_over_with_its_sides_and_widens_with_their_number(first, second, value, among):
    a, b = Side(value, value * (1 - first), value * (1 + first), 7), Side(1, 1 - second, 1.1, 3)
    forth, back = ratio(a, b, among=among), ratio(b, a, among=among)
    assert forth.low == pytest.approx(1 / back.high)
    assert forth.low < ratio(a, b).low < ratio(a, b).high < forth.high


@pytest.mark.parametrize(
    ("count", "wander", "most"), [(3, 0, 5), (10, 0, 5), (64, 0.5, 5), (64, 0.7, 10)]
)
def test_the_intervals_of_many_cases_hold_together(count, wander, most):
    """100 sweeps of 20 skewed cases, whose samples each keep `wander` of the last one's error."""
    random, cases, sweeps = np.random.default_rng(0), 20, 100
    steps = random.normal(0, 0.05, (sweeps, cases, 2, count))
    for at in range(1, count):
        steps[..., at] += wander * steps[..., at - 1]

    def misses(top, bottom):
        both = (Side(*median(samples), min(count, 8) - 1) for samples in (top, bottom))
        _, low, high = ratio(*both, among=cases)
        return not low <= 1 <= high

    assert sum(any(misses(*case) for case in sweep) for sweep in np.exp(steps)) <= most
