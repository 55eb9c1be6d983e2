"""The engine with CUPTI's records beside the events, against a scripted GPU."""

import pytest
from pytest import approx  # noqa: PT013

from gpudyno import MeasurementError, compare
from gpudyno.engine import instruments
from gpudyno.engine.metrics import Throughput, add_rates
from gpudyno.engine.roofline import add_roofline
from gpudyno.results import hardware

from scripted import SHAPE, US, Gpu, Work

H100 = hardware.Gpu(
    name="NVIDIA H100 80GB HBM3",
    compute_capability="9.0",
    sm_count=132,
    peak_bytes_per_second=3 * 10**12,
)


@pytest.fixture
def gpu():
    return Gpu(traces=True)


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setattr(instruments, "uses_jax", lambda: True)


def value(result, name="time"):
    return result.metrics[name].value


def periodic(period, slow=1000 * US):
    return Work(lambda call: slow if call % period == period - 1 else 20 * US)


def test_the_records_time_one_kernel_to_their_tick(gpu):
    result = gpu.measure(Work(5 * US))
    time = result.metrics["time"]
    assert (result.status, result.sampling.timer, result.notes) == ("ok", "cupti", [])
    assert (time.low, time.value, time.high) == approx((4.968 * US, 5 * US, 5.032 * US))
    assert value(result, "event_time") == approx(7 * US)
    assert len(result.samples["event_time"]) == len(result.samples["time"])


def test_the_records_cost_no_metric_that_the_events_give(gpu):
    assert set(Gpu().measure(Work(5 * US)).metrics) < set(gpu.measure(Work(5 * US)).metrics)


def test_the_host_is_timed_without_tracing_and_its_interval_allows_for_attaching(gpu):
    result = gpu.measure(Work(US, host=9 * US))
    for name in "host_time", "loop_time":
        assert (result.metrics[name].low, value(result, name)) == approx((7 * US, 9 * US))
    assert gpu.measure(Work(50 * US)).metrics["loop_time"].low == approx(50 * US)


@pytest.mark.parametrize("launches", [4, 100, 800])
def test_untraced_events_time_a_chain_and_records_list_its_kernels(gpu, launches):
    result = gpu.measure(Work(launches * 2 * US, launches=launches, kernels="aaab"))
    assert (result.status, result.sampling.timer) == ("ok", "events")
    assert not result.sampling.includes_host_time
    assert value(result) == approx(launches * 2 * US)
    assert value(result, "launches") == len(result.timeline) == launches
    rows = [(kernel.name, kernel.count, kernel.share) for kernel in result.kernels]
    assert rows == [("a", 0.75 * launches, approx(0.75)), ("b", 0.25 * launches, approx(0.25))]
    assert sum(kernel.time.value for kernel in result.kernels) == approx(
        value(result, "kernel_time")
    )
    assert (result.kernels[0].grid, result.kernels[0].registers) == (SHAPE.grid, SHAPE.registers)
    assert [launch.kernel for launch in result.timeline[:4]] == [0, 0, 0, 1]


def test_a_timeline_is_bounded_and_the_table_is_whole(gpu):
    result = gpu.measure(Work(0.2, launches=100_000), target_samples=1, min_samples=1, batch=False)
    assert (len(result.timeline), result.kernels[0].count) == (1000, 100_000)


@pytest.mark.parametrize("launches", [1, 40])
def test_the_records_time_work_that_ends_in_a_host_callback(gpu, launches):
    result = gpu.measure(Work(launches * US, launches=launches, tail=70 * US, strays=True))
    time = result.metrics["time"]
    assert (result.status, result.sampling.timer) == ("ok", "cupti")
    assert time.low <= launches * US <= time.value < launches * 1.2 * US
    assert "batch_time" not in result.metrics


def test_jax_that_waits_for_its_result_gets_its_kernels_time(gpu, jax):
    result = gpu.measure(Work(US, tail=70 * US, strays=True, synchronizes=True))
    assert (result.status, value(result)) == ("ok", approx(US))
    assert not result.sampling.includes_host_time


@pytest.mark.parametrize(("seconds", "status"), [(US, "partial"), (0.02, "ok")])
def test_without_records_jax_is_partial_unless_the_callback_is_slight(jax, seconds, status):
    result = Gpu().measure(Work(seconds, tail=70 * US, strays=True))
    assert (result.status, result.sampling.timer) == (status, "events")
    assert result.metrics["time"].low <= seconds


