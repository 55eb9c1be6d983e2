"""The search, on a scripted GPU whose times are known, and through `tune` on real devices."""

import math
import random
import re
import sys
import weakref
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import gpudyno
from gpudyno import MeasurementError, UsageError
from gpudyno.api import measure, tune
from gpudyno.comparison.best import mark_best_over, may_tie_in_time
from gpudyno.engine.bench import Bench
from gpudyno.errors import Cause, SensorError
from gpudyno.results.model import Flag

from commands import cli, execute
from scripted import US, Gpu, Work

NO_WORK = Work(-0.75 * US, launches=0)  # the events read as they do around nothing


class ScriptedDevice:
    label, gpu = "gpu:0", None

    def __init__(self):
        self.versions, self.scripted = {}, Gpu(traces=True)

    def selected(self):
        return nullcontext()

    def timer(self, **_):
        return nullcontext(self.scripted)

    def synchronize(self):
        pass


@pytest.fixture
def gpu(monkeypatch):
    device = ScriptedDevice()
    for module in tune, measure:
        monkeypatch.setattr(module, "open_device", lambda _: device)
    monkeypatch.setattr(tune, "clock", device.scripted)
    monkeypatch.setattr("gpudyno.api.timing.Bench", partial(Bench, clock=device.scripted))
    return device.scripted


def noisy(seconds, noise=0.01, seed=0):
    draw = random.Random(f"{seconds} {seed}")
    return Work(lambda _: seconds * draw.gauss(1, noise))


def values(results):
    return sorted(result.params["n"] for result in results)


def test_the_best_of_many_its_ties_and_few_samples_of_clear_losers(gpu):
    times = [100, 100.1, 103, *range(130, 330, 5)]
    run = gpudyno.tune(lambda n: noisy(times[n] * US), n=range(len(times)))
    assert values([run.best, *run.tied]) == [0, 1]
    assert run[0] is run.best
    assert re.fullmatch(r"The best is n=., with .* a call. 1 other cannot be .*", run.notes[0])
    assert run.best.sampling.stopped_by == "median"  # it was measured afresh
    assert "loop_time" in run.best.metrics
    assert np.median([result.sampling.count for result in run if result.params["n"] > 2]) == 3


@pytest.mark.parametrize("seed", range(4))
def test_a_drift_favours_no_candidate(gpu, seed):
    def make(n):
        draw = random.Random(f"{n} {seed}")
        own = (100 + 2 * ((n + 5 * seed) % 20)) * US
        return Work(lambda _: own * draw.gauss(1, 0.01) * (1 + 0.2 * math.sin(10 * gpu.time)))

    assert (gpudyno.tune(make, n=range(20)).best.params["n"] + 5 * seed) % 20 == 0


def test_equal_candidates_tie_and_only_a_few_are_held_at_once(gpu):
    held, most = set(), []

    class Held(Work):
        def __del__(self):
            held.discard(id(self))

    def make(n):
        gpu.log.clear()
        held.add(id(work := Held(50 * US)))
        most.append(len(held))
        return work

    assert len(gpudyno.tune(make, n=range(100)).tied) == 99
    assert max(most) <= 60


@pytest.mark.parametrize("seed", range(2))
def test_equal_candidates_tie_through_much_noise(gpu, seed):
    """About one in twenty may lose by chance."""
    draw = random.Random(seed)
    work = Work(lambda _: 100 * US * draw.lognormvariate(0, 0.1))
    assert len(gpudyno.tune(lambda n: work, n=range(10), timeout=0.2).tied) >= 8


def test_those_that_fail_or_are_ruled_out_are_recorded(gpu):
    def fails_from(call):
        return Work(lambda number: 10 * US if number < call else 1 / 0)

    def make(n):
        if n == 0:
            raise MemoryError
        return [None, None, fails_from(0), fails_from(12), NO_WORK, "no function"][n]

    run = gpudyno.tune(lambda n: make(n) if n < 6 else noisy((20 + n / 2) * US), n=range(10))
    assert (run.best.params, run.tied) == ({"n": 6}, [])
    outcomes = {r.params["n"]: (r.status, r.cause) for r in run if not r.metrics}
    assert outcomes == {
        0: ("failed", Cause.OUT_OF_MEMORY),
        1: ("skipped", Cause.UNSUPPORTED),
        **dict.fromkeys([2, 3, 4, 5], ("failed", Cause.ERROR)),
    }


def test_with_no_working_candidate_it_raises_a_reason(gpu):
    with pytest.raises(MeasurementError, match=r"no candidate works: for n=2, ZeroDivisionError"):
        gpudyno.tune(lambda n: None if n == 1 else 1 / 0, n=[1, 2])


