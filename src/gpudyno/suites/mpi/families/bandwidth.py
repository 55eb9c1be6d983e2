"""Many messages in flight, as OSU measures bandwidth. The time is that of one message."""

from gpudyno.comm.library import MPI
from gpudyno.suites.mpi.benchmark import Benchmark
from gpudyno.suites.mpi.data import Bytes, expect, pattern, zeros
from gpudyno.suites.mpi.options import Bounds
from gpudyno.suites.mpi.summary import Amounts, Timing

WINDOW = 64


class Window(Benchmark):
    """A window of 64 sends, then an ack."""

    name = "bw"
    timing = Timing.FULL
    size_bounds = Bounds(1, 4 * 2**20, 2)
    streams = 1

    def init(self, buffer: Bytes) -> None:
        # One for the whole window, as in OSU, or the cache would make the numbers differ.
        self.inbox = zeros(len(buffer))

    def sends(self, buffer: Bytes) -> list[MPI.Request]:
        return [self.comm.Isend(buffer, self.peer, 0) for _ in range(WINDOW)]

    def receives(self) -> list[MPI.Request]:
        return [self.comm.Irecv(self.inbox, self.peer, 0) for _ in range(WINDOW)]

    def client(self, buffer: Bytes) -> None:
        MPI.Request.Waitall(self.sends(buffer))
        self.ack_recv()

    def server(self, buffer: Bytes) -> None:
        MPI.Request.Waitall(self.receives())
        self.ack_send()

    def amounts(self, size: int) -> Amounts:
        return Amounts(bytes=size * self.streams, items=self.streams, repeats=WINDOW)

    def check(self, buffer: Bytes) -> None:
        if self.is_server:
            expect(self.inbox, pattern(self.peer, len(buffer)))


class BothWays(Window):
    """A window of 64 sends in each direction, then an ack."""

    name = "bibw"
    streams = 2

    def client(self, buffer: Bytes) -> None:
        MPI.Request.Waitall(self.receives() + self.sends(buffer))
        self.ack_recv()

    def server(self, buffer: Bytes) -> None:
        MPI.Request.Waitall(self.receives() + self.sends(buffer))
        self.ack_send()

    def check(self, buffer: Bytes) -> None:
        expect(self.inbox, pattern(self.peer, len(buffer)))


class ManyPairs(Window):
    """Windows from the first half of the ranks to the second, added up."""

    name = "mbw_mr"
    timing = Timing.MAX
    halves = True

    @property
    def streams(self) -> int:  # type: ignore[override]
        return self.size // 2


class Flood(Benchmark):
    """Every rank sends to every other at once."""

    name = "flood"
    collective = True
    timing = Timing.MAX
    size_bounds = Bounds(400 * 2**10, 400 * 2**10, 1.4)

    def init(self, buffer: Bytes) -> None:
        others = [(self.rank + step) % self.size for step in range(1, self.size)]
        self.inboxes = [(other, zeros(len(buffer))) for other in others]

    def client(self, buffer: Bytes) -> None:
        receives = [self.comm.Irecv(inbox, other, 0) for other, inbox in self.inboxes]
        MPI.Request.Waitall(receives + [self.comm.Isend(buffer, to, 0) for to, _ in self.inboxes])

    def amounts(self, size: int) -> Amounts:
        return Amounts(bytes=size * self.size * (self.size - 1))

    def memory(self, size: int) -> int:
        return size * (self.size + 3)

    def check(self, buffer: Bytes) -> None:
        for other, inbox in self.inboxes:
            expect(inbox, pattern(other, len(buffer)))


BANDWIDTH = [Window, BothWays, ManyPairs, Flood]