@pytest.mark.parametrize(
    ("launches", "tail", "strays"),
    [(1, 90 * US, False), (20, 90 * US, False), (1, -30 * US, False), (1, 5e-3, True)],
)
def test_instruments_that_disagree_are_not_ok(gpu, launches, tail, strays):
    result = gpu.measure(Work(100 * US, launches=launches, tail=tail, strays=strays))
    time = result.metrics["time"]
    assert result.status == "partial"
    assert "CUPTI's records of the same calls" in result.reason
    assert (
        time.low <= min(100 * US, 102.1 * US + tail) < max(99.9 * US, 100 * US + tail) < time.high
    )


def test_the_user_may_choose(gpu):
    chain = Work(100 * US, launches=50)
    assert gpu.measure(chain, timer="cupti").sampling.timer == "cupti"
    assert gpu.measure(Work(US), gate=False).sampling.timer == "events"


def test_where_cupti_cannot_be_had_the_events_serve_and_say_why():
    gpu = Gpu()
    gpu.trace_obstacle = "Nsight is running"
    result = gpu.measure(Work(5 * US))
    assert (result.status, result.sampling.timer, result.kernels) == ("ok", "events", [])
    assert "Nsight is running" in result.notes[0]
    with pytest.raises(MeasurementError, match="Nsight"):
        gpu.measure(Work(5 * US), timer="cupti")


@pytest.mark.parametrize("launches", [1, 20])
@pytest.mark.parametrize("when", [0, 1e-3])
def test_dropped_records_leave_all_to_the_events(gpu, when, launches):
    gpu.drops_records_from = when
    result = gpu.measure(Work(50 * US, launches=launches))
    assert (result.sampling.timer, result.kernels) == ("events", [])
    assert result.samples["time"] == approx([50 * US] * 64)
    assert "dropped" in result.notes[0]


@pytest.mark.parametrize("first", [0, 5])
def test_no_work_fails(gpu, first):
    with pytest.raises(MeasurementError, match="no work"):
        gpu.measure(Work(lambda call: US if call < first else 0.0, tail=-0.75 * US))


def test_without_the_gate_the_hosts_time_is_no_work(gpu):
    with pytest.raises(MeasurementError, match="no work"):
        gpu.measure(Work(0.0, host=50 * US), gate=False)


def test_without_the_gate_a_first_trace_without_work_is_no_error(gpu):
    result = gpu.measure(Work(lambda call: 0.0 if call < 5 else 10 * US), gate=False)
    assert result.status == "ok"


@pytest.mark.parametrize("delay", [100 * US, 0.05])
@pytest.mark.parametrize("own", [0.0, 10 * US])
def test_work_that_a_thread_launches_after_the_return_counts(gpu, delay, own):
    result = gpu.measure(Work(own, late=200 * US, delay=delay))
    assert (result.status, value(result)) == ("ok", approx(own + 200 * US))
    assert not {"batch_time", "loop_time"} & set(result.metrics)


def test_work_that_comes_too_late_to_wait_for_fails(gpu):
    with pytest.raises(MeasurementError, match="another thread"):
        gpu.measure(Work(10 * US, late=200 * US, delay=1.0))


def test_without_records_a_thread_that_outlives_the_call_makes_it_partial():
    result = Gpu().measure(Work(10 * US, late=200 * US, delay=1e-3, leaves_thread=True))
    assert (result.status, result.metrics["time"].high) == ("partial", None)
    assert "loop_time" not in result.metrics


@pytest.mark.parametrize("traces", [False, True])
@pytest.mark.parametrize("period", [4, 7, 16, 20, 40])
def test_slow_calls_show_in_the_mean_and_are_raced(traces, period):
    steady, uneven = Gpu(traces=traces).race({"steady": Work(20 * US), "uneven": periodic(period)})
    truth = (20 + 980 / period) / 20
    assert (steady.sampling.uneven, uneven.sampling.uneven) == (False, True)
    assert value(uneven, "ratio") == approx(1)
    assert value(uneven, "mean_ratio") == approx(truth, rel=0.25)
    assert value(uneven, "loop_ratio") == approx(truth, rel=0.25)
    assert value(uneven, "batch_time") == approx(truth * 20 * US, rel=0.25)
    assert [kernel.time.value for kernel in uneven.kernels] == approx(
        [value(uneven, "time_mean")] * traces, rel=0.1
    )


@pytest.mark.parametrize("options", [{}, {"setup": list}, {"batch": False}])
def test_slow_calls_show_behind_a_slow_host_too(gpu, options):
    result = gpu.measure(Work(lambda call: (3 if call % 25 else 153) * US, host=20 * US), **options)
    assert result.sampling.uneven
    assert value(result, "time_mean") == approx(9 * US, rel=0.15)


