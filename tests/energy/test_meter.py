"""The meter in real time, on a made-up board whose counter steps as NVML's does, and on a GPU."""

import threading
import time

import pytest
from msgspec.structs import replace

import gpudyno
from gpudyno.api import meter
from gpudyno.energy import discovery, poller, recorder
from gpudyno.energy.discovery import Discovery
from gpudyno.energy.sensor import Info, Reading, Sensor

from commands import cli, python


class Board:
    """Draws 100 W, and 700 W while it works."""

    def __init__(self, kind="gpu", counter=True, lag=0):
        self.spans, self.lag = [], lag
        unit = 1e-3 if counter else None
        info = Info(
            kind=kind, id="x", index=0, source="", joules_per_count=unit, period=0.1, max_watts=1e3
        )
        self.sensor = Sensor(info, self.read)
        self.reads = []

    def work(self, seconds):
        now = time.monotonic()
        self.spans.append((now, now + seconds))
        time.sleep(seconds)

    def joules(self, at):
        return 100 * at + 600 * sum(max(min(end, at) - start, 0) for start, end in self.spans)

    def read(self):
        self.reads.append(now := time.monotonic())
        if self.sensor.info.joules_per_count:
            return Reading(at=now, count=round(1e3 * self.joules(now // 0.1 * 0.1 - self.lag)))
        return Reading(at=now, watts=700 if any(a <= now < b for a, b in self.spans) else 100)


def install(monkeypatch, *sensors):
    for module in meter, poller:
        monkeypatch.setattr(module, "discover", lambda **_: Discovery(list(sensors), {}))


def above_idle(used):
    metrics = used.results[0].metrics
    return metrics["energy"].value - 100 * metrics["duration"].value


@pytest.mark.parametrize("seconds", [0.019, 0.25])
def test_a_burst_leaves_out_the_work_just_before_and_after(monkeypatch, seconds):
    install(monkeypatch, (board := Board()).sensor)
    board.work(0.15)
    with gpudyno.EnergyMeter() as used:
        board.work(seconds)
    board.work(0.15)
    assert above_idle(used) == pytest.approx(600 * seconds, abs=3)
    assert used.total().metrics["energy"] == used.results[0].metrics["energy"]


def test_a_warm_up_that_reaches_the_counter_late_does_not_hide_a_burst(monkeypatch):
    install(monkeypatch, (board := Board(lag=0.025)).sensor)
    board.work(0.3 - time.monotonic() % 0.1 - 0.005)  # it ends just before a step
    with gpudyno.EnergyMeter() as used:
        board.work(0.01)
    assert above_idle(used) == pytest.approx(6, abs=1.5)


def test_a_driver_that_is_stuck_from_the_start_leaves_the_others(monkeypatch):
    board, never = Board(), threading.Event()
    sources = {"AMD": lambda root: never.wait(), "NVIDIA": lambda root: [board.sensor]}
    monkeypatch.setattr(discovery, "_SOURCES", [sources])
    monkeypatch.setattr(discovery, "_SECONDS_TO_ANSWER", 0.5)
    with gpudyno.EnergyMeter() as used:
        board.work(0.1)
    assert (used.total().status, used.total().reason) == (
        "partial",
        "the AMD driver does not answer",
    )


def test_meters_overlap_and_an_exception_leaves_results(monkeypatch):
    install(monkeypatch, (board := Board()).sensor)
    first, second = gpudyno.EnergyMeter(), gpudyno.EnergyMeter()
    with pytest.raises(gpudyno.UsageError, match="after its"):
        _ = first.results
    first.__enter__()
    board.work(0.05)
    second.__enter__()
    board.work(0.1)
    first.__exit__(None, None, None)
    board.work(0.2)
    assert not second.__exit__(KeyError, KeyError(), None)
    assert (above_idle(first), above_idle(second)) == pytest.approx((90, 180), abs=5)


def test_power_alone_is_sampled_at_random_phases(monkeypatch):
    install(monkeypatch, (board := Board(counter=False)).sensor)
    with gpudyno.EnergyMeter() as used:
        board.work(1.5)
    assert used.results[0].metrics["power"].value == pytest.approx(700, rel=0.1)
    assert len({int(at % 0.02 / 0.004) for at in board.reads}) == 5


def test_a_stuck_driver_costs_only_its_sensor(monkeypatch):
    board, never = Board(), threading.Event()
    install(
        monkeypatch,
        Sensor(replace(board.sensor.info, kind="cpu", id="y"), never.wait),
        board.sensor,
    )
    monkeypatch.setattr(recorder, "_SECONDS_FOR_A_READING", 0.3)
    with gpudyno.EnergyMeter() as used:
        board.work(0.3)
    assert (used.total("gpu").status, used.total("cpu").status) == ("ok", "failed")
    assert "does not answer" in used.total("cpu").reason


def test_joules_a_call_on_the_cpu(monkeypatch):
    install(monkeypatch, (board := Board("cpu")).sensor)
    result = gpudyno.measure(lambda: board.work(0.01), device="cpu", energy=True, timeout=0.2)
    assert result.metrics["energy_above_idle"].value == pytest.approx(6, rel=0.1)


@pytest.mark.gpu
def test_a_meter_waits_for_queued_work_at_both_ends(kernels):
    kernels.spin(1.0, kernels.new_stream())
    with gpudyno.EnergyMeter() as used:
        kernels.spin(0.3, kernels.new_stream())
    (sensor,) = (
        result
        for result in used.results
        if result.params["kind"] == "gpu" and result.benchmark == "energy"
    )
    assert sensor.metrics["duration"].value == pytest.approx(0.3, abs=0.05)
    assert 10 < sensor.metrics["power"].value < 1500


@pytest.mark.gpu
def test_a_burst_a_long_window_and_measure_agree():
    torch = pytest.importorskip("torch")
    x = torch.rand(2**30, device="cuda")
    result = gpudyno.measure(x.neg_, energy=True, bytes=2 * x.nbytes)
    energy = result.metrics["energy"].value
    assert 0 < result.metrics["energy_above_idle"].value < energy
    assert result.metrics["bytes_per_joule"].value == pytest.approx(2 * x.nbytes / energy)
    for calls, tolerance in (8, 0.2), (400, 0.08):
        with gpudyno.EnergyMeter() as used:
            for _ in range(calls):
                x.neg_()
        assert used.total().metrics["energy"].value == pytest.approx(calls * energy, rel=tolerance)


@pytest.mark.gpu
def test_a_host_bound_loop_is_said_to_be_so(kernels):
    result = gpudyno.measure(lambda: (time.sleep(1e-4), kernels.spin(1e-6)), energy=True)
    assert any("kept the GPU waiting" in note for note in result.notes)


@pytest.mark.gpu
def test_the_wrapper_and_a_diff_agree(tmp_path):
    assert cli("energy", "--save", "state", cwd=tmp_path).returncode == 0
    cli("energy", "--json", "wrapped", "--", "sleep", "5", cwd=tmp_path)
    assert "avg power" in cli("energy", "--diff", "state", "--json", "diff", cwd=tmp_path).stdout
    wrapped, diff = (gpudyno.load(tmp_path / name).results[0] for name in ("wrapped", "diff"))
    assert wrapped.metrics["power"].value == pytest.approx(diff.metrics["power"].value, rel=0.1)
    assert wrapped.params["sensor"].startswith("GPU-")
    assert len(wrapped.samples["power"]) >= 2


def test_frozen_time_does_not_stop_a_meter():
    done = python("""
        import time, freezegun, gpudyno
        from gpudyno import clock
        from gpudyno.api import meter
        from gpudyno.energy.discovery import Discovery
        from gpudyno.energy.sensor import Info, Reading, Sensor

        def read():
            return Reading(at=clock.now(), count=int(clock.now() * 10) * 10)

        info = Info(
            kind="gpu", id="x", index=0, source="", joules_per_count=1, period=0.1, max_watts=1e3
        )
        meter.discover = lambda **_: Discovery([Sensor(info, read)], {})
        with freezegun.freeze_time("2020-01-01"), gpudyno.EnergyMeter() as measured:
            time.sleep(0.3)
        print(measured.results[0].metrics["duration"].value)
    """)
    assert 0.3 <= float(done.stdout) < 30, done.stderr
