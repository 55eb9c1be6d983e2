import pytest

from gpudyno.cluster.rank import Rank
from gpudyno.energy.accumulator import Accumulator
from gpudyno.energy.counters import change_since, snapshot
from gpudyno.energy.discovery import Discovery
from gpudyno.energy.report import Report, energy_results
from gpudyno.energy.sensor import Info, Reading, Sensor


def info(**changes):
    fields = {"kind": "gpu", "id": "x", "index": 0, "source": "", "joules_per_count": 1.0}
    return Info(**fields | {"period": 0.001, "max_watts": 500} | changes)


def job_total(*ranks, watts=None, **changes):
    """Each rank is the seconds and the counts that it read of one sensor."""
    reports = []
    for readings in ranks:
        accumulator = Accumulator(info(**changes))
        for at, count in readings:
            accumulator.add(Reading(at=at, count=count, watts=watts))
        reports.append(Report("n", "boot", [accumulator]))
    total = energy_results(reports)[-1]
    return total.metrics["energy"].value, total.reason


def test_the_job_runs_from_the_first_start_to_the_last_end():
    assert job_total([(0, 0), (5, 500)], [(1, 100), (9, 900)], [(2, 200), (3, 300)]) == (900, None)


def test_wraps_that_one_rank_followed_count_for_the_job():
    late = [(second, 400 * second % 1000) for second in range(1, 11)]
    assert job_total([(0, 0), (1, 400)], late, wrap=1000) == (4000, None)


@pytest.mark.parametrize("order", [1, -1])
def test_a_fault_that_one_rank_saw_marks_the_job(order):
    ranks = [(0, 100), (1, 200)], [(0.1, 110), (2, 300), (3, 5), (9, 600)]
    assert "backwards" in job_total(*ranks[::order])[1]
    ranks = [(0, 100), (100, 110)], [(0.1, 101), (100.1, 111)]
    assert "restarted" in job_total(*ranks[::order], watts=300)[1]


def test_a_diff_leaves_out_a_cpu_that_has_only_power():
    gpu = Sensor(info(), lambda: Reading(at=0, count=1))
    cpu = Sensor(info(kind="cpu", id="y", joules_per_count=None), lambda: Reading(at=0, watts=1))
    found = Discovery([gpu, cpu], {})
    saved = snapshot(found, Rank(), whole_node=False)
    report = change_since([saved], found, Rank())
    assert [entry.info for entry in report.entries] == [gpu.info]
