import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpudyno.stats.drift import slow_start


@given(st.integers(5, 40), st.integers(0, 1000), st.integers(0, 2**32))
def test_a_slow_start_is_found_whatever_its_share(slow, more, seed):
    steady = np.random.default_rng(seed).uniform(1, 1.04, slow // 3 + 3 + more)
    assert slow_start([*[1.2] * slow, *steady]) == slow


def test_delays_in_a_third_of_the_values_do_not_hide_a_slow_start():
    assert slow_start([2, 2, 12] * 7 + [1, 1, 11] * 10) == 21


@given(st.lists(st.floats(0, 1e3), min_size=1))
def test_a_slow_start_never_takes_every_value(values):
    assert slow_start(values) < len(values)


def test_noise_is_seldom_a_slow_start():
    series = np.random.default_rng(0).lognormal(0, 1, (500, 40))
    assert np.mean([slow_start(values) > 0 for values in series]) < 0.06
