import ctypes
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpudyno
from gpudyno.devices.select import open_device

from commands import GPUDYNO, cli, execute, python, write_benchmarks

pytestmark = pytest.mark.gpu
US = 1e-6
EACH_TIMER = pytest.mark.parametrize("timer", ["auto", "events"])


def seconds(result):
    return result.metrics["time"].value


def assert_spun(result, length):
    """A spin kernel lasts its length, and about a microsecond more to start and end."""
    assert not result.sampling.includes_host_time
    assert length - 1.5 * US < seconds(result) < length + 4 * US


def test_launch_cost_stays_out_of_a_tiny_kernel(kernels):
    def slow_launcher():
        time.sleep(1e-3)
        kernels.spin(5 * US)

    result = gpudyno.measure(slow_launcher)
    assert result.where.device == "gpu:0"
    assert 5 * US < seconds(result) < 6.5 * US
    assert result.metrics["host_time"].value > 1e-3
    assert result.metrics["batch_time"].value < 9 * US
    assert result.metrics["loop_time"].value > 1e-3
    assert (result.status, result.notes) == ("ok", [])


def test_several_kernels_count_from_first_start_to_last_end(kernels):
    result = gpudyno.measure(lambda: [kernels.spin(20 * US) for _ in range(5)])
    assert 103 * US < seconds(result) < 115 * US


def test_hundreds_of_launches_fit_behind_the_gate_in_a_batch_too(kernels):
    result = gpudyno.measure(lambda: [kernels.spin(0) for _ in range(300)], batch_target_time=0.05)
    assert not result.sampling.includes_host_time
    assert result.metrics["batch_time"].value == pytest.approx(seconds(result), rel=0.5)


def test_samples_are_cold_unless_the_flush_is_off(kernels):
    cold, warm = gpudyno.measure(kernels.chase), gpudyno.measure(kernels.chase, flush=False)
    assert (cold.sampling.cache, warm.sampling.cache) == ("cold", "warm")
    assert seconds(cold) > 1.5 * seconds(warm)
    assert cold.metrics["batch_time"].value == pytest.approx(seconds(warm), rel=0.15)


def test_the_clock_is_recorded_for_a_tiny_kernel(kernels):
    result = gpudyno.measure(lambda: kernels.spin(0))
    nominal = open_device().gpu.clock_hz
    assert len(result.samples["clock"]) == result.sampling.count
    assert 0.75 * nominal < result.metrics["clock"].value < 1.5 * nominal


@pytest.mark.parametrize("gate", [True, False])
@EACH_TIMER
def test_no_work_is_an_error(kernels, gate, timer):
    with pytest.raises(gpudyno.MeasurementError, match="no work"):
        gpudyno.measure(lambda: None, gate=gate, timer=timer)


def test_the_smallest_memset_is_work(kernels):
    assert gpudyno.measure(kernels.memset).metrics["time"].high > 0.5 * US


@pytest.mark.parametrize("fork", [False, True])
@pytest.mark.parametrize("join", [False, True])
@pytest.mark.parametrize("also_on_ours", [False, True])
@EACH_TIMER
def test_work_on_another_stream_is_timed(kernels, fork, join, also_on_ours, timer):
    side = kernels.new_stream()

    def work():
        if fork:
            kernels.wait(side, 0)
        if also_on_ours:
            kernels.spin(0)
        kernels.spin(130 * US, side)
        if join:
            kernels.wait(0, side)

    result = gpudyno.measure(work, timer=timer)
    by_events = timer == "events" and not join
    assert_spun(result, 130 * US)
    assert not by_events or result.metrics["time"].low < 131 * US < result.metrics["time"].high
    assert result.metrics["event_time"].value > 130 * US
    assert result.metrics["batch_time"].value == pytest.approx(132 * US, rel=0.03)
    assert any("another stream" in note for note in result.notes) == by_events


def test_a_tiny_kernel_on_another_stream_is_timed(kernels):
    side = kernels.new_stream()
    assert_spun(gpudyno.measure(lambda: kernels.spin(2 * US, side)), 2 * US)


def test_a_foreign_stream_is_accepted(kernels):
    stream = kernels.new_stream()
    result = gpudyno.measure(lambda: kernels.spin(50 * US, stream), stream=int(stream))
    assert_spun(result, 50 * US)
    assert not any("another stream" in note for note in result.notes)


def test_work_queued_earlier_is_not_counted(kernels):
    kernels.spin(0.05, kernels.new_stream())
    assert seconds(gpudyno.measure(lambda: kernels.spin(0), run_once=True)) < 0.01


def test_a_module_loaded_on_the_first_call_keeps_the_gate(kernels):
    launchers = iter([kernels.load_and_spin])
    assert_spun(gpudyno.measure(lambda: next(launchers, kernels.spin)(20 * US)), 20 * US)


@pytest.mark.parametrize("how", ["synchronize", "holding the GIL", "thousands of launches"])
@EACH_TIMER
def test_a_function_that_waits_is_measured_without_the_gate(kernels, how, timer):
    wait = {
        "synchronize": kernels.synchronize,
        "holding the GIL": ctypes.PyDLL("libcuda.so.1").cuCtxSynchronize,
        "thousands of launches": lambda: [kernels.spin(0) for _ in range(3000)],
    }[how]
    result = gpudyno.measure(
        lambda: (kernels.spin(100 * US), wait()), target_samples=10, timer=timer
    )
    is_one_record = timer == "auto" and how != "thousands of launches"
    assert result.sampling.includes_host_time != is_one_record
    assert result.metrics["loop_time"].value > 100 * US
    assert result.sampling.dropped == 3
    assert seconds(result) > 100 * US
    assert "batch_time" not in result.metrics


