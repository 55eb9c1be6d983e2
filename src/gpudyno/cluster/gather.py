"""Gathering a report from each rank through a rendezvous, even if the ranks end hours apart.

Rank 0 collects the reports, or another rank if rank 0 is not there to do it.
No rank waits for ever: an absent one may itself be waiting for it, as at a barrier.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from gpudyno.clock import Stopwatch
from gpudyno.cluster.liveness import is_running_elsewhere, running_here
from gpudyno.cluster.rank import node_name
from gpudyno.cluster.rendezvous import Rendezvous

_HEAD_START = 2.0
_MOST_WAITS = 4


class Gather:
    """One rank's part of a gather. An absent rank gets `wait` seconds from its last sign."""

    def __init__(self, rendezvous: Rendezvous, wait: float, warn: Callable[[str], None]) -> None:
        self._rendezvous, self._wait, self._warn = rendezvous, wait, warn
        self._rank, self._clock = rendezvous.rank, rendezvous.clock
        self._next_announcement = 0.0

    def announce(self) -> None:
        """Say that this rank is still at work, and worth waiting for. Call it every second."""
        if self._rank.size > 1 and self._clock.now() >= self._next_announcement:
            self._next_announcement = self._clock.now() + self._wait / 4
            with suppress(OSError):  # `gather` reports an unusable folder
                self._rendezvous.join(None)
                self._give_sign()

    def gather(
        self, report: bytes, *, must_exit: Callable[[], bool] = lambda: False
    ) -> dict[int, bytes]:
        """The reports by rank for the one rank that collects them, else none. Raises OSError.

        A rank that must exit leaves its report to those at work: its launcher may be waiting for
        its exit in order to end them.
        """
        if self._rank.size == 1:
            return {0: report}
        self._rendezvous.join(os.fsencode(node_name()) + b"\0" + report)
        stopwatch, last_sign, next_look = Stopwatch(self._clock), 0.0, 0.0
        sign, complete = self._rendezvous.read("sign-of-life"), self._is_complete()
        is_rank_0 = self._rank.number == 0
        while self._rendezvous.is_open():
            now = stopwatch.seconds()
            complete = complete or (is_rank_0 and self._is_complete())
            if complete and (is_rank_0 or must_exit() or now >= _HEAD_START):
                return self._collect()
            if not complete and now >= next_look:
                next_look = now + self._wait / 4
                self._speak_for_this_node()
            if (latest := self._rendezvous.read("sign-of-life")) != sign:
                sign, last_sign = latest, now
                if not complete and must_exit():
                    return {}
                if now > _MOST_WAITS * self._wait:
                    return self._give_up(are_dead=False)
            # Low ranks go first, so that few of them ask Slurm.
            if now >= last_sign + self._wait + _HEAD_START * self._rank.number.bit_length():
                if not (running := is_running_elsewhere(self._rank, self._nodes_heard())):
                    return self._give_up(are_dead=running is not None)
                self._give_sign()
                last_sign = stopwatch.seconds()
            self._clock.sleep(min(0.02 + now / 20, 0.5))
        return {}

    def _give_up(self, *, are_dead: bool) -> dict[int, bytes]:
        # Once a rank has left, nobody speaks for its node, and the living may seem dead.
        if self._is_complete() or (are_dead and self._rendezvous.read("left") is None):
            return self._collect()
        with suppress(OSError):  # another rank may just have taken the folder
            self._rendezvous.post("left", b"")
        self._warn("WARNING: some ranks have not reported; the last to do so prints the job total")
        return {}

    def _speak_for_this_node(self) -> None:
        """Give a sign of life for the ranks here that have not made their call yet."""
        if not all(map(self._rendezvous.has_joined, running_here(self._rank) or ())):
            self._give_sign()

    def _give_sign(self) -> None:
        with suppress(OSError):
            self._rendezvous.post("sign-of-life", os.urandom(8))

    def _nodes_heard(self) -> Iterator[str]:
        with suppress(OSError):
            for report in self._rendezvous.reports().values():
                yield os.fsdecode(report.partition(b"\0")[0])

    def _is_complete(self) -> bool:
        with suppress(OSError):
            return len(self._rendezvous.joined()) >= self._rank.size
        return False

    def _collect(self) -> dict[int, bytes]:
        if not self._rendezvous.take():
            return {}
        with closing(self._rendezvous):
            return {n: data.partition(b"\0")[2] for n, data in self._rendezvous.reports().items()}
