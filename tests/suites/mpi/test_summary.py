import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudyno.output.replaced.madmpi import to_madmpi
from gpudyno.results.kinds import Kind
from gpudyno.results.model import Result, Run, Where
from gpudyno.stats.intervals import Estimate
from gpudyno.suites.mpi.summary import (
    Amounts,
    Scale,
    Timing,
    add_overlap,
    add_rates,
    add_times,
    overlap_ratio,
)

US = 1e-6
NO_AMOUNTS = Amounts()


def summary(microseconds, scale, amounts=NO_AMOUNTS, name="x", **params):
    result = Result(benchmark=f"mpi.{name}", params=params, where=Where("n1", "ranks:0-1"))
    add_times(result, np.array(microseconds) * US, scale)
    add_rates(result, amounts)
    return result


@pytest.mark.parametrize(
    ("scale", "time"),
    [
        (Scale(Timing.HALF, 1 * US), 5),
        (Scale(Timing.FULL, 1 * US), 10),
        (Scale(Timing.MAX, 1 * US), 10),
        (Scale(Timing.MINUS_ACK, 1 * US, 3 * US), 7),
        (Scale(Timing.FULL, 1 * US, repeats=4), 2.5),
    ],
)
def test_timing_modes(scale, time):
    result = summary([11] * 9 + [900], scale, Amounts(bytes=100, items=2, bus_factor=1.5))
    values = {name: metric.value for name, metric in result.metrics.items()}
    assert values["time"] == pytest.approx(time * US)
    assert values["bytes_per_second"] == pytest.approx(100 / time / US)
    assert values["items_per_second"] == pytest.approx(2 / time / US)
    assert values["bus_bytes_per_second"] == pytest.approx(150 / time / US)


def test_a_time_that_the_clock_cannot_resolve_gives_no_rate():
    result = summary([1.1] * 9, Scale(Timing.FULL, US), Amounts(bytes=8, bus_factor=1.0))
    assert result.sampling.below_resolution
    assert not [name for name in result.metrics if name.endswith("per_second")]


@pytest.mark.parametrize(
    ("both", "alone", "compute", "ratio"),
    [
        (100, 40, 100, 0),
        (140, 40, 100, 1),
        (120, 40, 100, 0.5),
        (105, 100, 10, 0.5),
        (220, 40, 100, 3),
    ],
)
def test_overlap_of_known_samples(both, alone, compute, ratio):
    scale = Scale(Timing.HALF, 0.0)
    result = summary([2 * both] * 9, scale)
    add_overlap(result, np.full(9, 2 * both * US), np.full(9, 2 * alone * US), scale, compute * US)
    assert result.metrics["comm_time"].value == pytest.approx(alone * US)
    assert result.metrics["overlap_ratio"].value == pytest.approx(ratio, abs=1e-9)


estimates = st.lists(st.floats(0.1, 1000), min_size=3, max_size=3).map(sorted)


@given(estimates, estimates, st.floats(0.1, 1000))
def test_the_overlap_interval_holds_the_ratio(both, alone, compute):
    both, alone = (Estimate(value, low, high) for low, value, high in (both, alone))
    ratio = overlap_ratio(both, alone, compute)
    assert ratio.low <= ratio.value <= ratio.high


def test_a_time_without_the_computation_gives_no_overlap_ratio():
    scale = Scale(Timing.HALF, 0.0)
    result = summary([102] * 9, scale)
    add_overlap(result, np.full(9, 102 * US), np.full(9, 2 * US), scale, 100 * US)
    assert "overlap_ratio" not in result.metrics
    assert "does not hold the computation" in result.notes[0]


def test_madmpi_columns():
    scale = Scale(Timing.FULL, 0.0)
    plain = summary(range(12, 1, -1), scale, name="sendrecv", size=2**20)
    swept = summary([4, 4], scale, name="multi", pieces=2, size=8)
    failed = Result(benchmark="mpi.multi", params={"pieces": 2, "size": 9}, where=swept.where)
    failed.status, failed.reason = "failed", "why\n1\t2"
    plain.kind = swept.kind = failed.kind = Kind.MESSAGES
    lines = to_madmpi(Run(results=[plain, swept, failed])).splitlines()
    rows = [list(map(float, line.split("\t"))) for line in lines if not line.startswith("#")]
    assert rows == [
        [2**20, 2, 524288, 500000, 7, 4, 9, 3, 11, 7, 12],
        [8, 4, 2, 1.907, 4, 4, 4, 4, 4, 4, 4, 2],
    ]
    assert [line.split(maxsplit=2)[2] for line in lines if line.startswith("# bench")] == [
        "mpi_bench_sendrecv begin",
        "mpi_bench_sendrecv end",
        "mpi_bench_multi begin",
        "mpi_bench_multi%2 begin",
        "mpi_bench_multi%2 end",
        "mpi_bench_multi end",
    ]
