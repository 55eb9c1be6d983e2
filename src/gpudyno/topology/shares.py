"""Sharing out cores among ranks. Each rank works out the same shares alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from heapq import heapify, heapreplace
from itertools import cycle, islice

Cpus = frozenset[int]


def share_out(
    cores: Sequence[Cpus],
    pools: Sequence[Cpus],
    distance: Callable[[Cpus, Cpus], int] = lambda pool, core: 0,
) -> list[Cpus]:
    """Give each rank consecutive whole cores from its pool, which no other rank gets.

    A far core is better than a shared one, so ranks leave a pool that is too small for them.
    More ranks than cores get hardware threads, and more ranks than those have to share.
    """
    if len(pools) > len(cores):
        cores = _threads(cores)
    assigned = _assign(cores, pools)
    users = Counter(core for own in assigned for core in own)
    for own, pool in zip(assigned, pools, strict=True):
        if not own:
            core = min(cores, key=lambda c: (users[c], c.isdisjoint(pool), distance(pool, c)))
            largest = max(assigned, key=len)
            if users[core] and len(largest) > 1:
                own.append(largest.pop())
            else:
                own.append(core)
                users[core] += 1
    return [frozenset().union(*own) for own in assigned]


def split_evenly(groups: Sequence[Sequence[Cpus]], ranks: int) -> list[Cpus]:
    """Give each rank consecutive cores of every group. A small group's go to ranks in turn."""
    if ranks > sum(map(len, groups)):
        groups = [_threads(group) for group in groups]
    shares: dict[int, Cpus] = defaultdict(frozenset)
    turns = cycle(range(ranks))
    for group in groups:
        for rank, core in zip(sorted(islice(turns, len(group))), group, strict=True):
            shares[rank] |= core
    return [shares[rank % len(shares)] for rank in range(ranks)]


def _threads(cores: Sequence[Cpus]) -> list[Cpus]:
    return [frozenset([cpu]) for core in cores for cpu in sorted(core)]


def _assign(cores: Sequence[Cpus], pools: Sequence[Cpus]) -> list[list[Cpus]]:
    """Assign each core to the rank with the fewest that wants it, the least wanted first."""
    by_ranks: dict[tuple[int, ...], list[Cpus]] = defaultdict(list)
    for core in cores:
        if ranks := tuple(rank for rank, pool in enumerate(pools) if not core.isdisjoint(pool)):
            by_ranks[ranks].append(core)
    assigned: list[list[Cpus]] = [[] for _ in pools]
    for ranks, wanted in sorted(by_ranks.items(), key=lambda item: len(item[0])):
        queue = [(len(assigned[rank]), len(pools[rank]), rank) for rank in ranks]
        heapify(queue)
        winners = []
        for _ in wanted:
            count, choice, rank = queue[0]
            heapreplace(queue, (count + 1, choice, rank))
            winners.append(rank)
        for rank, core in zip(sorted(winners), wanted, strict=True):
            assigned[rank].append(core)
    return assigned
