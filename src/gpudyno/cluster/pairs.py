"""Which pairs of nodes measure in which round. Nodes are numbered as the launcher lists them."""

from math import gcd

Round = list[tuple[int, int]]

MOST_ROUNDS = 8


def rounds(nodes: int) -> list[Round]:
    """The pairs of each round: all pairs of up to 8 nodes, or else 4 to 8 partners a node."""
    if nodes <= MOST_ROUNDS:
        every = _round_robin(nodes)
    else:
        every = [half for step in _distances(nodes) for half in _around_the_ring(nodes, step)]
    return [sorted((min(pair), max(pair)) for pair in pairs) for pairs in every if pairs]


def rings(members: list[int]) -> list[list[int]]:
    """Pairs of members that are half the list apart. Of an odd number, the first ring has three."""
    count = len(members) // 2
    return [members[first::count] for first in range(count)]


def _round_robin(nodes: int) -> list[Round]:
    """The circle method: the last of an even number stays, and the rest turn."""
    turning = nodes - 1 + nodes % 2
    return [
        [((turn + k) % turning, (turn - k) % turning) for k in range(1, (turning + 1) // 2)]
        + ([(turn, turning)] if turning < nodes else [])
        for turn in range(turning)
    ]


def _distances(nodes: int) -> list[int]:
    """The distances between partners, which grow geometrically from 1 to half the ring."""
    steps, farthest = MOST_ROUNDS // 2, (nodes - 1) // 2
    return [max(k + 1, round(farthest ** (k / (steps - 1)))) for k in range(steps)]


def _around_the_ring(nodes: int, step: int) -> tuple[Round, Round]:
    """Two rounds, which pair each node with those `step` before and after it, or one of them."""
    cycles = gcd(nodes, step)
    length = nodes // cycles
    first, second = (
        [
            ((start + k * step) % nodes, (start + (k + 1) * step) % nodes)
            for start in range(cycles)
            for k in range(parity, length - length % 2, 2)
        ]
        for parity in (0, 1)
    )
    return first, second
