import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gpudyno.energy.accumulator import MAX_TRACE_POINTS, Accumulator
from gpudyno.energy.sensor import Info, Reading, Sensor
from gpudyno.errors import SensorError

COUNTER = Info(
    kind="cpu", id="a", index=0, source="", joules_per_count=1.0, period=0.1, max_watts=500
)
WRAPPING = replace(COUNTER, wrap=262_000)


def accumulator_of(info, *readings):
    accumulator = Accumulator(info)
    for at, count, *watts in readings:
        accumulator.add(Reading(at=at, count=count, watts=watts[0] if watts else None))
    return accumulator


@given(st.integers(0, 261_999), st.lists(st.integers(1, 50_000), min_size=1))
def test_polling_follows_any_number_of_wraps(first, steps):
    counts = itertools.accumulate([first, *steps])
    estimate = accumulator_of(
        WRAPPING, *((100 * i, n % 262_000) for i, n in enumerate(counts))
    ).estimate()
    assert (estimate.joules, estimate.flaw) == (sum(steps), None)
    assert estimate.low <= sum(steps) <= estimate.high


def test_two_readings_far_apart_bound_the_wraps_that_they_may_have_missed():
    estimate = accumulator_of(WRAPPING, (0, 1000), (1200, 31_000)).estimate()
    assert (estimate.joules, estimate.high) == (30_000, pytest.approx(554_000, abs=60))
    assert "up to 2 more times" in estimate.flaw


@pytest.mark.parametrize(
    ("info", "readings", "cause"),
    [
        (COUNTER, [(0, 4750896266), (1, 4736943791)], "backwards"),
        (WRAPPING, [(0, 100_000), (1, 90_000)], "backwards"),
        (COUNTER, [(0, 8152136, 90), (60, 8152136, 90)], "frozen"),
        (COUNTER, [(0, 5), (0.05, 5)], "shorter than its counter resolves"),
        (
            replace(COUNTER, joules_per_count=None),
            [(0, None, 90), (9, None, 90)],
            "no energy counter",
        ),
    ],
)
def test_readings_that_give_no_number(info, readings, cause):
    with pytest.raises(SensorError, match=cause):
        accumulator_of(info, *readings).estimate()


@pytest.mark.parametrize(
    ("readings", "joules", "cause"),
    [
        ([(0, 9000), (1, 9100), (2, 10), (3, 9300), (4, 9400)], 200, "backwards"),
        ([(0, 0), (1, 100), (2, 100), (5, 100)], 100, "stood still"),
        ([(0, 500, 120), (3600, 900, 120)], 400, "restarted"),
    ],
)
def test_readings_that_give_a_lower_bound(readings, joules, cause):
    estimate = accumulator_of(COUNTER, *readings).estimate()
    assert (estimate.joules, estimate.high) == (joules, None)
    assert cause in estimate.flaw


@pytest.mark.parametrize(("failing", "flawed"), [(0, True), (1, False), (3, True)])
def test_a_failed_read_matters_only_at_an_end(failing, flawed):
    seconds = itertools.count()

    def read():
        if (now := next(seconds)) == failing:
            raise SensorError("GPU is lost")
        return Reading(at=now, count=100 * now)

    accumulator = Accumulator(COUNTER)
    for _ in range(4):
        accumulator.poll(Sensor(COUNTER, read))
    estimate = accumulator.estimate()
    assert (estimate.joules, "GPU is lost" in (estimate.flaw or "")) == (
        200 if flawed else 300,
        flawed,
    )


@pytest.mark.parametrize("count", [None, 8152136], ids=["no counter", "frozen counter"])
def test_power_is_integrated_where_the_counter_fails(count):
    times = np.cumsum(np.random.default_rng(0).exponential(0.02, 3000))
    readings = [(at, count, 700.0 if at % 0.1 < 0.02 else 100.0) for at in times]
    estimate = accumulator_of(COUNTER, *readings).estimate()
    assert estimate.method == "sampled power"
    assert estimate.low < 220 * (times[-1] - times[0]) < estimate.high < 1.4 * estimate.low


def test_a_working_counter_is_never_overruled_by_power():
    assert (
        accumulator_of(COUNTER, *((at, 270 * at, 749) for at in range(9))).estimate().joules == 2160
    )


def test_the_clocks_of_two_libraries_are_not_subtracted():
    accumulator = Accumulator(COUNTER)
    accumulator.add(Reading(at=0, count=0, device_seconds=9e4, device_clock="5.2"))
    accumulator.add(Reading(at=10, count=900, device_seconds=50, device_clock="7.0"))
    assert accumulator.estimate().seconds == 10


def test_a_long_trace_stays_small_even_and_true():
    half = 50_000
    accumulator = accumulator_of(
        COUNTER, *((at, 100 * at + 200 * max(at - half, 0)) for at in range(2 * half))
    )
    times, watts = np.transpose(accumulator.power_trace())
    assert MAX_TRACE_POINTS / 2 <= len(times) <= MAX_TRACE_POINTS
    assert np.diff(times).max() < 2.5 * np.median(np.diff(times))
    assert set(watts[times < half]) == {100}
    assert set(watts[times > half + 500]) == {300}
