"""xxHash and MurmurHash3 in NumPy, with the seed 0."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = NDArray[np.uint8]

_PRIMES_32 = (2654435761, 2246822519, 3266489917, 668265263, 374761393)
_PRIMES_64 = (
    11400714785074694791,
    14029467366897019727,
    1609587929392839161,
    9650029242287828579,
    2870177450012600261,
)


def columns(rows: Rows, width: int) -> Array:
    """The rows' whole little-endian words of so many bytes: word k of every row is `[k]`."""
    whole = np.ascontiguousarray(rows[:, : rows.shape[1] // width * width])
    return np.ascontiguousarray(whole.view(f"<u{width}").T)


def rot(values: Array, bits: Any) -> Array:
    """The values, rotated to the left by so many bits."""
    width = 8 * values.itemsize
    rotated: Array = (values << bits) | (values >> (width - bits) % width)
    return rotated


def _xxh32(rows: Rows) -> Array:
    p1, p2, p3, p4, p5 = _PRIMES_32
    size = rows.shape[1]
    h = np.full(len(rows), p5, np.uint32)
    if size >= 16:
        h, _ = _stripes(rows, np.uint32, p1, p2, 13)
    h = h + size % 2**32
    for word in columns(rows[:, size // 16 * 16 :], 4):
        h = rot(h + word * p3, 17) * p4
    for byte in columns(rows[:, size // 4 * 4 :], 1).astype(np.uint32):
        h = rot(h + byte * p5, 11) * p1
    return _avalanche(h, 15, p2, 13, p3, 16)


def _xxh64(rows: Rows) -> Array:
    p1, p2, p3, p4, p5 = _PRIMES_64
    size = rows.shape[1]
    h = np.full(len(rows), p5, np.uint64)
    if size >= 32:
        h, lanes = _stripes(rows, np.uint64, p1, p2, 31)
        for lane in lanes:
            h = (h ^ rot(lane * p2, 31) * p1) * p1 + p4
    h = h + size
    for word in columns(rows[:, size // 32 * 32 :], 8):
        h = rot(h ^ rot(word * p2, 31) * p1, 27) * p1 + p4
    for half in columns(rows[:, size // 8 * 8 :], 4).astype(np.uint64):
        h = rot(h ^ half * p1, 23) * p2 + p3
    for byte in columns(rows[:, size // 4 * 4 :], 1).astype(np.uint64):
        h = rot(h ^ byte * p5, 11) * p1
    return _avalanche(h, 33, p2, 29, p3, 32)


def _stripes(rows: Rows, dtype: Any, p1: int, p2: int, bits: int) -> tuple[Array, Array]:
    """The sum of xxHash's four lanes after the row's whole stripes, and the lanes."""
    width = np.dtype(dtype).itemsize
    lanes = np.array([[start % 256**width] for start in (p1 + p2, p2, 0, -p1)], dtype)
    words = columns(rows, width)
    for first in range(0, len(words) - 3, 4):
        lanes = rot(lanes + words[first : first + 4] * p2, bits) * p1
    return rot(lanes[0], 1) + rot(lanes[1], 7) + rot(lanes[2], 12) + rot(lanes[3], 18), lanes


def _murmur3_32(rows: Rows) -> Array:
    def scrambled(word: Array) -> Array:
        return rot(word * 0xCC9E2D51, 15) * 0x1B873593

    size = rows.shape[1]
    h, rest = np.zeros((2, len(rows)), np.uint32)
    for word in columns(rows, 4):
        h = rot(h ^ scrambled(word), 13) * 5 + 0xE6546B64
    for at, byte in enumerate(columns(rows[:, size // 4 * 4 :], 1).astype(np.uint32)):
        rest |= byte << 8 * at
    return _avalanche(h ^ scrambled(rest) ^ size % 2**32, 16, 0x85EBCA6B, 13, 0xC2B2AE35, 16)


def _avalanche(h: Array, first: int, factor: int, second: int, other: int, last: int) -> Array:
    h = (h ^ h >> first) * factor
    h = (h ^ h >> second) * other
    mixed: Array = h ^ h >> last
    return mixed


FUNCTIONS: dict[str, Callable[[Rows], Array]] = {
    "xxh32": _xxh32,
    "xxh64": _xxh64,
    "murmur3_32": _murmur3_32,
}
