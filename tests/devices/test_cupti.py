"""CUPTI's records on a real GPU, and what must still work beside them."""

import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

import gpudyno
from gpudyno.devices.select import open_device

from commands import python

pytestmark = pytest.mark.gpu
US = 1e-6


def seconds(result, name="time"):
    return result.metrics[name].value


def verdicts(old, new):
    compared = gpudyno.compare(*(gpudyno.measure(work, name="case") for work in (old, new)))
    return {result.finding.metric: result.verdict for result in compared.results}


def test_spins_differ_by_their_lengths(kernels):
    short, long = (gpudyno.measure(lambda n=n: kernels.spin(n * 1.024 * US)) for n in (4, 100))
    assert (short.sampling.timer, short.status) == ("cupti", "ok")
    assert seconds(long) - seconds(short) == approx(96 * 1.024 * US, abs=0.1 * US)


def test_the_table_names_kernels_copies_and_memsets(kernels):
    side = kernels.new_stream()

    def work():
        kernels.memset()
        kernels.spin(200 * US, side)
        for _ in range(3):
            kernels.spin(20 * US)

    result = gpudyno.measure(work)
    spin, memset = result.kernels
    assert (spin.name, spin.count, spin.grid, spin.block) == ("spin", 4, (1, 1, 1), (1, 1, 1))
    assert spin.time.value == approx(264 * US, rel=0.02)
    assert (memset.kind, memset.count, memset.grid) == ("memset", 1, None)
    assert seconds(result) == approx(201 * US, abs=4 * US)
    assert {launch.stream for launch in result.timeline} == {0, 1}


