"""The MPI collectives by which ranks agree on things between measurements."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpudyno.comm.library import MPI
from gpudyno.comm.replay.recorded_calls import Comm
from gpudyno.comm.replay.recorder import Recorder
from gpudyno.comm.replay.stand_ins import Buffer
from gpudyno.comm.replay.tape import Barrier, new_vote

T = TypeVar("T")


class ControlComm:
    """A duplicate of a communicator, so that its messages never match a benchmark's."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm = comm.Dup()
        self.rank, self.size = comm.rank, comm.size

    def maximum(self, values: ArrayLike) -> NDArray[np.float64]:
        """The maximum of each value over the ranks."""
        array = np.array(values, float)
        wait(self.comm.Iallreduce(MPI.IN_PLACE, array, MPI.MAX))
        return array

    def gather(self, value: T | None) -> list[T]:
        """On rank 0 the values of all ranks that have one, and on the others none."""
        self.barrier()  # in which a rank that is early leaves its core to the others
        return [each for each in self.comm.gather(value) or [] if each is not None]

    def allgather(self, value: T) -> list[T]:
        """Every rank's value."""
        return self.comm.allgather(value)

    def first(self, text: str | None) -> str | None:
        """The text of the lowest rank that has one. Quick where none has."""
        return next(filter(None, self.allgather(text))) if self.maximum([bool(text)])[0] else None

    def barrier(self) -> None:
        wait(self.comm.Ibarrier())

    def voting_barrier(self, peer: int | None, *, sends: bool) -> Barrier:
        """A barrier for the C loop. Then the peer that `sends` tells the other that it waits."""
        vote, recorder = new_vote(), Recorder()
        comm = Comm("control", self.comm, recorder)
        comm.Allreduce(MPI.IN_PLACE, Buffer("vote", vote), MPI.MAX)
        if peer is not None:
            (comm.Send if sends else comm.Recv)(None, peer, 1)
        return Barrier(recorder.tape(), vote)

    def sleeping_barrier(self, on_waking: Callable[[], None]) -> None:
        """A barrier for a rank that waits long, and must leave its core to others meanwhile."""
        request = self.comm.Ibarrier()
        while not request.Test():
            time.sleep(0.01)
            on_waking()


def wait(request: MPI.Request) -> None:
    """MPICH never yields while it waits, which costs a time slice where ranks share a core."""
    while not request.Test():
        os.sched_yield()
