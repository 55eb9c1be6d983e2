"""The bandwidth from one node's CPUs to one node's memory."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise

import numpy as np

from gpudyno.api.benchmark import State
from gpudyno.errors import MeasurementError
from gpudyno.results.text import quantity
from gpudyno.suites.measuring import measure_or_skip
from gpudyno.suites.transfer.sites import cpu_nodes, site_of, unverified
from gpudyno.topology.machine import this_machine
from gpudyno.topology.numa import bind_cpus
from gpudyno.topology.pages import PlacementError

_MIB = 1 << 20
_BYTES_PER_THREAD = 256 * _MIB  # in one call, so that waking the threads is a small part of it
_MOST_PASSES = 256
_TIMES_THE_CACHE = 2  # for each of the two buffers


def default_size() -> int:
    """A power of two that is well beyond the caches of any node."""
    machine = this_machine()
    caches = max(machine.cache_bytes(machine.nodes[node].cpus) for node in cpu_nodes())
    size = 1 << (_TIMES_THE_CACHE * caches - 1).bit_length()
    return min(max(size, 256 * _MIB), 1024 * _MIB)  # a VM may claim a whole cache for each CPU


class _Part:
    """One thread's stretch of the buffers."""

    def __init__(self, source: np.ndarray, target: np.ndarray, passes: int) -> None:
        self._source, self._target, self._passes = source, target, passes
        self.is_unchecked = self.is_wrong = False

    def fill(self) -> None:
        random = np.random.default_rng(self._source.ctypes.data)
        block = np.frombuffer(random.bytes(_MIB), np.uint8)
        for start in range(0, len(self._source), _MIB):
            piece = self._source[start : start + _MIB]
            np.add(block[: len(piece)], start // _MIB % 256, out=piece)
        np.invert(self._source, out=self._target)

    def copy(self) -> None:
        arguments = self._target.ctypes.data, self._source.ctypes.data, len(self._source)
        for _ in range(self._passes):
            ctypes.memmove(*arguments)  # without the interpreter's lock
        self.is_unchecked = True

    def check(self) -> None:
        """It then spoils the target, so that the next copy has to prove itself."""
        if self.is_unchecked:
            np.bitwise_xor(self._target, self._source, out=self._target)
            self.is_wrong |= bool(self._target.max())
            np.invert(self._source, out=self._target)
            self.is_unchecked = False


def copy_on_node(state: State, cpu_node: int, memory_node: int, size: int) -> None:
    """A thread on each of the node's cores copies a stretch of one buffer to another."""
    try:
        site = site_of(cpu_node, memory_node)
        source, target = site.pages(size), site.pages(size)
    except PlacementError as error:
        state.skip(str(error))
    machine = this_machine()
    cores = machine.cores(site.cpus)[: max(size // _MIB, 1)]
    passes = min(-(-_BYTES_PER_THREAD * len(cores) // size), _MOST_PASSES)
    edges = [size * at // len(cores) // 64 * 64 for at in range(len(cores))]
    parts = [
        _Part(source.array[a:b], target.array[a:b], passes) for a, b in pairwise([*edges, size])
    ]
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in cores]
        for thread, core in zip(threads, cores, strict=True):
            thread.submit(bind_cpus, core).result()

        def on_all(method: Callable[[_Part], None]) -> None:
            for task in [t.submit(method, part) for t, part in zip(threads, parts, strict=True)]:
                task.result()

        on_all(_Part.fill)
        result = measure_or_skip(
            state,
            lambda: on_all(_Part.copy),
            setup=None if state.wants_energy else lambda: on_all(_Part.check),
            batch=False,
            precision=0.02,
            timeout=1.0,
        )
        on_all(_Part.check)
    source.check()
    target.check()
    if any(part.is_wrong for part in parts):
        raise MeasurementError(f"wrong data after copies in the memory of node {memory_node}")
    result.notes += [
        f"Threads: {len(cores)}. Copies in each timed call: {passes}.",
        *unverified(source, target),
    ]
    moved, time = 2 * size * passes, result.metrics["time"]
    peak = machine.rated_bandwidth(cpu_node, memory_node)
    if moved > peak * (time.high or time.value):
        why = f"its rating, {quantity(peak, 'B/s')}, is too low" if peak else "it gives no rating"
        result.notes.append(f"There is no share of the peak. The firmware must tell it, and {why}.")
        peak = 0
    state.throughput(bytes=moved, peak=peak)
    if size < max(_TIMES_THE_CACHE * machine.cache_bytes(site.cpus), _MIB):
        result.notes.append(
            "The buffers are small beside the caches, so this is not memory's rate."
        )