def test_a_budget_ends_with_the_best_so_far(gpu):
    def compiling(n):
        gpu.sleep(1)
        return noisy((10 + n) * US)

    run = gpudyno.tune(compiling, n=range(100), budget=5.5)
    tried = [result for result in run if result.metrics]
    assert (len(tried), run.best.params["n"]) == (6, values(tried)[0])
    assert {result.cause for result in run[6:]} == {Cause.NOT_RUN}
    assert run.notes[1:] == ["The budget ended before 94 of the 100 candidates were tried."]


def test_a_budget_holds_while_candidates_fail_to_compile(gpu):
    works = {}

    def only_the_first_compiles(n):
        gpu.sleep(1)
        if not works:
            works[n] = noisy(10 * US)
        return works[n]

    run = gpudyno.tune(only_the_first_compiles, n=range(100), budget=5.5)
    assert [result.status for result in run] == ["ok", *["failed"] * 5, *["skipped"] * 94]


def test_a_winner_that_fails_after_the_budget_gives_way_to_an_untried_one(gpu):
    works = iter([noisy(10 * US), None, noisy(20 * US), noisy(20 * US)])
    run = gpudyno.tune(lambda n: gpu.sleep(1) or next(works), n=range(3), budget=0.5)
    assert [result.status for result in run] == ["ok", "failed", "skipped"]


def test_ctrl_c_ends_with_the_best_so_far_once_there_is_one(gpu):
    def interrupted_at(last):
        made = iter(range(100))

        def make(n):
            if next(made) == last:
                raise KeyboardInterrupt
            return noisy((10 + n) * US)

        return gpudyno.tune(make, n=range(100))

    run = interrupted_at(30)
    assert run.interrupted
    assert run.best.params["n"] == values(result for result in run if result.metrics)[0]
    assert run.notes[1:] == [
        "The tuning was interrupted before 92 of the 100 candidates were tried."
    ]
    with pytest.raises(KeyboardInterrupt):
        interrupted_at(2)


def test_a_fast_median_does_not_hide_slow_calls(gpu):
    def make(n):
        return Work(lambda call: (3000 if n < 2 and call % 10 == 9 else 100 + 10 * n) * US)

    run = gpudyno.tune(make, n=range(5))
    assert (run.best.params, run.tied) == ({"n": 2}, [])
    for result in run:
        result.flags = {}
    mark_best_over(run, ["n"])
    assert (run.best.params, run.tied) == ({"n": 2}, [])


def test_an_equal_median_with_slow_calls_is_no_tie(gpu):
    def make(n):
        return Work(lambda call: (3000 if n == 1 and call % 4 == 3 else 100 + n / 10) * US)

    run = gpudyno.tune(make, n=range(3))
    assert (run.best.params, values(run.tied)) == ({"n": 0}, [2])


def test_a_vague_mean_makes_no_tie_of_a_slow_median(gpu):
    run = gpudyno.race(a=Work(US), b=Work(lambda call: (3000 if call % 10 == 9 else 9) * US))
    run["b"].metrics["time_mean"] = gpudyno.Metric(300 * US, "s", 0, 900 * US)
    assert not may_tie_in_time(run["b"], run["a"])


def test_the_arrays_of_failed_candidates_are_let_go(gpu):
    held, most = weakref.WeakValueDictionary(), []

    def make(n):
        def fail(_):
            held[n] = scratch = np.zeros(1)
            raise ValueError(scratch)

        most.append(len(held))
        return Work(fail if n else US)

    gpudyno.tune(make, n=range(20))
    assert max(most) <= 1


def test_energy_picks_by_joules_and_spares_those_too_slow_to_win(gpu, monkeypatch):
    seconds, watts = [100, 120, 121, 200, 5000], [600, 300, 300, 500, 110]
    steps, power = [(0.0, 0.0)], [100]
    loop = gpu.loop

    def count():
        steps.append((gpu.time, steps[-1][1] + power[0] * (gpu.time - steps[-1][0])))
        return [steps]

    def metered_loop(work, calls):
        count()
        power[0] = work.watts
        wall = loop(work, calls)
        count()
        power[0] = 100
        return wall

    class Probe:
        notes = ()

        def watching(self):
            return nullcontext(count)

    def make(n):
        work = Work(seconds[n] * US)
        work.watts = watts[n]
        return work

    gpu.loop = metered_loop
    for module in "tune", "timing":
        monkeypatch.setattr(f"gpudyno.api.{module}.probe_of", lambda _: Probe())
    run = gpudyno.tune(make, n=range(5), objective="energy")
    assert (run.best.params, values(run.tied)) == ({"n": 1}, [2])
    assert run.best.metrics["energy"].value == pytest.approx(120 * US * 300, rel=0.01)
    assert values(result for result in run if "energy" not in result.metrics) == [4]
    race = gpudyno.race(fast=make(0), frugal=make(1), energy=True)
    assert race["frugal"].metrics["energy_ratio"].value == pytest.approx(0.6, rel=0.01)


