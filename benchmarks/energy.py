"""gpudyno's joules beside two plain reads of NVML's counter and Zeus.

    python benchmarks/energy.py [processes] [slowdown] [kernels]

Needs an otherwise idle NVIDIA GPU, PyTorch and Zeus. Exits 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from contextlib import contextmanager, nullcontext
from statistics import median

import numpy as np
import pynvml
import torch
from numpy.lib.stride_tricks import sliding_window_view
from zeus.monitor import ZeusMonitor

import gpudyno
from gpudyno.stats.intervals import mean

MIB = 2**20
LONG_RUN, SHORT_RUN, WINDOW = 20.0, 2.5, 0.25
WINDOWS, LOOP_ROUNDS, LOOP_SECONDS = 15, 8, 2.1

pynvml.nvmlInit()
BOARD = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties().uuid}")
ZEUS = ZeusMonitor(gpu_indices=[torch.cuda.current_device()])


def counter():
    return pynvml.nvmlDeviceGetTotalEnergyConsumption(BOARD) * 1e-3


@contextmanager
def peers():
    """Gives a dict that then holds each peer's joules and seconds."""
    readings = {}
    ZEUS.begin_window("block", sync_execution=False)
    joules, began = counter(), time.perf_counter()
    yield readings
    readings["two reads"] = counter() - joules, time.perf_counter() - began
    zeus = ZEUS.end_window("block", sync_execution=False)
    readings["Zeus"] = zeus.total_energy, zeus.time


