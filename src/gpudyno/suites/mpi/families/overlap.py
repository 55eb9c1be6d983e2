"""Whether a message moves while its sender or receiver computes."""

from gpudyno.comm.library import MPI
from gpudyno.suites.mpi.benchmark import MOST_THREADS, Benchmark, variant
from gpudyno.suites.mpi.data import Bytes, pattern
from gpudyno.suites.mpi.families.point_to_point import NonBlocking, PingPong, Strided
from gpudyno.suites.mpi.options import Bounds
from gpudyno.suites.mpi.summary import Amounts, Timing


class ComputeSweep(Benchmark):
    """The second axis is the time of a computation."""

    overlap = True
    param_label, param_bounds = "compute_us", Bounds(0, 20_000, 1.4, 1)

    def amounts(self, size: int) -> Amounts:
        return Amounts()  # the time holds the computation, so this is no bandwidth


class Computing(ComputeSweep, NonBlocking):
    """Ping-pong, computing inside every send and receive."""

    name = "overlap_bidir"

    def complete(self, requests: list[MPI.Request]) -> None:
        self.compute(self.param)
        requests[0].Wait()


class SendOverhead(Computing):
    """Isend, compute, Wait."""

    name = "overlap_send_overhead"
    timing = Timing.FULL

    def client(self, buffer: Bytes) -> None:
        self.send()

    def server(self, buffer: Bytes) -> None:
        self.comm.Recv(self.messages[0], self.peer, 0)


class Sender(SendOverhead):
    """Isend, compute, Wait, and the receiver's ack."""

    name = "overlap_sender"

    def client(self, buffer: Bytes) -> None:
        super().client(buffer)
        self.ack_recv()

    def server(self, buffer: Bytes) -> None:
        super().server(buffer)
        self.ack_send()


class Receiver(Computing):
    """An ack that asks for the message, then Irecv, compute, Wait."""

    name = "overlap_recv"
    timing = Timing.FULL

    def client(self, buffer: Bytes) -> None:
        self.ack_send()
        self.receive()

    def server(self, buffer: Bytes) -> None:
        self.ack_recv()
        self.comm.Send(self.messages[0], self.peer, 0)

    def original(self, length: int) -> Bytes:
        return pattern(max(self.rank, self.peer), length)


class UnderLoad(PingPong):
    """Ping-pong beside N busy threads."""

    name = "overlap_Nload"
    thread_level = "funneled"
    param_label, param_limits = "threads", range(MOST_THREADS + 1)

    @property
    def param_bounds(self) -> Bounds:
        return Bounds(0, self.thread_count)

    def init(self, buffer: Bytes) -> None:
        super().init(buffer)
        self.load = self.background(lambda _: self.compute(100), self.param)

    def finalize(self) -> None:
        self.load.stop()
        self.load.join()


OVERLAP: list[type[Benchmark]] = [
    Sender,
    variant(
        "overlap_sender_noncontig",
        "Isend of a vector type, compute, Wait, and the ack.",
        Strided,
        Sender,
    ),
    SendOverhead,
    Receiver,
    Computing,
    UnderLoad,
]
