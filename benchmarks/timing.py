"""gpudyno beside nvbench and Triton's do_bench, with CUPTI's kernel records as the truth.

    python benchmarks/timing.py

Needs an NVIDIA GPU, PyTorch, Triton, CuPy and cuda-bench. Exits 1 if a target is missed.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import cuda.bench
import cupy
import torch
import triton
import triton.language as tl
from torch.profiler import ProfilerActivity, profile

import gpudyno

REPEATS = 20
MIB = 2**20
KERNELS = cupy.RawModule(code=Path(__file__).with_name("kernels.cu").read_text())


@triton.jit
def add_kernel(x, y, out, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at))


def launcher(name, blocks, threads, *arguments):
    kernel = KERNELS.get_function(name)
    return lambda: kernel((blocks,), (threads,), arguments)


def workloads():
    def spin(microseconds):
        return launcher("spin", 1, 1, cupy.uint64(1000 * microseconds))

    def copy(size):
        origin = cupy.tile(cupy.random.randint(0, 2**31, MIB // 4, dtype=cupy.int32), size // MIB)
        return launcher("copy", size // 4096, 256, origin, cupy.empty_like(origin))

    def matmul(n):
        a, b, out = (torch.randn(n, n, dtype=torch.bfloat16, device="cuda") for _ in range(3))
        return lambda: torch.mm(a, b, out=out)

    x, y, out = (torch.rand(2 * MIB, device="cuda") for _ in range(3))
    few, few_out = x[:1024], out[:1024]
    largest = min(16384, torch.cuda.mem_get_info()[0] // MIB // 4)
    return {
        "empty": spin(0),
        "torch.mul 4 KiB": lambda: torch.mul(few, 2, out=few_out),
        "matmul 512": matmul(512),
        "copy 8 MiB": copy(8 * MIB),
        "spin 5 us": spin(5),
        "Triton add 8 MiB": lambda: add_kernel[(2048,)](x, y, out, 1024),
        "mul, sum": lambda: torch.mul(x, 2, out=out).view(2048, -1).sum(1),
        "mul, relu, add": lambda: torch.mul(x, 2, out=out).relu_().add_(1),
        "matmul 2048": matmul(2048),
        "spin 90 us": spin(90),
        "matmul 3072": matmul(3072),
        "matmul 4096": matmul(4096),
        "copy 320 MiB": copy(320 * MIB),
        "copy 2 GiB": copy(2048 * MIB),
        f"copy {largest // 1024} GiB": copy(largest * MIB),
    }


def timed(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def by_gpudyno(works):
    """Results and wall times. The repeats of one kernel lie apart, as a user's would."""
    gpudyno.measure(works["empty"])  # the first call in a process loads NumPy and the kernels
    runs = {name: [] for name in works}
    for _ in range(REPEATS):
        for name, work in works.items():
            runs[name].append(timed(lambda work=work: gpudyno.measure(work)))
    return runs


def by_do_bench(works):
    def bench(work):
        return timed(lambda: triton.testing.do_bench(work, return_mode="median") * 1e-3)

    bench(works["empty"])
    return {name: bench(work) for name, work in works.items()}


def by_nvbench(works):
    """Its cold median and wall time, under its default rule."""

    def case(state):
        state.set_stream(torch.cuda.current_stream())
        work = works[state.get_string("work")]
        state.exec(lambda _: work(), batched=False)

    cuda.bench.register(case).add_string_axis("work", list(works))
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        device = str(torch.cuda.current_device())
        cuda.bench.run_all_benchmarks(["nvbench", "--quiet", "-d", device, "--json", file.name])
        results = gpudyno.load(file.name).results
    return {
        result.params["work"]: (result.metrics["time"].value, result.metrics["wall_time"].value)
        for result in results
    }


