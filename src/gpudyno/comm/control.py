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
from gpudyno.comm.replay.tape import Tape

T = TypeVar("T")


class ControlComm:
    """A duplicate of a communicator, so that its messages never match a benchmark's."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm = comm.Dup()
        self.rank, self.size = comm.rank, comm.size

    def maximum(self, values: ArrayLike) -> NDArray[np.float64]:
        """The maximum of each value over the ranks."""
        array = np.array(values, float)
        _wait(self.comm.Iallreduce(MPI.IN_PLACE, array, MPI.MAX))
        return array

    def allgather(self, value: T) -> list[T]:
        """Every rank's value, by rank."""
        self.barrier()
        return self.comm.allgather(value)

    def barrier(self) -> None:
        _wait(self.comm.Ibarrier())

    def sleeping_barrier(self, on_waking: Callable[[], None]) -> None:
        """A barrier for a rank that waits long, and must leave its core to others meanwhile."""
        request = self.comm.Ibarrier()
        while not request.Test():
            time.sleep(0.01)
            on_waking()

    def tape(self, *calls: tuple[str, *tuple[object, ...]]) -> Tape:
        """Calls for the C loop, each as the name of mpi4py's method and its arguments."""
        comm = Comm("control", self.comm, recorder := Recorder())
        for name, *arguments in calls:
            given = (Buffer(name, a) if isinstance(a, np.ndarray) else a for a in arguments)
            getattr(comm, name)(*given)
        return recorder.tape()


def _wait(request: MPI.Request) -> None:
    """MPICH never yields while it waits, which costs a time slice where ranks share a core."""
    while not request.Test():
        os.sched_yield()
