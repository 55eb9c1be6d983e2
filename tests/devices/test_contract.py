"""What every device must do. Bounds are loose: they catch wrong answers, not slow ones."""

import time

import pytest

import gpudyno
from gpudyno.devices.select import open_device


@pytest.fixture(params=["cpu", pytest.param("gpu:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def spin(device, request):
    """Makes a function that keeps the device busy for so long."""

    def on_cpu(seconds):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            pass

    busy = on_cpu if device == "cpu" else request.getfixturevalue("kernels").spin
    return lambda seconds: lambda: busy(seconds)


def test_a_known_duration(device, spin):
    result = gpudyno.measure(spin(200e-6), device=device, items=100, timeout=0.3)
    assert (result.status, result.where.device) == ("ok", device)
    assert result.metrics["time"].value == pytest.approx(200e-6, rel=0.05)
    assert result.metrics["items_per_second"].value == pytest.approx(5e5, rel=0.05)
    assert result.metrics["batch_time"].value > 199e-6
    assert result.metrics["event_time"].value > result.metrics["time"].value
    assert {"time_mean", "noise", "host_time", "host_time_mean", "host_noise"} < set(result.metrics)
    assert len(result.samples["time"]) == result.sampling.count >= 10
    assert all(m.low <= m.value <= m.high for m in result.metrics.values() if m.low is not None)


def test_setup_is_outside_the_time(device, spin):
    result = gpudyno.measure(spin(100e-6), device=device, setup=spin(2e-3), target_samples=15)
    assert result.metrics["time"].value == pytest.approx(100e-6, rel=0.2)
    assert "batch_time" not in result.metrics


def test_a_race(device, spin):
    run = gpudyno.race(old=spin(400e-6), new=spin(200e-6), device=device, timeout=0.3)
    assert run["new"].metrics["ratio"].value == pytest.approx(0.5, rel=0.05)
    assert run["old"].sampling.count == run["new"].sampling.count


def test_run_once(device, spin):
    calls = []
    result = gpudyno.measure(lambda: calls.append(spin(1e-3)()), device=device, run_once=True)
    assert len(calls) == 1
    assert result.metrics["time"].value >= 1e-3


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_passes_through_and_leaves_the_device_usable(device, spin, error):
    calls = []

    def fail_later():
        calls.append(spin(10e-6)())
        if len(calls) == 4:
            raise error

    with pytest.raises(error):
        gpudyno.measure(fail_later, device=device)
    after = gpudyno.measure(spin(200e-6), device=device, timeout=0.3)
    assert after.metrics["time"].value == pytest.approx(200e-6, rel=0.05)


def test_the_timer_knows_its_own_cost(device, spin):
    with open_device(device).timer(stream=None, flush=True) as timer:
        gate_timeout = 0.4 if timer.queues_work else None
        timer.run(spin(1e-4))
        assert timer.sample(spin(1e-4), gate_timeout).elapsed > 1e-4
        overhead = timer.overhead(gated=timer.queues_work)
    assert 0 < overhead.idle <= overhead.value < 20e-6
    assert overhead.error > 0
    assert 0 < timer.tick <= timer.resolution < 20e-6


def test_a_result_saves_with_its_hardware(device, spin, tmp_path):
    result = gpudyno.measure(spin(1e-5), device=device, target_samples=10, batch=False)
    result.save(tmp_path / "run.json")
    run = gpudyno.load(tmp_path / "run.json")
    assert run.results == [result]
    assert run.hosts[0].name == result.where.host
    assert (result.where in run.gpus()) == (device != "cpu")
    assert run.versions["gpudyno"] == gpudyno.__version__
