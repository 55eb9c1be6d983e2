"""Collectives, and the overlap of their non-blocking forms. The size is one rank's block."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudyno.suites.mpi.benchmark import Benchmark, variant
from gpudyno.suites.mpi.data import Bytes, expect, pattern, zeros
from gpudyno.suites.mpi.families.overlap import ComputeSweep
from gpudyno.suites.mpi.options import Bounds
from gpudyno.suites.mpi.summary import Amounts, Timing


class Collective(Benchmark):
    """One call, with rank 0 as the root."""

    collective = True
    timing = Timing.MAX
    function = ""  # mpi4py's name
    has_block_for_each_rank = False

    def init(self, buffer: Bytes) -> None:
        self.call = getattr(self.comm, self.function)
        self.arguments = self.buffers(buffer)

    def buffers(self, buffer: Bytes) -> list[Any]:
        raise NotImplementedError

    def client(self, buffer: Bytes) -> None:
        self.call(*self.arguments)

    def amounts(self, size: int) -> Amounts:
        """As nccl-tests counts them."""
        if self.has_block_for_each_rank:
            return Amounts(bytes=size * self.size, bus_factor=(self.size - 1) / self.size)
        return Amounts(bytes=size, bus_factor=1.0)

    def memory(self, size: int) -> int:
        return 3 * size * (1 + (self.size if self.has_block_for_each_rank else 1))


class Barrier(Collective):
    function = "Barrier"

    def size_sent(self, size: int) -> int:
        return 0

    def buffers(self, buffer: Bytes) -> list[Any]:
        return []


class Bcast(Collective):
    function = "Bcast"

    def buffers(self, buffer: Bytes) -> list[Any]:
        return [buffer]

    def check(self, buffer: Bytes) -> None:
        expect(buffer, pattern(0, len(buffer)))


class Blocks(Collective):
    """Each receiver gets a block from each sender."""

    has_block_for_each_rank = True
    from_root = to_root = False
    personal = False  # each receiver gets another block

    def seed(self, sender: int, receiver: int) -> int:
        return sender + 16 * receiver if self.personal else sender

    def senders(self) -> range:
        if self.to_root and self.rank:
            return range(0)
        return range(1 if self.from_root else self.size)

    def buffers(self, buffer: Bytes) -> list[Any]:
        length, sent = len(buffer), buffer
        if self.personal and not (self.from_root and self.rank):
            sent = zeros(length * self.size)
            for receiver, block in enumerate(sent.reshape(self.size, length)):
                block[:] = pattern(self.seed(self.rank, receiver), length)
        return [sent, zeros(length * len(self.senders()))]

    def check(self, buffer: Bytes) -> None:
        length = len(buffer)
        for sender in self.senders():
            block = self.arguments[1][sender * length :][:length]
            expect(block, pattern(self.seed(sender, self.rank), length))


class Reduction(Collective):
    """A sum of float32, whose terms are whole numbers so that it is exact in any order."""

    to_root = False

    def size_sent(self, size: int) -> int:
        return size - size % 4

    def buffers(self, buffer: Bytes) -> list[Any]:
        blocks = self.size if self.has_block_for_each_rank else 1
        sent = zeros(len(buffer) * blocks).view(np.float32)
        for index, block in enumerate(sent.reshape(blocks, len(buffer) // 4)):
            block[:] = pattern(index, len(block))
            block += self.rank % 7
        return [sent, zeros(len(buffer)).view(np.float32)]

    def check(self, buffer: Bytes) -> None:
        if self.rank == 0 or not self.to_root:
            own = pattern(self.rank if self.has_block_for_each_rank else 0, len(buffer) // 4)
            total: NDArray[np.float32] = own * np.float32(self.size)
            total += sum(rank % 7 for rank in range(self.size))
            expect(self.arguments[1], total)


class Allreduce(Reduction):
    function = "Allreduce"

    def amounts(self, size: int) -> Amounts:
        return Amounts(bytes=size, bus_factor=2 * (self.size - 1) / self.size)


class Overlapped(Collective):
    """The non-blocking form, with computation before the wait."""

    overlap, param_label = ComputeSweep.overlap, ComputeSweep.param_label
    param_bounds = Bounds(0, 500_000, 2)

    def client(self, buffer: Bytes) -> None:
        request = self.call(*self.arguments)
        self.compute(self.param)
        request.Wait()

    def amounts(self, size: int) -> Amounts:
        return Amounts() if self.param else super().amounts(size)


_OPERATIONS: dict[str, tuple[type[Collective], dict[str, Any]]] = {
    "barrier": (Barrier, {}),
    "bcast": (Bcast, {}),
    "reduce": (Reduction, {"function": "Reduce", "to_root": True}),
    "allreduce": (Allreduce, {}),
    "gather": (Blocks, {"function": "Gather", "to_root": True}),
    "scatter": (Blocks, {"function": "Scatter", "from_root": True, "personal": True}),
    "allgather": (Blocks, {"function": "Allgather"}),
    "alltoall": (Blocks, {"function": "Alltoall", "personal": True}),
    "reduce_scatter": (
        Reduction,
        {"function": "Reduce_scatter_block", "has_block_for_each_rank": True},
    ),
}
COLL: list[type[Benchmark]] = []
COLLOVERLAP: list[type[Benchmark]] = []
for _name, (_part, _attributes) in _OPERATIONS.items():
    _function = _attributes.get("function", _part.function)
    COLL.append(variant(f"coll_{_name}", f"MPI_{_function}.", _part, **_attributes))
    _function = f"I{_function.lower()}"
    _text = f"MPI_{_function}, compute, Wait."
    COLLOVERLAP.append(variant(f"coll_i{_name}", _text, Overlapped, COLL[-1], function=_function))