def test_energy_without_a_sensor_fails_before_any_candidate(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUDYNO_SYSROOT", str(tmp_path))
    with pytest.raises(SensorError):
        gpudyno.tune(pytest.fail, reason=["made"], objective="energy", device="cpu")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n": range(1000), "m": range(1000)}, "1,000,000 cases, and the limit is 100,000"),
        ({"n": [1], "blok": [1]}, "make must take the settings"),
        ({"n": [1], "budget": 0}, "budget is a number of seconds"),
        ({"n": [1], "objective": "power"}, "choose from time, energy"),
        ({"n": [1], "run_once": True}, "takes no run_once"),
        ({}, "needs settings to try"),
    ],
)
def test_bad_input_is_refused_before_any_work(keywords, message):
    with pytest.raises(UsageError, match=message):
        gpudyno.tune(lambda n=0, m=0: pytest.fail("made"), **keywords)


def test_on_the_cpu_a_fast_and_wrong_candidate_does_not_win(tmp_path):
    def make(tile, dtype):
        def total(x):
            parts = np.split(x.astype(dtype), tile[0]) if tile else [x[:1]]
            return sum(part.sum(dtype=float) for part in parts)

        return total

    run = gpudyno.tune(
        make,
        tile=[None, (1,), (256,)],
        dtype=[np.float64, np.float16],
        reference=np.sum,
        inputs=lambda: np.random.default_rng().random(1024),
        device="cpu",
        timeout=0.05,
    )
    assert run.best.params == {"tile": "(1,)", "dtype": "float64"}
    assert run.best.arguments == {"tile": (1,), "dtype": np.float64}
    assert [result.cause for result in run] == [None] * 2 + [Cause.WRONG_DATA] * 4
    run.save(tmp_path / "run.json")
    assert gpudyno.load(tmp_path / "run.json").best.params == run.best.params
    assert repr(run).splitlines()[3].split()[:3] == ["(1,)", "float64", "best"]


CRASHING = """
import os, gpudyno

@gpudyno.benchmark(block=[1, 2, 3], n=[0, 1], device="cpu")
def total(state, block, n):
    if block == 3 and n == 0:
        os.abort()
    state.measure(lambda: sum(range(10 if block == n + 1 else 20_000)), target_samples=20)
"""


def test_best_over_marks_each_other_case_and_survives_a_crash(tmp_path):
    (tmp_path / "b.py").write_text(CRASHING)
    done = cli("run", tmp_path / "b.py", "--best-over", "block", "--json", tmp_path / "r.json")
    run = gpudyno.load(tmp_path / "r.json")
    best = [result.params for result in run if Flag.BEST in result.flags]
    assert best == [{"block": 1, "n": 0}, {"block": 2, "n": 1}]
    assert (done.returncode, run[2].cause, done.stdout.count(" best ")) == (1, Cause.CRASHED, 2)
    with pytest.raises(UsageError, match="has 2 best results"):
        _ = run.best


def test_do_bench_answers_as_tritons_does(monkeypatch):
    monkeypatch.setattr("gpudyno.api.triton.open_device", ScriptedDevice)
    times = Work(lambda call: (100 + call % 5) * US)
    assert gpudyno.do_bench(times, quantiles=(0.5, 0, 1)) == pytest.approx([0.102, 0.1, 0.104])
    assert gpudyno.do_bench(times, return_mode="min") == pytest.approx(0.1)
    assert gpudyno.do_bench(NO_WORK, quantiles=[0.5]) == 0
    with pytest.raises(ZeroDivisionError):
        gpudyno.do_bench(lambda: 1 / 0)


AUTOTUNED = """
import gpudyno, torch, triton, triton.language as tl
from gpudyno.devices.cuda import cupti

cupti.attached = None
configs = [triton.Config({"BLOCK": block}) for block in (2, 1024, 8)]

@triton.autotune(configs, key=["n"], do_bench=gpudyno.do_bench)
@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

torch.empty(2**30, device="cuda")
x, y = torch.rand(2, 2**22, device="cuda")
double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x))
assert double.best_config.kwargs == {"BLOCK": 1024} and torch.equal(y, 2 * x)
assert torch.cuda.max_memory_allocated() >= 2**32
"""


@pytest.mark.gpu
def test_tritons_autotuner_takes_do_bench_and_the_process_is_left_as_it_was(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "tuned.py").write_text(AUTOTUNED)
    done = execute(sys.executable, tmp_path / "tuned.py")
    assert done.returncode == 0, done.stderr
