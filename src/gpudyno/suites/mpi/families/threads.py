"""MPI calls from many threads."""

from gpudyno.suites.mpi.benchmark import MOST_THREADS, NOTHING, Benchmark
from gpudyno.suites.mpi.data import Bytes, expect, pattern, zeros
from gpudyno.suites.mpi.families.point_to_point import PingPong
from gpudyno.suites.mpi.options import Bounds
from gpudyno.suites.mpi.summary import Amounts, Timing


class ThreadSweep(Benchmark):
    """The second axis is the number of threads."""

    thread_level = "multiple"
    param_label, param_limits = "threads", range(1, MOST_THREADS + 1)

    @property
    def param_bounds(self) -> Bounds:
        return Bounds(1, self.thread_count)

    def memory(self, size: int) -> int:
        return (3 + self.param) * size


class Listeners(ThreadSweep):
    """The server has threads that wait in receives, with tags from 1."""

    def start_listening(self, inboxes: list[Bytes]) -> None:
        self.inboxes = inboxes
        self.listeners = self.background(self.listen, len(inboxes) if self.is_server else 0)

    def listen(self, index: int) -> None:
        self.answer(self.inboxes[index], index + 1)

    def answer(self, inbox: Bytes, tag: int) -> None:
        self.comm.Recv(inbox, self.peer, tag)
        self.comm.Send(NOTHING, self.peer, tag)

    def finalize(self) -> None:
        """After the last reply the threads are told to stop, and an empty message wakes each."""
        if self.is_server:
            self.ack_recv()
            self.listeners.stop()
            self.ack_send()
            self.listeners.join()
        else:
            self.ack_send()
            self.ack_recv()
            for index in range(len(self.inboxes)):
                self.comm.Send(NOTHING, self.peer, index + 1)


class RoundRobin(Listeners):
    """One sender serves N threads in turn, and each gives an empty reply."""

    name = "thread_1toN_rr"
    timing = Timing.FULL

    def init(self, buffer: Bytes) -> None:
        # The main thread is the first of the N. As one more, it would spin on a listener's core.
        length = len(buffer) if self.is_server else 0
        self.start_listening([zeros(length) for _ in range(self.param - 1)])

    def client(self, buffer: Bytes) -> None:
        self.in_turn(lambda index: self.ask(buffer, index), self.param)

    def server(self, buffer: Bytes) -> None:
        self.in_turn(lambda index: None if index else self.answer(buffer, 0), self.param)

    def ask(self, buffer: Bytes, tag: int) -> None:
        self.comm.Send(buffer, self.peer, tag)
        self.comm.Recv(NOTHING, self.peer, tag)

    def check(self, buffer: Bytes) -> None:
        if self.is_server:
            sent = pattern(self.peer, len(buffer))
            for inbox in [buffer, *self.inboxes][: self.rounds]:
                expect(inbox, sent)


class OneOfMany(Listeners, PingPong):
    """Ping-pong while N - 1 threads of the server block in receives."""

    name = "thread_1toN_single"

    def init(self, buffer: Bytes) -> None:
        super().init(buffer)
        self.start_listening([buffer[:0]] * (self.param - 1))

    def memory(self, size: int) -> int:
        return 4 * size


class ManyToMany(ThreadSweep):
    """N ping-pongs at once."""

    name = "thread_NtoN"

    def init(self, buffer: Bytes) -> None:
        self.buffers = [pattern(self.rank + tag, len(buffer)) for tag in range(self.param)]

    def ping(self, tag: int) -> None:
        self.comm.Send(self.buffers[tag], self.peer, tag)
        self.comm.Recv(self.buffers[tag], self.peer, tag)

    def pong(self, tag: int) -> None:
        self.comm.Recv(self.buffers[tag], self.peer, tag)
        self.comm.Send(self.buffers[tag], self.peer, tag)

    def client(self, buffer: Bytes) -> None:
        self.parallel(self.ping, self.param)

    def server(self, buffer: Bytes) -> None:
        self.parallel(self.pong, self.param)

    def amounts(self, size: int) -> Amounts:
        return Amounts(bytes=self.param * size)

    def check(self, buffer: Bytes) -> None:
        for tag, own in enumerate(self.buffers):
            expect(own, pattern(min(self.rank, self.peer) + tag, len(buffer)))


THREAD = [RoundRobin, OneOfMany, ManyToMany]
