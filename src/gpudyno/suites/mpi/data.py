"""Buffers, what fills them, and the check that it arrived."""

import mmap
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpudyno.errors import WrongDataError

Bytes = NDArray[np.uint8]

_PERIOD = 65_521  # a prime, so that a block in the wrong place shows


def zeros(length: int) -> Bytes:
    """A buffer of zeros that is page-aligned and already touched, as in a careful C program."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    return np.frombuffer(mmap.mmap(-1, max(length, 1), flags), np.uint8)[:length]


def pattern(seed: int, length: int) -> Bytes:
    """A buffer in which no byte is 0, and every byte differs from that of a nearby seed."""
    array, tile = zeros(length), _tile(seed % 255)
    whole = length - length % _PERIOD
    array[:whole].reshape(-1, _PERIOD)[:] = tile
    array[whole:] = tile[: length - whole]
    return array


def spread(data: Bytes, block: int) -> Bytes:
    """The data in blocks, with a gap of as many zeros after each."""
    array = zeros(2 * len(data) + block)
    whole = len(data) - len(data) % block
    array[: 2 * whole].reshape(-1, 2, block)[:, 0] = data[:whole].reshape(-1, block)
    array[2 * whole :][: len(data) - whole] = data[whole:]
    return array


def expect(received: NDArray[np.generic], expected: NDArray[np.generic]) -> None:
    """Fail unless the two are equal."""
    if np.shape(expected) not in ((), np.shape(received)):
        raise WrongDataError(f"wrong data: shape {np.shape(received)}, not {np.shape(expected)}")
    if len(wrong := np.flatnonzero(np.not_equal(received, expected))):
        raise WrongDataError(
            f"wrong data: {len(wrong):,} of {np.size(received):,} items differ, "
            f"first item {wrong[0]}"
        )


@cache
def _tile(seed: int) -> Bytes:
    noise = np.random.default_rng(0).integers(0, 255, _PERIOD)
    return ((noise + seed) % 255 + 1).astype(np.uint8)
