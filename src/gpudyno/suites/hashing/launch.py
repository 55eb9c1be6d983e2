"""Which form of rows.cu suits a job, and the tuned launch settings."""

import math
from typing import NamedTuple

from gpudyno.suites.hashing.algorithms import Algorithm

WARP = 32
MAX_THREADS = 1024
MAX_ROWS_PER_THREAD = 2**20
_SECTOR, _LINE = 32, 128

# Tuned on an H100 and an H200.
_SHORTEST_STAGED, _SHORTEST_IN_SEGMENTS = 80, 128
_LONGEST_WHOLE_LINES = 256  # longer rows of whole cache lines do as well in segments
_FEWEST_TILES = 6  # of whole rows on a multiprocessor, so that some hash while others load
_SERIAL = ("murmur3_32", "fnv")  # each step waits for the last, so they need one tile more
# Longer segments suit the memory, but leave fewer warps, which only a quick hash can afford.
_LONGEST_SEGMENT, _LONG_SEGMENT, _MEDIUM_SEGMENT, _SHORT_SEGMENT = 1024, 640, 512, 256
_SEGMENT_OF_LARGE_BLOCKS = 128
_SHORTEST_IN_LONGEST_SEGMENTS = 1500
_SHORTEST_IN_LONG_SEGMENTS = 2048  # of the rows that straddle cache lines
_FASTEST_MEMORY_FOR_FEW_WARPS = 3.5e12  # an H100's, and not an H200's
_QUICK = ("xxh32", "xxh64", "murmur3_32", "fnv")  # few instructions for each word
# For rows under each size.
_ROWS_PER_THREAD = {16: 4, 24: 2, 33: 4, 64: 2, _SHORTEST_IN_SEGMENTS: 1}


class Limits(NamedTuple):
    """The most shared memory that a GPU gives a block, and its memory's peak bandwidth."""

    shared_bytes: int
    bytes_per_second: float

    def holds_tiles(self, count: int, tile_bytes: int) -> bool:
        return count * (tile_bytes + 1024) <= self.shared_bytes  # CUDA keeps 1 KiB of each block


ANY_GPU = Limits(48 * 1024, math.inf)


class Launch(NamedTuple):
    """The kernel's form. A row's `size` is compiled in, unless it is read by `segment`.

    Rows that are staged go through shared memory, and the others straight to the registers.
    """

    algorithm: Algorithm
    threads: int
    rows_per_thread: int
    alignment: int
    size: int | None = None
    segment: int | None = None
    is_staged: bool = False

    @classmethod
    def tuned(
        cls,
        algorithm: Algorithm,
        size: int,
        *,
        address: int = 0,
        stride: int | None = None,
        threads: int = 0,
        rows_per_thread: int = 0,
        limits: Limits = ANY_GPU,
    ) -> "Launch":
        """The launch for such rows. A setting of 0 is tuned, and rows are dense by default."""
        stride = size if stride is None else stride
        alignment = _alignment(address, stride, size)
        whole = cls(algorithm, threads or WARP, rows_per_thread or 1, alignment, size, None, True)
        tiles = _FEWEST_TILES + 1 if algorithm.name in _SERIAL else _FEWEST_TILES
        fits = limits.holds_tiles(tiles, whole.shared_bytes)
        if stride == size and fits and whole.threads % WARP == 0 and _suits_a_tile(size, alignment):
            return whole
        if size >= _SHORTEST_IN_SEGMENTS:
            segment, threads = _segment_and_threads(algorithm, size, threads, limits)
            alignment = _alignment(address, stride)
            return cls(algorithm, threads, rows_per_thread or 1, alignment, None, segment, True)
        tuned = next(rows for below, rows in _ROWS_PER_THREAD.items() if size < below)
        return cls(algorithm, threads or 128, rows_per_thread or tuned, alignment, size)

    @property
    def options(self) -> list[str]:
        """The compiler's options that select this form of the kernel."""
        defines = {
            "ALGORITHM": self.algorithm.name,
            "HASH_BITS": self.algorithm.hash_bits,
            "CHUNK_BITS": self.algorithm.chunk_bits,
            "THREADS": self.threads,
            "ROWS_PER_THREAD": self.rows_per_thread,
            "ALIGNMENT": self.alignment,
            **({"SEGMENT": self.segment} if self.segment else {"SIZE": self.size}),
            **({"TILE": self.tile_bytes} if self.is_staged else {}),
        }
        return ["-default-device", *(f"-D{name}={value}" for name, value in defines.items())]

    @property
    def tile_bytes(self) -> int:
        """The shared memory of one warp, with the room that rows.cu needs around each row."""
        if self.segment:
            return WARP * (self.segment + _SECTOR) + _SECTOR
        size = self.size or 0
        return WARP * (size if size % _LINE else size + _SECTOR) + _SECTOR if self.is_staged else 0

    @property
    def shared_bytes(self) -> int:
        return self.threads // WARP * self.tile_bytes

    def blocks(self, rows: int) -> int:
        return -(-rows // (self.threads * self.rows_per_thread))


def _suits_a_tile(size: int, alignment: int) -> bool:
    """Whether whole rows in shared memory beat the other forms."""
    if size % 32 == 0 and alignment < 16:  # narrow reads of such rows would meet in a few banks
        return False
    return size >= _SHORTEST_STAGED and (size % _LINE != 0 or size <= _LONGEST_WHOLE_LINES)


def _segment_and_threads(
    algorithm: Algorithm, size: int, threads: int, limits: Limits
) -> tuple[int, int]:
    """The segment in which long rows are read, and a block's threads, unless they are given."""
    if threads > 2 * WARP:
        return _SEGMENT_OF_LARGE_BLOCKS, threads
    if algorithm.name in _QUICK and algorithm.chunk_bits >= 32 and size >= _LONG_SEGMENT:
        return _segment_of_quick_hash(size, limits), threads or WARP
    return _SHORT_SEGMENT, threads or 2 * WARP


def _segment_of_quick_hash(size: int, limits: Limits) -> int:
    if (
        size >= _SHORTEST_IN_LONGEST_SEGMENTS
        and limits.bytes_per_second <= _FASTEST_MEMORY_FOR_FEW_WARPS
        and limits.holds_tiles(_FEWEST_TILES, WARP * _LONGEST_SEGMENT)
    ):
        return _even_segment(size)
    if size >= _SHORTEST_IN_LONG_SEGMENTS or size % _LINE == 0:
        return _LONG_SEGMENT
    return _MEDIUM_SEGMENT


def _even_segment(size: int) -> int:
    """The longest segment, cut so that a row's last one is not nearly empty."""
    lines = math.ceil((size + _LINE - 1) / _LINE) if size % _LINE else size // _LINE
    segments = math.ceil(lines * _LINE / _LONGEST_SEGMENT)
    return math.ceil(lines / segments) * _LINE


def _alignment(*multiples: int) -> int:
    alignment = math.gcd(16, *multiples)
    return alignment if alignment >= 4 else 1