def test_a_hundred_thousand_launches_take_little_memory():
    done = python("""
        import gpudyno, resource
        from gpu_kernels import Kernels
        kernels = Kernels()
        gpudyno.measure(lambda: kernels.spin(0))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        result = gpudyno.measure(lambda: any(kernels.spin(0) for _ in range(100_000)), timeout=0.5)
        print(result.kernels[0].count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    launches, kibibytes = map(int, done.stdout.split())
    assert launches == 100_000
    assert kibibytes < 200 * 1024


@pytest.mark.parametrize("launches", [1, 10])
def test_a_host_callback_on_another_stream_is_no_gpu_time(kernels, launches):
    side = kernels.new_stream()

    def work():
        for _ in range(launches):
            kernels.spin(20 * US, side)
        kernels.host_callback(side, 0)

    result = gpudyno.measure(work)
    assert (result.status, result.sampling.timer) == ("ok", "cupti")
    assert seconds(result) == approx(launches * 21.5 * US, rel=0.05)


def test_a_wait_that_no_record_explains_is_not_ok(kernels):
    result = gpudyno.measure(lambda: (kernels.spin(20 * US), kernels.host_callback(0, 500)))
    assert result.status == "partial"
    assert result.metrics["time"].low < 21 * US < 500 * US < result.metrics["time"].high


@pytest.mark.parametrize("delay", [0, 1e-3, 0.03])
def test_work_that_a_new_thread_launches_after_the_return_counts(kernels, delay):
    def later():
        kernels.enter_context()
        kernels.spin(200 * US)

    def work():
        kernels.spin(10 * US)
        threading.Timer(delay, later).start()

    result = gpudyno.measure(work, target_samples=10)
    assert seconds(result) > seconds(result, "kernel_time") == approx(212 * US, abs=3 * US)
    # A thread's first launch may wait for the GPU, which costs the gate.
    assert result.sampling.includes_host_time or seconds(result) < 218 * US


@pytest.mark.parametrize("delay", [0, 1e-3])
@pytest.mark.parametrize("check", [None, lambda: time.sleep(0.005)])
def test_work_that_a_waiting_thread_launches_after_the_return_counts(kernels, delay, check):
    def later():
        time.sleep(delay)
        kernels.spin(200 * US)

    def work():
        kernels.spin(10 * US)
        pool.submit(later)

    with ThreadPoolExecutor(1, initializer=kernels.enter_context) as pool:
        assert seconds(gpudyno.measure(work, check=check)) == approx(213 * US, abs=5 * US)


def test_a_long_call_may_lose_its_gate_late(kernels):
    calls = itertools.count()
    result = gpudyno.measure(
        lambda: (kernels.spin(0.11), next(calls) > 3 and kernels.synchronize()),
        target_samples=3,
        min_samples=3,
        batch=False,
    )
    assert seconds(result) == approx(0.11, rel=0.001)


def test_a_clock_that_earlier_work_left_low_is_waited_out():
    torch = pytest.importorskip("torch")
    a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    before = gpudyno.measure(lambda: a.softmax(1))
    for _ in range(1000):
        a @ a
    assert seconds(gpudyno.measure(lambda: a.softmax(1))) == approx(seconds(before), rel=0.03)


def test_lines_that_are_marked_to_stay_are_cold_too(kernels):
    if float(open_device().gpu.compute_capability) < 8:
        pytest.skip("needs an Ampere GPU or newer")
    run = gpudyno.race(plain=kernels.chase, kept=kernels.chase_kept)
    assert run["kept"].metrics["ratio"].value == approx(1, abs=0.15)


def test_flushing_leaves_launches_as_fast_as_they_were():
    done = python("""
        import gpudyno
        from gpu_kernels import Kernels
        kernels = Kernels()
        for flush in False, True, False:
            chain = lambda: [kernels.spin(0) for _ in range(100)]
            print(gpudyno.measure(chain, flush=flush, timer="events").metrics["time"].value)
    """)
    before, _, after = map(float, done.stdout.split())
    assert after == approx(before, rel=0.03)


def test_slow_calls_and_a_slow_host_are_regressions(kernels):
    def twice(pause):
        return lambda: (kernels.spin(50 * US), pause and time.sleep(pause), kernels.spin(50 * US))

    lengths = itertools.cycle([20 * US] * 3 + [1000 * US])
    uneven = verdicts(lambda: kernels.spin(20 * US), lambda: kernels.spin(next(lengths)))
    assert uneven["time_mean"] == "slower"
    assert verdicts(twice(0), twice(2e-3)) == {"time": "same", "loop_time": "slower"}


def test_another_process_is_noticed(kernels):
    busy = (
        "from gpu_kernels import Kernels; k = Kernels(); print(flush=True)\nwhile 1: k.spin(1e-3)"
    )
    folder = Path(__file__).parents[1]
    with subprocess.Popen(
        [sys.executable, "-c", busy], stdout=subprocess.PIPE, cwd=folder
    ) as other:
        try:
            other.stdout.readline()
            short = gpudyno.measure(lambda: kernels.spin(5 * US), timeout=0.2)
            long = gpudyno.measure(lambda: kernels.spin(3e-3), energy=True)
        finally:
            other.kill()
    for result in short, long:
        assert (result.status, result.metrics["time"].low) == ("partial", 0)
        assert "another process" in result.reason
        assert not {"energy", "loop_time"} & set(result.metrics)


def test_events_alone_never_load_cupti():
    done = python("""
        import gpudyno
        from gpu_kernels import Kernels
        kernels = Kernels()
        for timer in "events", "auto":
            result = gpudyno.measure(lambda: kernels.spin(0), timer=timer)
            print(result.sampling.timer, "libcupti" in open("/proc/self/maps").read())
    """)
    assert done.stdout.split() == ["events", "False", "cupti", "True"], done.stderr


def test_torchs_profiler_and_graphs_work_before_during_and_after():
    pytest.importorskip("torch")
    done = python("""
        import gpudyno, torch
        from torch.profiler import ProfilerActivity, profile, schedule
        from gpu_kernels import Kernels
        kernels, x, graph = Kernels(), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.add_(1)

        def ours():
            result = gpudyno.measure(lambda: kernels.spin(100e-6))
            print(result.sampling.timer, result.status, int(result.metrics["time"].value * 1e5))

        def theirs(before=lambda: None):
            steps = schedule(wait=0, warmup=1, active=1)
            with profile(activities=[ProfilerActivity.CUDA], schedule=steps) as profiler:
                before()
                profiler.step()
                before()
                kernels.spin(300e-6)
                torch.cuda.synchronize()
            print(int(max(e.device_time for e in profiler.events() if e.name == "spin") / 10))

        ours(), gpudyno.measure(graph.replay), theirs(), ours(), theirs(ours), ours(), theirs()
        x.zero_(), graph.replay(), print(int(x.item()))
    """)
    traced, untraced = "cupti ok 10", "events ok 10"
    expected = [traced, "30", traced, untraced, untraced, "30", traced, "30", "1"]
    assert done.stdout.splitlines() == expected, done.stderr
