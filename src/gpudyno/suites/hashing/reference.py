"""Every algorithm in NumPy, for all rows at once. The kernels are checked against it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudyno.suites.hashing import standard
from gpudyno.suites.hashing.algorithms import Algorithm
from gpudyno.suites.hashing.standard import columns

Array = NDArray[Any]

_BYTES_AT_ONCE = 2**22
_ROWS_AT_ONCE = (1024, 16384)  # enough to hide Python's cost, and few enough to stay in the cache
_FNV = {32: (2166136261, 16777619), 64: (14695981039346656037, 1099511628211)}
_MIRRORED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def hash_on_cpu(rows: NDArray[np.uint8], algorithm: Algorithm, out: Array | None = None) -> Array:
    """The hash of each row of bytes."""
    out = np.empty(len(rows), algorithm.dtype) if out is None else out
    step = int(np.clip(_BYTES_AT_ONCE // max(rows.shape[1], 1), *_ROWS_AT_ONCE))
    whole = standard.FUNCTIONS.get(algorithm.name)
    for first in range(0, len(rows), step):
        part = rows[first : first + step]
        out[first : first + step] = whole(part) if whole else _word_wise(part, algorithm)
    return out


class _State:
    """What a step may use: the word's number, the sum of those before it, and the shift."""

    def __init__(self, algorithm: Algorithm, rows: int) -> None:
        self.word_bits = min(algorithm.chunk_bits, 32)
        self.chunk_words = algorithm.chunk_bits // self.word_bits
        self.basis, self.prime = _FNV[algorithm.hash_bits]
        self.i = 0
        self.t = np.zeros(rows, algorithm.dtype)
        self._s: Array = np.zeros(rows, algorithm.dtype)
        self._shifts = algorithm.hash_bits - self.word_bits + 1

    def shift(self, w: Array, *, wraps_at_32_bits: bool = True) -> Array:
        total = self._s + w
        shift: Array = (total & 0xFFFFFFFF if wraps_at_32_bits else total) % self._shifts
        self._s = shift
        return shift


def _rot(values: Array, bits: Array | int) -> Array:
    rotated = standard.rot(values.astype(np.uint32), np.asarray(bits % 32, np.uint32))
    return np.asarray(rotated, values.dtype)


def _mirror(values: Array) -> Array:
    return _MIRRORED_BYTES[values.byteswap().view(np.uint8)].view(values.dtype)


def _add_hw(h: Array, w: Array, x: _State) -> Array:
    total: Array = h + _rot(w, x.i)
    return total if (x.i + 1) % x.chunk_words else _mirror(total)


def _mult_xor_shift(h: Array, w: Array, x: _State) -> Array:
    by = x.shift(w, wraps_at_32_bits=False)
    mixed: Array = h * ((w + 1) << by) + 1 if x.i % 2 else h ^ (w << by)
    return mixed


_STEPS: dict[str, Callable[[Array, Array, _State], Array]] = {
    **dict.fromkeys(["fnv", "fnv1a_32", "fnv1a_64"], lambda h, w, x: (h ^ w) * x.prime),
    "custom_add": lambda h, w, x: h + w,
    "custom_add_shift": lambda h, w, x: h + (w << x.shift(w)),
    "custom_add_hw": _add_hw,
    "custom_xor": lambda h, w, x: h ^ w,
    "custom_xor_shift": lambda h, w, x: h ^ (w << x.shift(w)),
    "custom_xor_hw": lambda h, w, x: _mirror(h ^ _rot(w, x.t + w)),
    "custom_mult": lambda h, w, x: h * (w + 1) + 1,
    "custom_mult_shift": lambda h, w, x: h * ((w + 1) << x.shift(w)) + 1,
    "custom_mult_hw": lambda h, w, x: _mirror(h * (_rot(w, x.t + w) + 1) + 1),
    "custom_mult_xor_shift": _mult_xor_shift,
    "custom_n_mult_xor_shift": _mult_xor_shift,
    "custom_mult_xor_hw": lambda h, w, x: _mirror(
        h * _rot(w + 1, x.t) + 1 if x.i % 2 else h ^ _rot(w, x.t)
    ),
}
_START_AT_1 = {"custom_mult", "custom_mult_shift", "custom_mult_hw"}
_TWO_PASSES = {"custom_n_mult_xor_shift"}


def _word_wise(rows: NDArray[np.uint8], algorithm: Algorithm) -> Array:
    name, state = algorithm.name, _State(algorithm, len(rows))
    start = state.basis if name.startswith("fnv") else int(name in _START_AT_1)
    h = np.full(len(rows), start, algorithm.dtype)
    padding = -rows.shape[1] % (algorithm.chunk_bits // 8)
    words = columns(np.pad(rows, [(0, 0), (0, padding)]) if padding else rows, state.word_bits // 8)
    for _ in range(2 if name in _TWO_PASSES else 1):
        for word in words:
            w = word.astype(h.dtype)
            h = _STEPS[name](h, w, state)
            state.t += w
            state.i += 1
    return h
