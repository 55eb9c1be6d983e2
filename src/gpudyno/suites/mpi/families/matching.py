"""The cost of matching many requests. The size is their number, and each carries one byte."""

import random

from gpudyno.comm.library import MPI
from gpudyno.results.kinds import Kind
from gpudyno.suites.mpi.benchmark import NOTHING, Benchmark, variant
from gpudyno.suites.mpi.data import Bytes
from gpudyno.suites.mpi.families.point_to_point import NonBlocking
from gpudyno.suites.mpi.options import Bounds
from gpudyno.suites.mpi.summary import Amounts

_HIGHEST_TAG = 32_767  # that every MPI must have


class PendingReceive(Benchmark):
    """A receive from any source stays open during all samples."""

    def init(self, buffer: Bytes) -> None:
        super().init(buffer)
        self.pending = self.comm.Irecv(buffer[:0], MPI.ANY_SOURCE, _HIGHEST_TAG)

    def finalize(self) -> None:
        self.comm.Send(NOTHING, self.peer, _HIGHEST_TAG)
        self.pending.Wait()


class Requests(NonBlocking):
    """Many requests each way, with one tag."""

    name = "reqs_burst"
    _kind = Kind.REQUESTS
    size_bounds = Bounds(1, 5000, 1.4)
    tagged = shuffled = polled = False

    def size_sent(self, size: int) -> int:
        # Matching can be quadratic, and -E is often meant as bytes for other benchmarks.
        return min(max(size, 1), self.size_bounds.last)

    def init(self, buffer: Bytes) -> None:
        places = range(len(buffer))
        self.receives = [(buffer[at : at + 1], at if self.tagged else 0) for at in places]
        self.sends = list(self.receives)
        if self.shuffled:
            random.Random(self.rank).shuffle(self.sends)

    def send(self) -> None:
        self.complete([self.comm.Isend(byte, self.peer, tag) for byte, tag in self.sends])

    def receive(self) -> None:
        self.complete([self.comm.Irecv(byte, self.peer, tag) for byte, tag in self.receives])

    def complete(self, requests: list[MPI.Request]) -> None:
        (self.poll if self.polled else MPI.Request.Waitall)(requests)

    def amounts(self, size: int) -> Amounts:
        return Amounts(items=size)


_TAGS = variant("reqs_tags", "Many requests each way, with a tag each.", Requests, tagged=True)
_SHUFFLE = variant(
    "reqs_shuffle", "Many tagged requests, sent in a shuffled order.", _TAGS, shuffled=True
)
_TEST = variant("reqs_test", "Many shuffled requests, polled with Test.", _SHUFFLE, polled=True)
_ANY = variant(
    "reqs_any",
    "Many polled requests, with a receive from any source pending.",
    PendingReceive,
    _TEST,
)
REQS: list[type[Benchmark]] = [Requests, _TAGS, _SHUFFLE, _TEST, _ANY]
