"""`gpudyno` with made-up parts of a node, and real ranks, cores and links.

NODES names the node of each rank. FAULTS is a list of `node:fault`, from those below.
"""

import os
import signal
import sys
import time
from pathlib import Path

from gpudyno.cluster import rank

if nodes := os.environ.get("NODES"):
    rank.node_name = lambda *_: nodes.split()[rank.Rank.current().number]

from gpudyno.api.record import new_run, where
from gpudyno.check import cores, links_child, local_mpi, node
from gpudyno.cli import main
from gpudyno.results.model import Metric, Result

RANK_PID = os.getpid()


def has(fault):
    return f"{rank.node_name()}:{fault}" in os.environ.get("FAULTS", "").split()


def part(name, rate):
    with Path("measured.log").open("a") as log:
        print(rank.node_name(), name, file=log)
    metrics = {"bytes_per_second": Metric(rate, "B/s")}
    return new_run([Result(benchmark=name, where=where("cpu"), metrics=metrics)])


def measure(**_):
    yield part("transfer.host", 1e9 if has("slow") or has("slow-once") else 1e11)
    for name in "KILL", "STOP", "TERM":
        if has(name):
            os.kill(RANK_PID, signal.Signals[f"SIG{name}"])
    if has("crash"):
        os.abort()
    if any(map(has, ["KILL", "STOP", "TERM", "endless"])):
        time.sleep(100)
    yield part("hash", 1e9)


def measure_again(suspects, **_):
    return [part(r.benchmark, 1e9 if has("slow") else 1e11) for r in suspects if r.metrics]


def work_in_mpi(*arguments, work=links_child.work):
    """The messages are real, but their figures are not."""
    from gpudyno.check import messages
    from gpudyno.comm import library

    def start(level, real=library.start):
        time.sleep(100 * has("init-hangs"))
        return os.abort() if has("init-aborts") else real(level)

    def measure_pair(pair, pulse, real=messages.measure_pair):
        time.sleep(100 * has("link-hangs"))
        if has("link-aborts"):
            library.MPI.COMM_WORLD.Abort(1)
        factor = max(pair.allgather(10 if has("slow-links") else 1))
        for run in real(pair, pulse):
            rate, latency = Metric(1e10 / factor, "B/s"), Metric(1e-6 * factor, "s")
            run.results[0].metrics |= {"bytes_per_second": rate, "time": latency}
            yield run

    library.start, messages.measure_pair = start, measure_pair
    messages._OPTIONS = messages.Options(iterations=2, timeout=0.01)
    work(*arguments)


node.measure, node.measure_again, local_mpi.measure = measure, measure_again, lambda _: []
if not os.environ.get("REAL_CORES"):  # other tests' work would fail them
    cores.measure = lambda number: [cores.shared(number)]
if not os.environ.get("REAL_LINKS"):
    links_child.work = work_in_mpi
if has("absent"):
    sys.exit(0)
main()
