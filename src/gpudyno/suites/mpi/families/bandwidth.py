"""Many messages in flight, as OSU measures bandwidth. The time is that of one message."""

from gpudyno.comm.library import MPI
from gpudyno.suites.mpi.benchmark import Benchmark, variant
from gpudyno.suites.mpi.data import Bytes, expect, pattern, zeros
from gpudyno.suites.mpi.options import Bounds
from gpudyno.suites.mpi.summary import Amounts, Timing

WINDOW = 64


class Window(Benchmark):
    """A window of 64 sends, then an ack."""

    name = "bw"
    timing = Timing.FULL
    size_bounds = Bounds(1, 4 * 2**20, 2)
    both_ways, streams = False, 1

    def init(self, buffer: Bytes) -> None:
        # One for the whole window, as in OSU, or the cache would make the numbers differ.
        self.inbox = zeros(len(buffer))
        self.sends = self.both_ways or not self.is_server
        self.receives = self.both_ways or self.is_server

    def exchange(self, buffer: Bytes) -> None:
        requests = []
        if self.receives:
            requests += [self.comm.Irecv(self.inbox, self.peer, 0) for _ in range(WINDOW)]
        if self.sends:
            requests += [self.comm.Isend(buffer, self.peer, 0) for _ in range(WINDOW)]
        MPI.Request.Waitall(requests)

    def client(self, buffer: Bytes) -> None:
        self.exchange(buffer)
        self.ack_recv()

    def server(self, buffer: Bytes) -> None:
        self.exchange(buffer)
        self.ack_send()

    def amounts(self, size: int) -> Amounts:
        return Amounts(bytes=size * self.streams, items=self.streams, repeats=WINDOW)

    def check(self, buffer: Bytes) -> None:
        if self.receives:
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


_BOTH = variant("bibw", "A window of 64 sends each way at once.", Window, both_ways=True, streams=2)
BANDWIDTH: list[type[Benchmark]] = [Window, _BOTH, ManyPairs, Flood]
