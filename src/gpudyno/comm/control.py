"""The MPI collectives by which ranks agree on things between measurements."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpudyno.comm.library import MPI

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

    def gather(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """A row for each rank on rank 0, and no rows on the others."""
        rows = np.empty((self.size * (self.rank == 0), len(values)))
        wait(self.comm.Igather(np.ascontiguousarray(values), rows))
        return rows

    def allgather(self, value: T) -> list[T]:
        """Every rank's value."""
        return self.comm.allgather(value)

    def first(self, text: str | None) -> str | None:
        """The text of the lowest rank that has one. Quick where none has."""
        return next(filter(None, self.allgather(text))) if self.maximum([bool(text)])[0] else None

    def barrier(self) -> None:
        wait(self.comm.Ibarrier())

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
