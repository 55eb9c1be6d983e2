"""What one case hashes, and how its rows are shared out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from gpudyno.suites.hashing.algorithms import Algorithm
from gpudyno.suites.hashing.launch import Launch

MODES = ("independent", "shared")


class Shard(NamedTuple):
    """Rows from `first` on, which one stream hashes. Those that travel come from the first GPU."""

    device: str
    first: int
    rows: int
    rows_held: int
    travels: bool = False


@dataclass(frozen=True)
class Case:
    launch: Launch
    rows: int
    size: int
    devices: Sequence[str]
    shared: bool
    streams: int

    @property
    def algorithm(self) -> Algorithm:
        return self.launch.algorithm

    @property
    def bytes_per_row(self) -> int:
        """The bytes that are read and written for one row."""
        return self.size + self.algorithm.hash_bytes

    @property
    def total_rows(self) -> int:
        return self.rows if self.shared else self.rows * len(self.devices)

    def shards(self) -> Iterator[Shard]:
        """The first GPU's comes first. In shared mode the last GPU takes the remainder."""
        if not self.shared:
            yield from (Shard(device, 0, self.rows, self.rows) for device in self.devices)
            return
        (_, own), *spans = _split(0, self.rows, len(self.devices))
        yield Shard(self.devices[0], 0, own, self.rows)
        for device, (start, stop) in zip(self.devices[1:], spans, strict=True):
            for first, end in _split(start, stop, min(self.streams, stop - start)):
                yield Shard(device, first, end - first, end - first, travels=True)


def _split(start: int, stop: int, parts: int) -> list[tuple[int, int]]:
    each = (stop - start) // parts
    return list(pairwise([*(start + part * each for part in range(parts)), stop]))
