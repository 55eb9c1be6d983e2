"""One case's rows, spread over the GPUs: queueing their work, and checking its hashes."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpudyno.devices.cuda.memory import DeviceBuffer, NoPeerAccessError, Stream, peer_access
from gpudyno.devices.cuda.modules import load_kernel
from gpudyno.errors import WrongDataError
from gpudyno.suites.hashing.case import Case, Shard
from gpudyno.suites.hashing.kernel import Rows, hasher
from gpudyno.suites.hashing.reference import hash_on_cpu

_LINE = 256
_CHECKED_BYTES = 2**14  # at each of the places below
_CHECKED_ROWS = 256
_RANDOM_PLACES = 6


class _Table:
    """Rows, and then room for their hashes, in one buffer."""

    def __init__(self, stack: ExitStack, gpu: str, rows: int, case: Case) -> None:
        self.case = case
        self.hashes_offset = -(-rows * case.size // _LINE) * _LINE
        size = self.hashes_offset + rows * case.algorithm.hash_bytes
        self.buffer = stack.enter_context(DeviceBuffer(gpu, size))

    def row(self, number: int) -> int:
        return self.buffer.address + number * self.case.size

    def hash(self, number: int) -> int:
        return self.buffer.address + self.hashes_offset + number * self.case.algorithm.hash_bytes

    def read(self, first: int, count: int) -> tuple[Any, Any]:
        """Some rows, and their hashes."""
        case, start = self.case, self.buffer.address
        rows = self.buffer.read(self.row(first) - start, count * case.size)
        hashes = self.buffer.read(self.hash(first) - start, count * case.algorithm.hash_bytes)
        return rows.reshape(count, -1), hashes.view(case.algorithm.dtype)


class Part(NamedTuple):
    """A shard, which comes from `home` and is hashed at the start of `table`."""

    shard: Shard
    stream: Stream
    home: _Table
    table: _Table
    queue_hashing: Callable[[Any], None]

    def scatter(self) -> None:
        if self.shard.travels:
            size = self.shard.rows * self.home.case.size
            self.stream.copy(self.table.row(0), self.home.row(self.shard.first), size)

    def hash(self) -> None:
        self.queue_hashing(self.stream.handle)

    def gather(self) -> None:
        if self.shard.travels:
            size = self.shard.rows * self.home.case.algorithm.hash_bytes
            self.stream.copy(self.home.hash(self.shard.first), self.table.hash(0), size)

    @property
    def copied_bytes(self) -> int:
        """A copy of so many reads and writes as much as the hashing does."""
        return self.shard.rows * self.home.case.bytes_per_row // 2 // _LINE * _LINE

    def copy(self) -> None:
        """Queue the plain copy that the hashing is compared with. It overwrites the rows."""
        if size := self.copied_bytes:
            self.stream.copy(self.table.row(0) + size, self.table.row(0), size)


class Job:
    """The buffers, streams and kernels of one case. They last as long as the stack."""

    def __init__(self, stack: ExitStack, case: Case) -> None:
        self.case = case
        self.parts: list[Part] = []
        for seed, shard in enumerate(case.shards()):
            stream = stack.enter_context(Stream(shard.device))
            table = _Table(stack, shard.device, shard.rows_held, case)
            stream.fill(table.buffer.address, 0, table.buffer.size)  # no earlier case's hashes
            if not shard.travels:
                _randomize(stream, table, seed)
            stream.synchronize()
            home = self.parts[0].home if shard.travels else table
            rows = Rows(table.row(0), case.size, shard.rows, case.size)
            queue = hasher(stream.device, case.launch, rows, table.hash(0))
            self.parts.append(Part(shard, stream, home, table, queue))
        self.stream = self.parts[0].stream

    def queue(self, *steps: Callable[[Part], None]) -> None:
        """Queue these steps of all parts at once, within the time of the first GPU's stream."""
        with self.stream.fork([part.stream for part in self.parts[1:]]):
            for part in self.parts:
                for step in steps:
                    step(part)

    def check(self) -> None:
        """Check both ends of every shard, and some places between, against the reference."""
        random, places, pieces = np.random.default_rng(0), [], []
        for part in self.parts:
            shard = part.shard
            count = min(shard.rows, _CHECKED_ROWS, -(-_CHECKED_BYTES // self.case.size))
            last = shard.rows - count
            for start in {0, last, *random.integers(0, last + 1, _RANDOM_PLACES).tolist()}:
                pieces.append(part.home.read(first := shard.first + start, count))
                places += [(shard.device, number) for number in range(first, first + count)]
        rows, hashes = map(np.concatenate, zip(*pieces, strict=True))
        if wrong := np.flatnonzero(hashes != hash_on_cpu(rows, self.case.algorithm)).tolist():
            gpu, number = places[wrong[0]]
            raise WrongDataError(
                f"{gpu} gave a wrong hash for row {number}: "
                f"{len(wrong)} of {len(hashes)} checked rows differ from the reference"
            )


def needed_bytes(case: Case) -> Counter[str]:
    """The bytes that the case needs on each GPU."""
    needed: Counter[str] = Counter()
    for shard in case.shards():
        needed[shard.device] += shard.rows_held * case.bytes_per_row
    return needed


def connect(stack: ExitStack, gpus: Sequence[str]) -> list[str]:
    """Let the first GPU and its peers reach each other. Gives those that cannot."""
    (first, *peers), unreachable = gpus, []
    for peer in peers:
        try:
            stack.enter_context(peer_access(first, peer))
            stack.enter_context(peer_access(peer, first))
        except NoPeerAccessError:
            unreachable.append(peer)
    return unreachable


def _randomize(stream: Stream, table: _Table, seed: int) -> None:
    device, source = stream.device, Path(__file__).with_name("random.cu")
    blocks = 8 * (device.gpu.sm_count or 1)
    kernel = load_kernel(device, source, "gpudyno_random", blocks=blocks, threads=256)
    stream.launch(kernel, table.row(0), table.hashes_offset // 8, seed)
