"""The check's benchmarks on the host. Importing them calls no driver, which may be stuck."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from gpudyno.api.benchmark import State, benchmark
from gpudyno.check import inventory
from gpudyno.engine.axes import Case
from gpudyno.errors import WrongDataError
from gpudyno.results.model import Metric
from gpudyno.suites.hashing.algorithms import Algorithm
from gpudyno.suites.hashing.reference import hash_on_cpu
from gpudyno.suites.transfer.host import copy_on_node
from gpudyno.topology.machine import this_machine

GPUDYNO_SUITE = "check"

CPU_HASH: Case = {"algorithm": "xxh64", "size": 64, "rows": 2**18}
# The sum of the xxHash library's hashes of those rows, which count up in 64-bit words.
SUM_OF_HASHES = 0x99373EF9A6554197


@benchmark(devices=[""])
def gpus(state: State, devices: str) -> None:
    inventory.take(state.report(), this_machine(), os.environ, devices)


@benchmark(cpu_node=[0], memory_node=[0], size=[0], threads=[0])
def host_memory(state: State, cpu_node: int, memory_node: int, size: int, threads: int) -> None:
    """A copy within host memory. `threads` only keeps unlike results from being compared."""
    with _counting_other_work(state):
        copy_on_node(state, cpu_node, memory_node, size)


@benchmark(cases=[CPU_HASH])
def cpu_hash(state: State, algorithm: str, size: int, rows: int) -> None:
    """Hashes on the CPU, which are checked against known ones."""
    data = np.arange(rows * size // 8, dtype="<u8").view(np.uint8).reshape(rows, size)
    hashes = np.zeros(rows, np.uint64)
    work = partial(hash_on_cpu, data, Algorithm.of(algorithm), hashes)

    def verify() -> None:
        if int(hashes.sum()) != SUM_OF_HASHES:
            raise WrongDataError("wrong data: the CPU's hashes differ from the known ones")
        hashes[:] = 0

    with _counting_other_work(state):
        state.measure(work, check=verify, batch=False, bytes=rows * (size + 8))


@contextmanager
def _counting_other_work(state: State) -> Iterator[None]:
    """Add how many CPUs other work kept busy meanwhile, which would explain a low figure."""
    began, before = time.monotonic(), _others_seconds()
    yield
    cpus = (_others_seconds() - before) / (time.monotonic() - began)
    state.report().metrics["other_cpus"] = Metric(max(cpus, 0.0), "x")


def _others_seconds() -> float:
    """The CPU time of other processes, and of other virtual machines on our CPUs."""
    user, nice, system, _, _, _, _, steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + steal) / os.sysconf("SC_CLK_TCK") - time.process_time()
