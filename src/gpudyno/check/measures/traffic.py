"""The network's share of `check.burn`: messages that go round a ring of two or three nodes.

Each rank passes on what it receives. So every transfer is checked by one comparison, when the
message is home again, and the ranks spend their time on sending. Importing this loads MPI.
"""

import time
from itertools import cycle, pairwise

from gpudyno.api.record import where
from gpudyno.check.part import Task
from gpudyno.comm.library import BINDING_VERSION, library_name
from gpudyno.errors import Cause, WrongDataError
from gpudyno.results.model import Flag, Metric, Result, Run
from gpudyno.results.text import quantity
from gpudyno.suites.mpi.data import Bytes, expect, pattern, zeros
from gpudyno.suites.mpi.world import World

_BYTES = 1 << 22
_HOPS = 24  # a multiple of both sizes of ring


def measure(world: World, seconds: float, task: Task) -> Run:
    """Send for so long, and give this rank's result. The ring's ranks call this together."""
    control = world.everyone.control
    result = Result(benchmark=task.name, params=task.params, where=where(task.device))
    # Two messages take turns, so that a buffer that was left unwritten holds the wrong one.
    messages = cycle([pattern(2 * control.rank + turn, _BYTES) for turn in range(2)])
    buffers = [zeros(_BYTES) for _ in range(_HOPS)]
    began, sent, elapsed = time.monotonic(), 0, 0.0
    while not sent or elapsed < seconds:
        try:
            _send_round(world, next(messages), buffers)
        except WrongDataError as error:  # the load goes on, for the sake of the ports' counters
            result.status, result.cause = "failed", Cause.WRONG_DATA
            result.reason = result.reason or f"{error}, after {quantity(elapsed, 's')} of the burn"
        sent += _HOPS * _BYTES
        elapsed = float(control.maximum([time.monotonic() - began])[0])
    result.metrics = {"copied": Metric(sent, "B"), "duration": Metric(elapsed, "s")}
    if world.fabric_warning:
        result.flag(Flag.IDLE_ADAPTER, world.fabric_warning)
    return Run(versions={"mpi": library_name(), "mpi4py": BINDING_VERSION}, results=[result])


def _send_round(world: World, message: Bytes, buffers: list[Bytes]) -> None:
    comm = world.everyone.comm
    following, preceding = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    for outgoing, incoming in pairwise([message, *buffers]):
        comm.Sendrecv(outgoing, following, recvbuf=incoming, source=preceding)
        world.on_progress()
    expect(buffers[-1], message)
