"""How well an algorithm mixes, from its NumPy version."""

import math
from functools import cache

import numpy as np

from gpudyno.suites.hashing.algorithms import Algorithm
from gpudyno.suites.hashing.reference import hash_on_cpu

LONGEST_ROW = 1024  # longer ones are judged at this length
_ROWS = 256
_FLIPPED_BITS = 64


@cache
def avalanche_bias(algorithm: Algorithm, size: int) -> float:
    """0 if flipping any input bit flips each output bit half the time, and 1 if always or never.

    It is the root mean square over both kinds of bits, without what chance adds.
    """
    random = np.random.default_rng(0)
    rows = random.integers(0, 256, (_ROWS, size), np.uint8)
    bits = random.permutation(8 * size)[:_FLIPPED_BITS]
    flips = np.zeros((len(bits), 1, size), np.uint8)
    flips[np.arange(len(bits)), 0, bits // 8] = 1 << bits % 8
    flipped = hash_on_cpu((rows ^ flips).reshape(-1, size), algorithm).reshape(len(bits), _ROWS)
    changes = (flipped ^ hash_on_cpu(rows, algorithm)).view(np.uint8).reshape(len(bits), _ROWS, -1)
    biases = 2 * np.unpackbits(changes, axis=2).mean(axis=1) - 1
    chance = 1 / _ROWS
    return math.sqrt(max((float(np.mean(biases**2)) - chance) / (1 - chance), 0.0))


@cache
def collisions(algorithm: Algorithm, size: int) -> float:
    """The share of keys whose hash an earlier one has, for keys of two small numbers and zeros."""
    second = (size - 1) // 4 * 4 or size - 1  # the low byte of the last word
    pairs = np.indices((128, 128 if second else 1), np.uint8).reshape(2, -1)
    keys = np.zeros((pairs.shape[1], size), np.uint8)
    keys[:, second], keys[:, 0] = pairs[1], pairs[0]
    return 1 - len(np.unique(hash_on_cpu(keys, algorithm))) / len(keys)
