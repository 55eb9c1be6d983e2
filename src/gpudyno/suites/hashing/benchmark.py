"""The `hash` benchmark."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

from gpudyno.api.benchmark import benchmark
from gpudyno.api.measure import measure
from gpudyno.api.state import State
from gpudyno.engine.metrics import over, resolved_time
from gpudyno.errors import Cause, NoWorkError
from gpudyno.results.model import Metric, Result
from gpudyno.results.text import quantity
from gpudyno.suites.hashing import quality
from gpudyno.suites.hashing.algorithms import Algorithm
from gpudyno.suites.hashing.case import Case
from gpudyno.suites.hashing.launch import WARP, Launch, Limits
from gpudyno.suites.hashing.plan import default_axes
from gpudyno.suites.hashing.reference import hash_on_cpu
from gpudyno.suites.measuring import measure_or_skip
from gpudyno.topology.cpuset import free_memory

_SPARE_BYTES = 2**29  # for the timer's flush, or NumPy's work
_NO_TIMEOUT = 1e9
_SHORTEST_TO_COMPARE = 20e-6  # under this, hashing and copy both show latency and no rate


@benchmark(device="pool", **default_axes(["gpu"]))
def hash(
    state: State,
    algorithm: str,
    rows: int,
    size: int,
    hash_bits: int,
    chunk_bits: int,
    gpus: int,
    mode: str,
    threads: int = 0,
    rows_per_thread: int = 0,
    streams: int = 1,
    runs: int = 0,
    **labels: object,
) -> None:
    """Time the hashing of rows. `labels` are the keys of a profile that only fill columns."""
    if gpus > len(state.devices):
        state.skip(f"it needs {gpus} GPUs, and the pool has {len(state.devices)}")
    if mode == "shared" and rows < gpus:
        state.skip("there are fewer rows than GPUs")
    chosen = Algorithm.of(algorithm, hash_bits, chunk_bits)
    shape = {"threads": threads, "rows_per_thread": rows_per_thread}
    launch = Launch.tuned(chosen, size, **shape, limits=_limits(state.devices[:gpus]))
    if launch.segment and launch.threads % WARP:
        state.skip(f"rows of this size need a multiple of {WARP} threads")
    case = Case(launch, rows, size, state.devices[:gpus], mode == "shared", streams)
    state.spans(case.devices)
    state.throughput(items=case.total_rows, bytes=case.total_rows * case.bytes_per_row)
    exactly = {"target_samples": runs, "min_samples": 1, "timeout": _NO_TIMEOUT} if runs else {}
    on_device = _on_cpu if state.device == "cpu" else _on_gpus
    result = on_device(state, case, {"batch": False, **exactly})

    judged = min(size, quality.LONGEST_ROW)
    result.metrics["avalanche_bias"] = Metric(quality.avalanche_bias(chosen, judged), "1")
    result.metrics["collisions"] = Metric(quality.collisions(chosen, judged), "1")


def _limits(devices: list[str]) -> Limits:
    if "cpu" in devices:
        return Limits(0, 0)
    from gpudyno.devices.cuda.memory import gpu_of
    from gpudyno.suites.hashing.kernel import limits_of

    return limits_of(*map(gpu_of, devices))


def _on_cpu(state: State, case: Case, options: dict[str, Any]) -> Result:
    needed = case.rows * case.bytes_per_row
    _require_room(state, "the host", needed, free_memory())
    memory = np.random.default_rng(0).integers(0, 256, needed, np.uint8)
    hashes, rows = np.split(memory, [case.rows * case.algorithm.hash_bytes])
    rows, hashes = rows.reshape(case.rows, -1), hashes.view(case.algorithm.dtype)
    result = measure_or_skip(state, partial(hash_on_cpu, rows, case.algorithm, hashes), **options)
    half = needed // 2
    copy = partial(np.copyto, memory[half : 2 * half], memory[:half])
    _add_rates(result, case, _time_beside(result, copy, device="cpu"), half)
    return result


def _on_gpus(state: State, case: Case, options: dict[str, Any]) -> Result:
    from gpudyno.devices.cuda.memory import free_bytes
    from gpudyno.suites.hashing.job import Job, Part, connect, needed_bytes

    for gpu, needed in needed_bytes(case).items():
        _require_room(state, gpu, needed, free_bytes(gpu))
        if case.launch.shared_bytes > _limits([gpu]).shared_bytes:
            state.skip(f"{gpu} has too little shared memory for {case.launch.threads} threads")
    with ExitStack() as stack:
        unreachable = connect(stack, case.devices) if case.shared else []
        job = Job(stack, case)
        work = partial(job.queue, Part.scatter, Part.hash, Part.gather)
        result = measure_or_skip(state, work, stream=job.stream, **options)
        job.check()

        def time_of(step: Callable[[Part], None]) -> Metric | None:
            return _time_beside(result, partial(job.queue, step), stream=job.stream)

        if moved := sum(part.shard.rows for part in job.parts if part.shard.travels):
            for name, amount, step in (
                ("scatter", moved * case.size, Part.scatter),
                ("kernel", case.rows * case.size, Part.hash),
                ("gather", moved * case.algorithm.hash_bytes, Part.gather),
            ):
                if time := time_of(step):
                    result.metrics[f"{name}_bytes_per_second"] = over(amount, time, "B/s")
        copied = sum(part.copied_bytes for part in job.parts)
        _add_rates(result, case, time_of(Part.copy) if copied else None, copied)
    result.notes += [
        f"{gpu} has no peer access, so its copies pass the host." for gpu in unreachable
    ]
    result.settings |= {
        "threads": case.launch.threads,
        "rows_per_thread": case.launch.rows_per_thread,
        "blocks": case.launch.blocks(job.parts[0].shard.rows),
    }
    return result


def _require_room(state: State, place: str, needed: int, free: int) -> None:
    if needed + _SPARE_BYTES > free:
        state.skip(
            f"it needs {quantity(needed + _SPARE_BYTES, 'B')} on {place}, "
            f"which has {quantity(free, 'B')} free",
            Cause.OUT_OF_MEMORY,
        )


def _time_beside(result: Result, work: Callable[[], object], **place: Any) -> Metric | None:
    """The time of other work, sampled as the result was. Under a profiler there is none."""
    if result.settings["run_once"]:
        return None
    place |= {name: result.settings[name] for name in ("flush", "gate", "timer", "sustained")}
    with suppress(NoWorkError):
        return resolved_time(measure(work, batch=False, timeout=0.5, **place))
    return None


def _add_rates(result: Result, case: Case, copy_time: Metric | None, copied: int) -> None:
    if time := resolved_time(result):
        result.metrics["input_bytes_per_second"] = over(case.total_rows * case.size, time, "B/s")
        if copy_time and time.value >= _SHORTEST_TO_COMPARE:
            traffic = over(case.total_rows * case.bytes_per_row, time, "B/s")
            result.metrics["copy_share"] = over(traffic, over(2 * copied, copy_time, "B/s"), "1")