def test_without_the_gate_another_stream_still_counts(kernels):
    side = kernels.new_stream()
    result = gpudyno.measure(lambda: kernels.spin(1e-3, side), gate=False, target_samples=10)
    assert seconds(result) == pytest.approx(1e-3, rel=0.05)


def test_an_exception_opens_the_gate(kernels):
    with open_device().timer(stream=None, flush=True) as timer, pytest.raises(ZeroDivisionError):
        timer.sample(lambda: 1 / 0, gate_timeout=20)
    began = time.monotonic()
    kernels.synchronize()
    assert time.monotonic() - began < 10


def test_threads_take_turns(kernels):
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(gpudyno.measure, [lambda: kernels.spin(50 * US)] * 2):
            assert_spun(result, 50 * US)


SPIN = """
    from gpu_kernels import Kernels
    kernels = Kernels()

    @gpudyno.benchmark(fate=["fine"])
    def spin(state, fate):
        if fate in ("illegal", "illegal and skipped"):
            kernels.illegal_store()
        if fate == "illegal and skipped":
            state.skip("never mind")
        state.measure(lambda: kernels.spin(1000 if fate == "endless" else 50e-6))
        if fate == "illegal afterwards":
            kernels.illegal_store()
"""


def test_a_ruined_context_or_an_endless_kernel_costs_only_its_case(tmp_path):
    fates = "illegal,fine,illegal afterwards,illegal and skipped,endless,fine"
    options = ["-d", "0", "-a", f"fate={fates}", "--hang-timeout", "8", "--json", tmp_path / "r"]
    assert cli("run", write_benchmarks(tmp_path, SPIN), *options).returncode == 1
    results = gpudyno.load(tmp_path / "r").results
    assert [r.status for r in results] == ["failed", "ok", "failed", "failed", "failed", "ok"]
    assert all("ILLEGAL_ADDRESS" in results[index].reason for index in (0, 2, 3))
    assert "stuck" in results[4].reason
    assert_spun(results[5], 50 * US)


def test_synchronous_launches_are_noticed(tmp_path):
    options = ["--target-samples", "10", "--json", tmp_path / "r"]
    cli("run", write_benchmarks(tmp_path, SPIN), *options, env={"CUDA_LAUNCH_BLOCKING": "1"})
    (result,) = gpudyno.load(tmp_path / "r").results
    assert "batch_time" not in result.metrics
    assert 50 * US < seconds(result) < 52 * US


@pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute")
@pytest.mark.parametrize("flag", ["--profile", "--timeout=0.1"])
def test_under_nsight_compute(tmp_path, flag):
    ncu = "ncu --clock-control none --profile-from-start off --metrics gpu__time_duration.sum"
    path = write_benchmarks(tmp_path, SPIN)
    done = execute(*ncu.split(), *GPUDYNO, "run", path, flag, "--json", tmp_path / "r")
    if "ERR_NVGPUCTRPERM" in done.stdout or "Failed to initialize" in done.stdout:
        pytest.skip("Nsight Compute may not read the counters here")
    (result,) = gpudyno.load(tmp_path / "r").results
    assert seconds(result) > 50 * US
    assert (result.sampling.timer, result.kernels) == ("events", [])
    if flag == "--profile":
        assert done.stdout.count('Profiling "') == done.stdout.count('Profiling "spin"') == 1


def test_a_full_gpu_names_the_frameworks_cache():
    done = python("""
        import gpudyno
        from gpu_kernels import Kernels, cu
        kernels = Kernels()
        gpudyno.measure(lambda: kernels.spin(0), flush=False)
        cu.cuMemAlloc(cu.cuMemGetInfo()[1] - 2**25)
        gpudyno.measure(lambda: kernels.spin(0))
    """)
    assert "torch.cuda.empty_cache()" in done.stderr


def test_a_hidden_gpu_leaves_the_cpu():
    source = "import gpudyno; print(gpudyno.measure(list, timeout=0.1).where.device)"
    assert python(source, env={"CUDA_VISIBLE_DEVICES": ""}).stdout == "cpu\n"


def test_measuring_after_a_device_reset():
    done = python("""
        import gpudyno
        from gpu_kernels import Kernels, cu
        for _ in range(2):
            kernels = Kernels()
            print(round(gpudyno.measure(lambda: kernels.spin(1e-4)).metrics["time"].value, 5))
            cu.cuDevicePrimaryCtxReset(0)
    """)
    assert done.stdout.split() == ["0.0001", "0.0001"], done.stderr


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs nvidia-smi")
def test_the_gpu_is_described_as_nvidia_smi_does():
    gpu = open_device().gpu
    query = "--query-gpu=name,pci.bus_id,compute_cap", "--format=csv,noheader"
    name, pci, capability = execute("nvidia-smi", "-i", gpu.uuid, *query).stdout.strip().split(", ")
    assert (name, capability) == (gpu.name, gpu.compute_capability)
    assert pci.lower().endswith(gpu.pci)