def test_the_table_of_an_uneven_chain_holds_its_slow_calls(gpu):
    result = gpu.measure(Work(lambda call: (100 if call % 10 else 1100) * US, launches=10))
    assert value(result, "kernel_time") == approx(200 * US, rel=0.15)


def test_a_first_call_unlike_the_rest_does_not_narrow_the_interval(gpu):
    def growing(call):
        work.launches = 1 if call < 3 else 100
        return 150 * US

    time = gpu.measure(work := Work(growing)).metrics["time"]
    assert time.low <= 150 * US <= time.high


@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (1.1, "slower")])
def test_recorded_chains_compare_tightly(gpu, factor, verdict):
    old, new = (
        gpu.measure(Work(seconds, launches=20, tail=70 * US, strays=True))
        for seconds in (40 * US, factor * 40 * US)
    )
    assert [result.verdict for result in compare(old, new)] == [verdict]


def test_one_dear_call_is_an_accident(gpu):
    result = gpu.measure(Work(lambda call: 1000 * US if call == 9 else 20 * US))
    assert (result.sampling.uneven, result.sampling.stopped_by) == (False, "median")
    assert value(result, "time_mean") < 22.1 * US


def test_a_race_gives_the_gpus_ratio_and_the_loops(gpu):
    eager, graph = Work(46 * US, host=680 * US, launches=9), Work(40 * US, launches=9)
    _, result = gpu.race({"eager": eager, "graph": graph})
    assert value(result, "ratio") == approx(40 / 46)
    assert value(result, "loop_ratio") == approx(1 / 17)
    assert "mean_ratio" not in result.metrics


@pytest.mark.parametrize(("clock", "busy_share"), [(0.8, 1 / 3), (1.0, 1.0)])
def test_only_heavy_work_gets_pauses(gpu, clock, busy_share):
    work = Work(5e-3, clock=clock)
    gpu.measure(work, batch=False)
    assert work.calls * 5e-3 / gpu.time == approx(busy_share, abs=0.05)


def test_a_cap_that_earlier_work_left_is_waited_out(gpu):
    gpu.capped_until = 0.2
    result = gpu.measure(Work(lambda _: (326 if gpu.time < 0.2 else 263) * US))
    assert value(result) == approx(263 * US)


def test_sustained_is_the_time_under_full_load():
    def capped(gpu):
        return Work(lambda _: 900 * US if gpu.time > 0.5 else 740 * US, clock=0.7)

    gpu = Gpu(traces=True)
    result = gpu.measure(capped(gpu), sustained=True)
    assert result.samples["time"] == approx([900 * US] * result.sampling.count)
    assert (sum(gpu.rests), gpu.sleeps, result.notes) == (0, [], [])


def test_sustained_rivals_each_get_their_own_steady_state(gpu):
    old, new = Work(1e-3), Work(2e-3)
    _, result = gpu.race({"old": old, "new": new}, sustained=True)
    sampled = [work is new for kind, work in gpu.log if kind == "traced"]
    assert sampled == sorted(sampled)
    assert value(result, "ratio") == approx(2)


@pytest.mark.parametrize("when", [0, 0.02])
def test_another_process_makes_the_time_a_ceiling(gpu, when):
    gpu.shared_from = when
    old, new = gpu.race({"old": Work(5e-3), "new": Work(5e-3)})
    assert (old.status, old.metrics["time"].low) == ("partial", 0)
    assert "another process" in old.reason
    assert not {"batch_time", "loop_time", "loop_ratio"} & set(new.metrics)
    assert (new.metrics["ratio"].low, new.metrics["ratio"].high) == (0, None)


@pytest.mark.parametrize(
    ("moved", "bound", "share"),
    [(1e6, "compute", 0.5), (2.4e9, "memory", 0.8), (None, "compute", 0.5)],
)
def test_the_roofline_is_of_the_measured_clock(gpu, moved, bound, share):
    result = gpu.measure(Work(1e-3, clock=0.8))
    add_rates(result, Throughput(bytes=moved, flops=0.5 * 132 * 4096 * 1.6e9 * 1e-3), H100)
    add_roofline(result, "bf16", [H100])
    assert value(result, "compute_utilization") == approx(0.5)
    assert (result.bound, value(result, "roofline")) == (bound, approx(share))


def test_an_unknown_architecture_gets_no_roofline(gpu):
    result = gpu.measure(Work(1e-3))
    add_rates(result, Throughput(flops=1e9), H100)
    add_roofline(result, "bf16", [hardware.Gpu(name="X1", compute_capability="99.0", sm_count=9)])
    assert not {"compute_utilization", "roofline"} & set(result.metrics)
    assert "X1's bfloat16 peak is not known" in result.notes[0]
