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
    """For each rank, a row of whole cores from its pool, which no other rank has.

    A far core is better than a shared one, so ranks leave a pool that is too small for them.
    More ranks than cores get hardware threads, and more ranks than those have to share.
    """
    if len(pools) > len(cores):
        cores = _threads(cores)
    dealt = _deal(cores, pools)
    users = Counter(core for own in dealt for core in own)
    for own, pool in zip(dealt, pools, strict=True):
        if not own:
            core = min(cores, key=lambda c: (users[c], c.isdisjoint(pool), distance(pool, c)))
            richest = max(dealt, key=len)
            if users[core] and len(richest) > 1:
                own.append(richest.pop())
            else:
                own.append(core)
                users[core] += 1
    return [frozenset().union(*own) for own in dealt]


def split_evenly(groups: Sequence[Sequence[Cpus]], ranks: int) -> list[Cpus]:
    """For each rank, a row of every group's cores. A short group's go to the ranks in turn."""
    if ranks > sum(map(len, groups)):
        groups = [_threads(group) for group in groups]
    rows: dict[int, Cpus] = defaultdict(frozenset)
    turns = cycle(range(ranks))
    for group in groups:
        for rank, core in zip(sorted(islice(turns, len(group))), group, strict=True):
            rows[rank] |= core
    return [rows[rank % len(rows)] for rank in range(ranks)]


def _threads(cores: Sequence[Cpus]) -> list[Cpus]:
    return [frozenset([cpu]) for core in cores for cpu in sorted(core)]


def _deal(cores: Sequence[Cpus], pools: Sequence[Cpus]) -> list[list[Cpus]]:
    """Cores that few ranks want go first, each to the one of them that has the fewest."""
    by_takers: dict[tuple[int, ...], list[Cpus]] = defaultdict(list)
    for core in cores:
        if takers := tuple(rank for rank, pool in enumerate(pools) if not core.isdisjoint(pool)):
            by_takers[takers].append(core)
    dealt: list[list[Cpus]] = [[] for _ in pools]
    for takers, wanted in sorted(by_takers.items(), key=lambda item: len(item[0])):
        queue = [(len(dealt[rank]), len(pools[rank]), rank) for rank in takers]
        heapify(queue)
        winners = []
        for _ in wanted:
            count, choice, rank = queue[0]
            heapreplace(queue, (count + 1, choice, rank))
            winners.append(rank)
        for rank, core in zip(sorted(winners), wanted, strict=True):
            dealt[rank].append(core)
    return dealt
