"""`gpudyno` with a table of made-up parts, on real ranks that start a real MPI.

NODES names the node of each rank. FAULTS is a list of `node:fault`, from those below.
"""

import ctypes
import os
import platform
import re
import signal
import sys
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from gpudyno.api.record import new_run, where
from gpudyno.check import parts
from gpudyno.check.part import find_part
from gpudyno.cli import main
from gpudyno.clock import wait_until
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.results.model import Metric, Result, Run

REAL_PARTS = parts.PARTS
RANK_PID, LOG = os.getpid(), Path("measured.log")
if nodes := os.environ.get("NODES"):
    platform.node = lambda: nodes.split()[Rank.current().number]


def has(fault, node=None):
    return f"{node or node_name()}:{fault}" in os.environ.get("FAULTS", "").split()


def made_up(task, rate):
    metrics = {"bytes_per_second": Metric(rate, "B/s"), "time": Metric(1e4 / rate, "s")}
    place = where(task.device)
    return new_run([Result(benchmark=task.name, params=task.params, where=place, metrics=metrics)])


def times_measured(task):
    entry = f"{node_name()} {task.name}\n"
    with LOG.open("a") as log:
        log.write(entry)
    return LOG.read_text().count(entry)


def memory(task, _):
    is_first = times_measured(task) == 1
    return made_up(task, 1e9 if has("slow") or (has("slow-once") and is_first) else 1e11)


def hashing(task, _):
    for name in "KILL", "STOP", "TERM":
        if has(name):
            os.kill(RANK_PID, signal.Signals[f"SIG{name}"])
    if has("crash"):
        os.abort()
    if any(map(has, ["KILL", "STOP", "TERM", "endless"])):
        time.sleep(100)
    times_measured(task)
    return made_up(task, 1e9)


def link(task, _):
    from mpi4py import MPI

    if has("link-hangs"):
        time.sleep(100)
    if has("link-crashes"):
        os.abort()
    if has("link-aborts"):
        MPI.COMM_WORLD.Abort(1)
    if os.environ.get("WITH_GPUS"):
        Path("late-xid").touch()
    peer = task.params["peer"]
    is_slow = has("slow-links") or has("slow-links", peer)
    return made_up(task, 1e9 if is_slow else 1e10) if node_name() < peer else Run()


def cpu_burn(task, _):
    """It lasts until loopback has carried 100 MB, and gives those bytes as the ones it hashed."""
    if has("dies-burning"):
        os.kill(RANK_PID, signal.SIGKILL)
    began, run = loopback_bytes(), made_up(task, 1)
    if os.environ.get("AWAIT_TRAFFIC"):
        wait_until(lambda: loopback_bytes() - began > 1e8, 30)
    run.results[0].metrics = {"hashed": Metric(loopback_bytes() - began, "B")}
    return run


def loopback_bytes():
    return int(re.search(r"lo: *(\d+)", Path("/proc/net/dev").read_text())[1])


def traffic(task, run_case):
    """The real one, unless this node spoils it."""
    from gpudyno.check.measures import traffic

    def with_a_flipped_bit(buffers):
        for hop, (outgoing, incoming) in enumerate(pairwise(buffers)):
            outgoing[7] ^= hop == 5
            yield outgoing, incoming

    if has("corrupts"):
        traffic.pairwise = with_a_flipped_bit
    if has("traffic-hangs"):
        time.sleep(100)
    if has("dies-burning"):
        os.kill(os.getppid(), signal.SIGKILL)
    return run_case(task)


def row(name, device, measure=None):
    part = find_part(parts.PARTS, name, device)
    return replace(part, measure=measure, places=None) if measure else part


parts.PARTS = [
    *([row("check.core", "rank")] if os.environ.get("REAL_CORES") else []),
    row("transfer.host", "cpu", memory),
    row("hash", "cpu", hashing),
    row("check.burn", "cpu", cpu_burn),
    row("check.burn", "gpu"),
    row("check.burn", "traffic", traffic),
    row("mpi.sendrecv", "network", link),
    row("mpi.bibw", "network", link),
]
if os.environ.get("WITH_GPUS"):  # the real parts, with no more data than the made-up NCCL bears
    parts.PARTS = [
        replace(part, case={"size": 2**10}) if part.name == "nccl.all_reduce" else part
        for part in REAL_PARTS
        if part.name in ("check.gpus", "check.ecc", "check.xid", "nccl.all_reduce")
    ] + parts.PARTS
if has("shim"):  # its functions take the place of MPI's
    ctypes.CDLL("./shim.so", ctypes.RTLD_GLOBAL)
if has("absent"):
    sys.exit(0)
main()
