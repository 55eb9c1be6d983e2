"""The stretches of a burn, whose time is made up, and the verdicts on it."""

import hashlib
from itertools import count
from types import SimpleNamespace

import pytest

from gpudyno.check import node
from gpudyno.check.job import leader
from gpudyno.check.job.messages import Instruction, Step
from gpudyno.check.judge.verdicts import judged
from gpudyno.check.measures import burn
from gpudyno.check.part import Task
from gpudyno.check.parts import PARTS
from gpudyno.check.request import Request
from gpudyno.devices.cpu import CpuDevice
from gpudyno.errors import Cause
from gpudyno.results.model import Flag, Metric, Result, Run, Where

from rigs.catalogue.checking import check, troubles


@pytest.fixture
def burned(monkeypatch):
    """The result of a burn of so many seconds. The stretches are healthy but for `changes`."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(burn, "time", clock)

    def run(duration, **changes):
        numbers = count()

        def stretch(task):
            clock.now += (seconds := task.params["seconds"])
            own = {"flops_per_second": 100, "copied": seconds, "temperature": 60, "checksum": "a"}
            own |= changes.get(f"at_{next(numbers)}", {})
            result = Result(benchmark=task.name, where=Where("n", "gpu:0"))
            result.status, result.reason = own.pop("status", "ok"), "stuck"
            result.settings = {"checksum": own.pop("checksum")}
            result.metrics = {name: Metric(value, "1") for name, value in own.items()}
            result.samples = {"elapsed": [0, seconds / 2], "power": [690.0, 700.0]}
            return Run(results=[result])

        task = Task("check.burn", "gpu:0", {"rounds": 1, "seconds": duration})
        return burn.measure(task, stretch).results[0]

    return run


def test_a_long_burn_keeps_its_worst_stretch_its_totals_and_a_short_trace(burned):
    result = burned(36_010, at_7={"flops_per_second": 80}, at_900={"temperature": 85})
    figures = {name: metric.value for name, metric in result.metrics.items()}
    assert figures == {
        "flops_per_second": 80,
        "temperature": 85,
        "copied": 36_010,
        "duration": 36_010,
    }
    times = result.samples["elapsed"]
    assert (30 < len(times) <= 130, times == sorted(times), result.params) == (
        True,
        True,
        {"rounds": 1},
    )
    assert times[0] < 2_000 < 36_000 <= times[-1]


def test_a_slowdown_is_kept_although_another_stretch_was_slower(burned):
    result = burned(120, at_1={"power_brake": 0.5}, at_2={"flops_per_second": 99})
    assert "power_brake" in result.metrics


def test_a_failure_or_a_new_checksum_ends_the_burn(burned):
    assert burned(3600, at_2={"status": "failed"}).reason == "stuck, after 90.00 s of the burn"
    assert burned(3600, at_5={"checksum": "b"}).cause is Cause.WRONG_DATA


def test_a_long_burn_logs_a_line_a_minute(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(leader, "time", clock)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    own = leader.Leader(Request([], duration=200))
    for second in range(200):
        clock.now = second
        own.show_progress(Instruction(Step.BURN))
    lines = capsys.readouterr().err.splitlines()
    assert [line.partition(" The burn")[0] for line in lines] == ["[60 s]", "[120 s]", "[180 s]"]


@pytest.mark.parametrize(("flags", "verdict"), [({}, "pass"), ({Flag.IDLE_ADAPTER: ""}, "warn")])
def test_slow_traffic_passes_unless_it_left_the_fast_adapter_idle(flags, verdict):
    metrics = {"copied": Metric(1e6, "B"), "duration": Metric(300, "s")}
    slow = Result(benchmark="check.burn", where=Where("a", "traffic"), metrics=metrics, flags=flags)
    assert judged(Run(results=[slow]), PARTS).results[0].verdict == verdict


def test_a_port_error_counts_for_as_long_as_the_node_waits_for_the_traffic(monkeypatch):
    pauses, path = [], "sys/class/infiniband/mlx5_0/ports/1/counters/link_downed"
    monkeypatch.setattr(node, "Idle", lambda: pauses.append("before or after the burn"))
    run = check(
        "no GPU", lambda own: own.rising.update({path: lambda _: str(len(pauses))}), level="burn"
    )
    assert troubles(run) == {"n0 cpu check.fabric": "fail"}
    assert run["check.fabric"].metrics["new_link_downed"].value == 2


def test_a_cpu_that_hashes_wrongly_is_named(monkeypatch):
    calls = count()
    wrong = SimpleNamespace(sha512=lambda data: hashlib.sha512(data[: 1 + (next(calls) == 1)]))
    monkeypatch.setattr(burn, "hashlib", wrong)
    (result,) = burn.cpu_burn.run_case({"seconds": 0.0}, CpuDevice(), {})
    assert (result.cause, "CPU " in result.reason) == (Cause.WRONG_DATA, True)
