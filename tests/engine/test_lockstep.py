"""Scripted GPUs that differ must still make the same calls."""

import time
from functools import partial

import pytest
from pytest import approx  # noqa: PT013

from gpudyno.devices.protocol import Sample
from gpudyno.errors import NoWorkError

from scripted import US, Gpu, Work
from threaded_ranks import on_ranks


def measured(works, gpus=None, **options):
    """Rank 0's result, once all ranks are seen to have done and got the same."""
    gpus = gpus or [Gpu(traces=True) for _ in works]
    options = {"timeout": 60} | options
    results = on_ranks(
        len(works),
        lambda group: gpus[group.rank].measure(works[group.rank], group=group, **options),
    )
    if isinstance(results[0], Exception):
        assert all(type(result) is type(results[0]) for result in results)
        raise results[0]
    assert results == [results[0]] * len(works)
    assert len({work.calls for work in works}) == 1
    assert len({tuple(step for step, _ in gpu.log) for gpu in gpus}) == 1
    return results[0]


def times(result):
    return [one.metrics["time"].value / US for one in (result, *result.ranks)]


def test_the_time_is_the_slowest_ranks_in_each_sample_and_each_keeps_its_own():
    works = [Work(lambda n: (30 if n % 2 else 10) * US), Work(lambda n: (10 if n % 2 else 30) * US)]
    result = measured([*works, Work(20 * US)])
    assert result.where.device == "ranks:0-2"
    assert result.samples["time"] == approx([30 * US] * result.sampling.count)
    assert [{round(t / US) for t in one.samples["time"]} for one in result.ranks] == [
        {10, 30},
        {10, 30},
        {20},
    ]


def test_the_kernels_are_the_slowest_ranks_and_an_idle_rank_is_no_fault():
    result = measured([Work(0.0), Work(40 * US, kernels=["slow"]), Work(9 * US, kernels=["quick"])])
    assert times(result) == approx([40, 0, 40, 9])
    assert [[k.name for k in one.kernels] for one in (result, *result.ranks)] == [
        ["slow"],
        [],
        ["slow"],
        ["quick"],
    ]
    assert len(result.timeline) == 1
    assert result.metrics["batch_time"].value == approx(40 * US)
    assert result.metrics["loop_time"].value == approx(40 * US)


def test_no_work_on_any_rank_fails_all():
    with pytest.raises(NoWorkError):
        measured([Work(-0.75 * US), Work(-0.75 * US)], [Gpu(), Gpu()])


def test_a_gate_that_one_rank_loses_is_lost_on_all():
    result = measured([Work(10 * US), Work(10 * US, synchronizes=True)])
    assert "batch_time" not in result.metrics


def test_samples_that_one_rank_throttles_are_dropped_on_all():
    hot = Work(lambda n: (50 if 5 < n < 9 else 10) * US, clock=lambda n: 0.5 if 5 < n < 9 else 1.0)
    result = measured([Work(10 * US), hot], throttle_recovery_delay=0)
    assert result.sampling.dropped == 3
    assert max(result.samples["time"]) == approx(10 * US)


def test_a_long_chain_or_a_lack_of_records_on_one_rank_leaves_all_to_the_events():
    assert measured([Work(9 * US), Work(90 * US, launches=50)]).sampling.timer == "events"
    assert (
        measured([Work(9 * US), Work(9 * US)], [Gpu(traces=True), Gpu()]).sampling.timer == "events"
    )
    gpus = [Gpu(traces=True), Gpu(traces=True)]
    gpus[1].drops_records_from = 500 * US
    result = measured([Work(9 * US), Work(12 * US)], gpus)
    assert (result.sampling.timer, times(result)) == ("events", approx([12, 9, 12]))


def test_another_process_on_one_ranks_gpu_makes_the_result_partial():
    gpus = [Gpu(), Gpu()]
    gpus[1].shared_from = 0
    assert measured([Work(9 * US), Work(9 * US)], gpus).status == "partial"


def test_a_users_rule_that_differs_between_ranks_stops_all_with_the_last():
    class Count:
        def __init__(self, left):
            self.left = left

        def add(self, seconds):
            self.left -= 1

        def done(self):
            return self.left <= 0

        def unmet(self):
            return []

    def measure(group):
        rule = Count(12 + 5 * group.rank)
        return Gpu().measure(Work(9 * US), group=group, stopping_criterion=rule).sampling.count

    assert on_ranks(3, measure) == [22] * 3


@pytest.mark.parametrize("options", [{"run_once": True}, {"skip_time": 1.0}, {"gate": False}])
def test_other_ways_to_sample_stay_in_step(options):
    assert measured([Work(9 * US), Work(90 * US)], **options).status in ("ok", "skipped")


def test_on_the_cpu_a_short_call_follows_one_that_warms_the_caches_and_its_setup():
    def measure(group):
        log, gpu = [], Gpu()
        gpu.queues_work = False
        work = Work(lambda _: log.append("call") or 9 * US)
        steps = {"setup": lambda: log.append("setup"), "check": lambda: log.append("check")}
        gpu.sample = lambda work, *_, start, **__: (start(), work(), Sample(9 * US, 9 * US))[-1]
        gpu.measure(work, group=group, target_samples=10, **steps)
        return log

    first, second = on_ranks(2, measure)
    assert first == second
    last_samples = " ".join(first).removesuffix(" check").split(" check ")[-8:]
    assert set(last_samples) == {"setup call setup call", "setup call setup call setup call"}


def on_the_cpu(group, work, **options):
    gpu = Gpu()
    gpu.queues_work = False

    def sample(work, *_, start, **__):
        start()
        return sample_of_one_call(work, None)

    sample_of_one_call, gpu.sample = gpu.sample, sample
    return gpu.measure(work, group=group, batch=False, timeout=60, **options)


def test_the_calls_that_warm_the_caches_do_not_hide_a_periodic_slow_call():
    for slow in 0, 1:
        work = Work(lambda n, slow=slow: (90 if n % 2 == slow else 10) * US)
        (result,) = on_ranks(1, partial(on_the_cpu, work=work, target_samples=100))
        assert 30 < sum(one > 50 * US for one in result.samples["time"]) < 70


def test_a_slow_setup_on_one_rank_is_not_repeated_before_the_common_start():
    def measure(group):
        work, setup = Work(9 * US), partial(time.sleep, 0.002 * group.rank)
        return on_the_cpu(group, work, setup=setup, target_samples=10) and work.calls

    assert on_ranks(2, measure) == [11, 11]  # with the warm-up
