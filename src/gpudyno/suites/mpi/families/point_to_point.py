"""Ping-pongs, and the ways to send and receive that other families build on."""

from itertools import pairwise
from typing import Any

from gpudyno.comm.library import MPI
from gpudyno.suites.mpi.benchmark import Benchmark, variant
from gpudyno.suites.mpi.data import Bytes, expect, pattern, spread, zeros
from gpudyno.suites.mpi.options import Bounds
from gpudyno.suites.mpi.summary import Amounts, Timing


class PingPong(Benchmark):
    """Blocking ping-pong."""

    name = "sendrecv"

    def init(self, buffer: Bytes) -> None:
        self.messages = self.split(buffer)

    def split(self, buffer: Bytes) -> list[Any]:
        return [[buffer, MPI.BYTE]]

    def send(self) -> None:
        for message in self.messages:
            self.comm.Send(message, self.peer, 0)

    def receive(self) -> None:
        for message in self.messages:
            self.comm.Recv(message, self.peer, 0)

    def client(self, buffer: Bytes) -> None:
        self.send()
        self.receive()

    def server(self, buffer: Bytes) -> None:
        self.receive()
        self.send()

    def check(self, buffer: Bytes) -> None:
        expect(buffer, self.original(len(buffer)))

    def original(self, length: int) -> Bytes:
        """What both sides hold in the end."""
        return pattern(min(self.rank, self.peer), length)


class OneWay(PingPong):
    """One blocking send, timed on the sender."""

    name = "send_overhead"
    timing = Timing.FULL

    def client(self, buffer: Bytes) -> None:
        self.send()

    def server(self, buffer: Bytes) -> None:
        self.receive()

    def amounts(self, size: int) -> Amounts:
        return Amounts()  # the message may still be under way, so this is no bandwidth


class Pieces(PingPong):
    """Ping-pong of a message in N pieces."""

    name = "multi"
    param_label, param_bounds, param_limits = "pieces", Bounds(2, 1024, 2), range(1, 2**16 + 1)

    def split(self, buffer: Bytes) -> list[Any]:
        cuts = (len(buffer) * piece // self.param for piece in range(self.param + 1))
        return [[buffer[start:end], MPI.BYTE] for start, end in pairwise(cuts)]


class HeaderAndBody(PingPong):
    """Ping-pong of 16 bytes, then the rest."""

    name = "multi_hetero"

    def split(self, buffer: Bytes) -> list[Any]:
        return [[buffer[:16], MPI.BYTE], [buffer[16:], MPI.BYTE]]


class NonBlocking(PingPong):
    """All messages are posted, then waited for."""

    def send(self) -> None:
        self.complete([self.comm.Isend(message, self.peer, 0) for message in self.messages])

    def receive(self) -> None:
        self.complete([self.comm.Irecv(message, self.peer, 0) for message in self.messages])

    def complete(self, requests: list[MPI.Request]) -> None:
        MPI.Request.Waitall(requests)


class Strided(PingPong):
    """The message is a vector type."""

    block = 32

    def size_sent(self, size: int) -> int:
        return size - size % self.block

    def memory(self, size: int) -> int:
        return 8 * size

    def split(self, buffer: Bytes) -> list[Any]:
        return [self.noncontig(buffer, self.block)]

    def check(self, buffer: Bytes) -> None:
        expect(self.messages[0][0], spread(self.original(len(buffer)), self.block))


class BlockSweep(Strided):
    """Ping-pong of a vector type, whose gaps are as wide as its blocks."""

    name = "noncontig"
    param_label, param_bounds, param_limits = "block", Bounds(4, 1024, 2), range(1, 2**30)

    @property
    def block(self) -> int:  # type: ignore[override]
        return self.param


class BothWays(Benchmark):
    """Both sides send and receive at once."""

    name = "bidir"

    def init(self, buffer: Bytes) -> None:
        self.inbox = zeros(len(buffer))

    def client(self, buffer: Bytes) -> None:
        # Twice, and halved: in a single exchange the server's head start would hide the latency.
        for _ in range(2):
            receive = self.comm.Irecv(self.inbox, self.peer, 0)
            MPI.Request.Waitall([receive, self.comm.Isend(buffer, self.peer, 0)])

    server = client

    def amounts(self, size: int) -> Amounts:
        return Amounts(bytes=2 * size)

    def check(self, buffer: Bytes) -> None:
        expect(self.inbox, pattern(self.peer, len(buffer)))


BASE: list[type[Benchmark]] = [
    PingPong,
    BothWays,
    OneWay,
    Pieces,
    variant(
        "multi_nonblock",
        "Ping-pong in pieces, all posted at once and waited for.",
        NonBlocking,
        Pieces,
    ),
    HeaderAndBody,
    BlockSweep,
]
