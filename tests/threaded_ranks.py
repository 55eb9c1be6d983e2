"""Ranks that are threads of the test, with queues for mailboxes."""

from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

from gpudyno.comm.group import Group
from gpudyno.comm.tree import Tree


class Queues:
    def __init__(self, queues, rank):
        self._queues, self._rank = queues, rank

    def send(self, receiver, message):
        self._queues[self._rank, receiver].append(message)

    def receive(self, sender):
        queue = self._queues[sender, self._rank]
        return queue.popleft() if queue else None

    def close(self):
        pass


def on_ranks(size, function, **options):
    """What `function(group)` returns or raises on each rank. Each has a host of its own."""
    queues = defaultdict(deque)

    def run(rank):
        try:
            group = Group(Tree(Queues(queues, rank), rank, size), f"n{rank}", timeout=60, **options)
            return function(group)
        except Exception as error:
            return error

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))
