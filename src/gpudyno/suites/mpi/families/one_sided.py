"""One-sided calls: an operation, a layout, a way to synchronize, and who computes meanwhile."""

from typing import Any

import numpy as np

from gpudyno.comm.library import MPI
from gpudyno.suites.mpi.benchmark import Benchmark, variant
from gpudyno.suites.mpi.data import Bytes, expect, pattern, spread, zeros
from gpudyno.suites.mpi.families.overlap import ComputeSweep
from gpudyno.suites.mpi.summary import Amounts, Timing

_BLOCK = 32
_WINDOW_SEED = 100  # so that a window starts unlike any rank's buffer


class OneSided(Benchmark):
    """A window on each rank, and an operation on the peer's."""

    operation = "put"
    strided = False
    both_ways = False

    @property
    def adds(self) -> bool:
        return "accumulate" in self.operation

    def size_sent(self, size: int) -> int:
        return size - size % (_BLOCK if self.strided else 4 if self.adds else 1)

    def memory(self, size: int) -> int:
        return (16 if self.strided else 8) * size

    def init(self, buffer: Bytes) -> None:
        self.origin = self.message(buffer)
        self.fetched = self.message(zeros(len(buffer) if "get" in self.operation else 0))
        self.exposed, *layout = self.message(pattern(_WINDOW_SEED + self.rank, len(buffer)))
        self.target = [0, *layout]
        self.window = MPI.Win.Create(self.exposed, comm=self.comm)
        everyone = self.comm.group
        self.peers = everyone.Incl([self.peer])
        everyone.Free()

    def message(self, data: Bytes) -> list[Any]:
        item = MPI.UINT32_T if self.adds else MPI.BYTE
        if self.strided:
            return self.noncontig(data, _BLOCK, item)
        return [data, len(data) // item.size, item]

    def operate(self) -> None:
        if self.operation == "put":
            self.window.Put(self.origin, self.peer, self.target)
        elif self.operation == "get":
            self.window.Get(self.fetched, self.peer, self.target)
        elif self.operation == "accumulate":
            self.window.Accumulate(self.origin, self.peer, self.target, MPI.SUM)
        elif self.operation == "get_accumulate":
            self.window.Get_accumulate(self.origin, self.fetched, self.peer, self.target, MPI.SUM)

    def at_origin(self) -> None:
        """Do what comes between the operation and its completion."""

    def at_target(self) -> None:
        """Do what comes while the window is open."""

    def finalize(self) -> None:
        self.window.Free()
        self.peers.Free()

    def check(self, buffer: Bytes) -> None:
        rounds = self.rounds if self.both_ways or self.is_server else 0
        own = self.window_after(rounds, self.rank, self.peer, len(buffer))
        expect(self.exposed, own)
        if "get" in self.operation and (self.both_ways or not self.is_server):
            seen = self.window_after(self.rounds - 1, self.peer, self.rank, len(buffer))
            expect(self.fetched[0], seen)

    def window_after(self, rounds: int, owner: int, origin: int, length: int) -> Bytes:
        if rounds and self.operation == "put":
            content = pattern(origin, length)
        else:
            content = pattern(_WINDOW_SEED + owner, length)
        if rounds and self.adds:
            terms = pattern(origin, length).view(np.uint32)
            terms *= np.uint32(rounds)
            content.view(np.uint32)[:] += terms
        return spread(content, _BLOCK) if self.strided else content


class Active(OneSided):
    """Under post, start, complete and wait, each way."""

    both_ways = True

    def access(self) -> None:
        self.window.Start(self.peers)
        self.operate()
        self.at_origin()
        self.window.Complete()

    def expose(self) -> None:
        self.window.Post(self.peers)
        self.at_target()
        self.window.Wait()

    def client(self, buffer: Bytes) -> None:
        self.access()
        if self.both_ways:
            self.expose()
        elif self.timing is Timing.MINUS_ACK:
            self.ack_recv()

    def server(self, buffer: Bytes) -> None:
        self.expose()
        if self.both_ways:
            self.access()
        elif self.timing is Timing.MINUS_ACK:
            self.ack_send()


class Passive(OneSided):
    """Under an exclusive lock. Unlock returns when the data is there, so no ack is needed."""

    timing = Timing.FULL

    def client(self, buffer: Bytes) -> None:
        self.window.Lock(self.peer, MPI.LOCK_EXCLUSIVE)
        self.operate()
        self.at_origin()
        self.window.Unlock(self.peer)

    def server(self, buffer: Bytes) -> None:
        self.at_target()


class Overhead(OneSided):
    """With a request, until the origin's buffer is free again."""

    timing = Timing.FULL

    def init(self, buffer: Bytes) -> None:
        super().init(buffer)
        self.window.Lock_all()

    def client(self, buffer: Bytes) -> None:
        start = self.window.Raccumulate if self.adds else self.window.Rput
        start(self.origin, self.peer, self.target).Wait()

    def finalize(self) -> None:
        self.window.Unlock_all()
        super().finalize()

    def amounts(self, size: int) -> Amounts:
        return Amounts()  # the data may still be under way, so this is no bandwidth


class NoData(OneSided):
    """Synchronization alone."""

    operation = "none"

    def size_sent(self, size: int) -> int:
        return 0


class Fence(NoData):
    """A fence alone."""

    name = "rma_fence"

    def client(self, buffer: Bytes) -> None:
        self.window.Fence()
        self.window.Fence()

    server = client


class Computing(ComputeSweep, OneSided):
    """One way, with computation at one end or both."""

    both_ways = False
    ends = ("origin", "target")

    def at_origin(self) -> None:
        self.compute(self.param if "origin" in self.ends else 0)

    def at_target(self) -> None:
        self.compute(self.param if "target" in self.ends else 0)


def _overlap(
    name: str, part: type, operation: str, ends: str, **attributes: Any
) -> type[Benchmark]:
    manner = f"{part.__name__.lower()}{', strided' if 'strided' in attributes else ''}"
    description = f"{operation.capitalize()}, {manner}, computing at the {ends}."
    attributes |= {"operation": operation, "ends": tuple(ends.split(" and "))}
    return variant(name, description, Computing, part, **attributes)


_MANNERS = {
    "active": (Active, "under post, start, complete and wait, each way"),
    "passive": (Passive, "under an exclusive lock"),
    "noncontig": (Active, "of a vector type, active"),
}
RMA: list[type[Benchmark]] = [
    Fence,
    variant("rma_pscw", "Post, start, complete and wait alone.", NoData, Active),
    *(
        variant(
            f"rma_{operation}_{manner}",
            f"{operation.capitalize()} {text}.",
            part,
            operation=operation,
            strided=manner == "noncontig",
        )
        for operation in ("put", "get", "accumulate", "get_accumulate")
        for manner, (part, text) in _MANNERS.items()
    ),
    *(
        variant(
            f"rma_{name}_overhead", f"R{name} and Wait at the origin.", Overhead, operation=name
        )
        for name in ("put", "accumulate")
    ),
]
_BOTH, _ACKED, _FULL = "origin and target", Timing.MINUS_ACK, Timing.FULL
RMAOVERLAP = [
    _overlap("rmaoverlap_put_origin", Active, "put", "origin", timing=_ACKED),
    _overlap("rmaoverlap_put_target", Active, "put", "target", timing=_ACKED),
    _overlap("rmaoverlap_put_passive", Passive, "put", _BOTH),
    _overlap("rmaoverlap_put_noncontig", Active, "put", _BOTH, timing=_ACKED, strided=True),
    _overlap("rmaoverlap_accumulate", Active, "accumulate", _BOTH, timing=_ACKED),
    _overlap("rmaoverlap_get_active", Active, "get", _BOTH, timing=_FULL),
    _overlap("rma_put_overlap_ac", Active, "put", "origin", timing=_FULL),
    _overlap("rma_accumulate_overlap_target", Active, "accumulate", "target", timing=_ACKED),
]