def workloads():
    def scale(size):
        x, out = (torch.rand(size // 4, device="cuda") for _ in range(2))
        return lambda: torch.mul(x, 2, out=out)

    def matmul(n):
        a, b, out = (torch.randn(n, n, dtype=torch.bfloat16, device="cuda") for _ in range(3))
        return lambda: torch.mm(a, b, out=out)

    return {
        "torch.mul 18 MiB": scale(18 * MIB),
        "matmul 3072": matmul(3072),
        "torch.mul 2 GiB": scale(2048 * MIB),
        "matmul 15360": matmul(15360),
    }


def loop(work, seconds, *, chunk):
    """How many calls ran."""
    calls, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        for _ in range(chunk):
            work()
        torch.cuda.synchronize()
        calls += chunk
    return calls


def report_joules_per_call(name, work):
    """gpudyno runs before the long run and after it, so on a cooler chip and a warmer one."""

    def ours():
        began = time.perf_counter()
        return gpudyno.measure(work, energy=True), time.perf_counter() - began

    runs = [ours()]
    call = runs[0][0].metrics["time"].value
    chunk, joules = round(0.1 / call), counter()
    with peers() as short:
        first_calls = loop(work, SHORT_RUN, chunk=chunk)
    calls = first_calls + loop(work, LONG_RUN - SHORT_RUN, chunk=chunk)
    truth = (counter() - joules) / calls
    runs.append(ours())

    energies = [result.metrics["energy"] for result, _ in runs]
    errors = [energy.value / truth - 1 for energy in energies]
    slowest = max(seconds for _, seconds in runs)
    cells = [
        name,
        f"{call * 1e6:.0f}",
        f"{truth * 1e3:.4g}",
        ", ".join(f"{error:+.1%}" for error in errors),
        f"{max((e.high - e.low) / 2 / e.value for e in energies):.1%}",
        f"{slowest:.1f}",
        *(f"{used / first_calls / truth - 1:+.1%}" for used, _ in short.values()),
    ]
    print("|", " | ".join(cells), "|")
    targets = {"within 3%": max(map(abs, errors)) <= 0.03, "in 3 s": slowest <= 3}
    return [f"{name}: {target}" for target, met in targets.items() if not met]


def report_windows(work):
    """The load runs on in a thread, and its mean over all windows is the truth."""
    stop = threading.Event()

    def load():
        while not stop.is_set():
            loop(work, 0.1, chunk=8)

    thread = threading.Thread(target=load)
    thread.start()
    time.sleep(2)
    watts = {"gpudyno": [], "two reads": [], "Zeus": []}
    joules, began = counter(), time.perf_counter()
    for number in range(WINDOWS):
        with gpudyno.EnergyMeter() as meter:
            time.sleep(WINDOW)
        watts["gpudyno"].append(meter.results[0].metrics["power"].value)
        time.sleep(0.1 * number / WINDOWS)  # the meter ends in step with the counter
        with peers() as readings:
            time.sleep(WINDOW)
        for name, (used, seconds) in readings.items():
            watts[name].append(used / seconds)
    truth = (counter() - joules) / (time.perf_counter() - began)
    stop.set()
    thread.join()
    errors = {name: [abs(w / truth - 1) for w in own] for name, own in watts.items()}
    for name, own in errors.items():
        print(f"250 ms at {truth:.0f} W, {name}: {median(own):.1%} off, at worst {max(own):.1%}")
    return ["a 250 ms window: within 3%"] * (median(errors["gpudyno"]) > 0.03)


def lost_share(work):
    """How much longer the loop takes than at its own pace, and its seconds a chunk.

    A machine's pace drifts by several percent within seconds, metered or not. So each chunk is held
    against the median of those around it, which leaves the time that interruptions took.
    """
    ticks = [time.perf_counter()]
    while ticks[-1] - ticks[0] < LOOP_SECONDS:
        for _ in range(100):
            work()
        torch.cuda.synchronize()
        ticks.append(time.perf_counter())
    chunks = np.diff(ticks)
    pace = np.median(sliding_window_view(np.pad(chunks, 20, "reflect"), 41), axis=1)
    return chunks.sum() / pace.sum() - 1, chunks.mean()


@contextmanager
def thief():
    """A control: a thread that takes 2% of the CPU, in one burst a second."""
    stop = threading.Event()

    def steal():
        while not stop.wait(0.98):
            end = time.thread_time() + 0.02
            while time.thread_time() < end:
                zlib.crc32(bytes(2**18))  # without the interpreter's lock, as NVML's calls run

    thread = threading.Thread(target=steal)
    thread.start()
    yield
    stop.set()
    thread.join()


def report_slowdown():
    """On one CPU, which the meter's thread must then share with the loop."""
    x, cpus = torch.zeros(1, device="cuda"), os.sched_getaffinity(0)
    x.neg_()
    beside = {"nothing": nullcontext, "the meter": gpudyno.EnergyMeter, "a 2% control": thief}
    taken = {name: [] for name in beside}
    os.sched_setaffinity(0, {max(cpus)})
    for turn in range(LOOP_ROUNDS):
        for name in np.roll(list(beside), turn):
            with beside[name]():
                taken[name].append(lost_share(x.neg_))
    os.sched_setaffinity(0, cpus)
    plain, bounds = np.array(taken.pop("nothing")), {}
    for name, own in taken.items():
        lost, paced = np.array(own).T
        lost, whole = mean(lost - plain[:, 0]), mean(paced / plain[:, 1] - 1)
        bounds[name] = lost.high
        print(
            f"Beside {name} a launch-bound loop loses {lost.value:+.2%} +/- {lost.half_width:.2%}; "
            f"with the machine's drift, it takes {whole.value:+.1%} +/- {whole.half_width:.1%}"
        )
    return ["slowdown: under 1%"] * (bounds["the meter"] >= 0.01)


def report_processes():
    def seconds(*arguments):
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - began

    energy = "-m", "gpudyno", "energy"
    with tempfile.TemporaryDirectory() as folder:
        save = median(seconds(*energy, "--save", f"{folder}/state") for _ in range(7))
    one_read = (
        "from pynvml import *; nvmlInit(); "
        "nvmlDeviceGetTotalEnergyConsumption(nvmlDeviceGetHandleByIndex(0))"
    )
    plain = median(seconds("-c", one_read) for _ in range(7))
    peak = "sleep 2; grep VmHWM /proc/$PPID/status"
    line = subprocess.check_output([sys.executable, *energy, "--", "sh", "-c", peak])
    megabytes = int(line.split()[1]) * 1024 / 1e6
    print(f"--save: {save:.2f} s, {save / plain:.1f}x a Python process that reads the counter once")
    print(f"The wrapper's peak memory: {megabytes:.0f} MB")
    return ["--save: under 0.4 s"] * (save >= 0.4) + ["wrapper: under 60 MB"] * (megabytes >= 60)


def report_kernels():
    works = workloads()
    for work in works.values():
        work()
    gpudyno.measure(works["matmul 3072"])  # the first call in a process loads NumPy and the kernels
    print("| Kernel | us | 20 s run, mJ | gpudyno | Interval +/- | Takes, s | Two reads | Zeus |")
    print("|---" + "|--:" * 7 + "|")
    missed = [miss for name, work in works.items() for miss in report_joules_per_call(name, work)]
    return missed + report_windows(works["torch.mul 2 GiB"])


def main():
    print(torch.cuda.get_device_name(), "driver", pynvml.nvmlSystemGetDriverVersion())
    parts = {"processes": report_processes, "slowdown": report_slowdown, "kernels": report_kernels}
    missed = [miss for name in sys.argv[1:] or parts for miss in parts[name]()]
    print(*(f"MISSED {target}" for target in missed), sep="\n")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
