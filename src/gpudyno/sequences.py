"""Grouping and thinning sequences."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items of each key, in their order. A key that no item has gives an empty list."""
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def spaced(items: Sequence[T], most: int) -> list[T]:
    """At most so many items, evenly spread, with both ends. A single one is the last."""
    if len(items) <= most:
        return list(items)
    if most < 2:
        return list(items[len(items) - most :])
    return [items[round(at * (len(items) - 1) / (most - 1))] for at in range(most)]