def recorded_calls(run, opener, closer):
    """CUPTI's span from first start to last end, and the launches, between two kernels."""
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        reply = run()
    records = profiler.profiler.kineto_results.events()
    on_gpu = (record for record in records if record.device_type().name == "CUDA")
    calls, edges = [], []
    for record in sorted(on_gpu, key=lambda record: record.start_ns()):
        if record.name() == opener:
            calls.append(edges := [])
        elif record.name() == closer:
            edges = []
        elif record.name() != "gpudyno_empty":
            edges += [record.start_ns(), record.start_ns() + record.duration_ns()]
    return reply, [((max(call) - min(call)) * 1e-9, len(call) // 2) for call in calls if call]


def by_cupti(works):
    """The median span and the launches of a call, in a run of its own, after a reading flush."""
    zeros = cupy.zeros(2 * torch.cuda.get_device_properties().L2_cache_size, cupy.uint8)
    wait = launcher("truth_wait", 1, 1)
    flush = launcher("truth_flush", zeros.size // 4096, 256, zeros)
    order = [name for _ in range(REPEATS) for name in works for _ in range(10)]
    shift, shuffler = launcher("spin", 1, 1, cupy.uint64(0)), random.Random(0)

    def run():
        for name in order:
            wait()
            for _ in range(shuffler.randrange(4)):  # the gaps depend on the place in the queue
                shift()
            flush()
            works[name]()
            torch.cuda.synchronize()

    calls = {name: [] for name in works}
    for name, call in zip(order, recorded_calls(run, "truth_flush", "truth_wait")[1], strict=True):
        calls[name].append(call)
    return {name: (median(span for span, _ in own), own[0][1]) for name, own in calls.items()}


def error_on_same_launches(work):
    """Against CUPTI's records of the very launches that gpudyno times, so at the same clock."""
    result, calls = recorded_calls(
        lambda: gpudyno.measure(work, batch=False), "gpudyno_gate", "gpudyno_stamp"
    )
    kept = calls[-result.sampling.count :]
    return result.metrics["time"].value - median(span for span, _ in kept)


def report(name, cupti, same, runs, nvbench, do_bench):
    """Print a kernel's row, and give the targets that it misses."""
    truth, launches = cupti
    times = [result.metrics["time"] for result, _ in runs]
    pooled = median(sample for result, _ in runs for sample in result.samples["time"])
    worst = max((time.value - truth for time in times), key=abs)
    held = sum(time.low <= pooled <= time.high for time in times)
    wall = median(seconds for _, seconds in runs)
    slowest = max(seconds for _, seconds in runs)
    cells = [
        name if launches == 1 else f"{name} ({launches} launches)",
        f"{truth * 1e6:.2f}",
        f"{(pooled - truth) * 1e6:+.2f} ({worst * 1e6:+.2f})",
        f"{same * 1e6:+.2f}",
        f"{(nvbench[0] - truth) * 1e6:+.2f}",
        f"{(do_bench[0] - truth) * 1e6:+.2f}",
        f"{median(time.high - time.low for time in times) / 2 * 1e6:.2f}",
        f"{held}, {sum(time.low <= truth <= time.high for time in times)}",
        f"{wall * 1e3:.0f} ({slowest * 1e3:.0f})",
        f"{nvbench[1] / wall:.1f}x",
        f"{do_bench[1] / wall:.1f}x",
    ]
    print("|", " | ".join(cells), "|")
    peers_error = min(abs(nvbench[0] - truth), abs(do_bench[0] - truth))
    targets = {
        "within 0.7 us or 1%": launches > 1 or abs(worst) <= max(0.7e-6, 0.01 * truth),
        "closer than both peers": truth >= 100e-6 or abs(worst) < peers_error,
        "an answer in 60 ms": truth > 250e-6 or slowest <= 0.06,
        "17 of 20 intervals hold the pooled median": held >= 17,
    }
    return [f"{name}: {target}" for target, met in targets.items() if not met]


def report_startup():
    """Print the time to import and to get help, and give the targets that they miss."""

    def import_time(module):
        source = f"import time; t = time.time(); import {module}; print(time.time() - t)"
        return float(subprocess.check_output([sys.executable, "-c", source]))

    def process_time(*arguments):
        return timed(lambda: subprocess.check_output([sys.executable, *arguments]))[1]

    rows = [
        ("import cuda.bench", lambda: import_time("cuda.bench"), None),
        ("import gpudyno", lambda: import_time("gpudyno"), 0.1),
        ("python -c pass", lambda: process_time("-c", "pass"), None),
        ("gpudyno --help", lambda: process_time("-m", "gpudyno", "--help"), 0.3),
    ]
    missed = []
    for name, take, limit in rows:
        seconds = median(take() for _ in range(9))
        print(f"{name}: {seconds * 1e3:.0f} ms")
        if limit and seconds > limit:
            missed.append(f"{name}: under {limit} s")
    return missed


def main():
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        works = workloads()
        for work in works.values():
            work()
        nvbench, do_bench, ours = by_nvbench(works), by_do_bench(works), by_gpudyno(works)
        truth = by_cupti(works)  # last, since CUPTI slows launches once it is attached
        same = {name: error_on_same_launches(work) for name, work in works.items()}
    print(torch.cuda.get_device_name(), json.dumps(ours["empty"][0][0].origin.versions))
    print(
        "| Kernel | CUPTI | gpudyno (worst) | Same launches | nvbench | `do_bench` | Interval +/- "
        "| Hold pooled, CUPTI | Answer, ms (worst) | nvbench takes | `do_bench` takes |"
    )
    print("|---" + "|--:" * 10 + "|")
    missed = [
        m for n in works for m in report(n, truth[n], same[n], ours[n], nvbench[n], do_bench[n])
    ]
    missed += report_startup()
    print(*(f"MISSED {target}" for target in missed), sep="\n")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
