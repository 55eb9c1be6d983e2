"""Ranks that go through the same steps, and learn at once when one of them leaves."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import inf
from typing import Any, NamedTuple, NoReturn, TypeVar

import msgspec

from gpudyno import clock
from gpudyno.comm.mailboxes import SubgroupMailbox
from gpudyno.comm.tree import Tree
from gpudyno.errors import Cause, MeasurementError
from gpudyno.results.text import abridged

T = TypeVar("T")

DEFAULT_TIMEOUT = 300.0
_LEFT, _ABSENT, _END = "left", "absent", "end"
_LEAST_WAIT_TO_LEAVE, _WAIT_FOR_GOODBYES, _ONE_LOOK = 10.0, 3.0, 1e-3
_ROUND_TRIPS, _SECONDS_BETWEEN_CLOCK_READINGS = 6, 0.25


class Departure(NamedTuple):
    """Why a rank stops taking part."""

    reason: str
    cause: Cause | None = None
    skipped: bool = False


class RankError(MeasurementError):
    """Some ranks left a block that all had entered. The group is in step again."""

    def __init__(self, message: str, departure: Departure | None = None) -> None:
        super().__init__(message, departure and departure.cause)
        self.departure = departure  # the gravest, unless the ranks only fell out of step


class GroupLostError(RankError):
    """A rank gives no answer, so the group can never be used again."""

    cause = Cause.HUNG


class Group:
    """All ranks call its methods together, and wait `timeout` seconds for each other.

    `start_matters` says whether the job has a library through which a function may wait for other
    ranks, so that a late start on one would lengthen the others' times. A subgroup's `job_ranks`
    are the numbers by which messages name its ranks.
    """

    def __init__(
        self,
        tree: Tree,
        host: str,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        start_matters: bool = True,
        job_ranks: Sequence[int] = (),
    ) -> None:
        self._job_ranks = job_ranks or range(tree.size)
        self.tree, self.rank, self.size = tree, tree.rank, tree.size
        self.timeout, self.start_matters = timeout, start_matters
        self.on_leaving: Callable[[Departure], None] = lambda departure: None
        self.time = 0.0  # on rank 0's clock, at the last exchange
        self.clock_offset = self.clock_error = 0.0  # rank 0's clock less this rank's
        self._next_clock_reading = 0.0
        self.lost: GroupLostError | None = None
        self._block_error: RankError | None = None
        self._last_met: float | None = None  # on this rank's clock, within the current block
        self._longest_step = 0.0
        self.hosts: list[str] = []
        self.hosts = self.exchange("host", host, str)

    def exchange(self, step: str, value: T, kind: Any, *, for_root: bool = False) -> list[T]:
        """Every rank's value, by rank. Raises RankError unless all are at this step.

        With `for_root`, only rank 0 gets the values, and the others an empty list.
        """
        entries = self._gather(step, value, self.timeout, for_root=for_root)
        if any(other != step for other, _ in entries):
            self._block_error = self._error(entries)
            raise self._block_error
        if for_root and self.rank:
            return []
        return [msgspec.convert(theirs, kind) for _, theirs in entries]

    @contextmanager
    def together(self, why: Callable[[BaseException], Departure]) -> Iterator[None]:
        """Run a block on all ranks. If it raises on any, all get the same RankError.

        That error ends the block even where the block catches it, since other ranks have moved on.
        """
        self._last_met, self._longest_step = None, 0.0
        try:
            yield
            self.exchange(_END, None, None)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if shared := self.lost or self._block_error:
                raise shared from None
            self._leave(why(error), error)
        finally:
            self._block_error = None

    def subgroup(self, members: Sequence[int]) -> "Group":
        """The group of these ranks, which alone call this. It needs no closing."""
        mailbox = SubgroupMailbox(self.tree.mailbox, members)
        group = Group(
            Tree(mailbox, members.index(self.rank), len(members), self.tree.on_waiting),
            self.hosts[self.rank],
            timeout=self.timeout,
            start_matters=self.start_matters,
            job_ranks=[self._job_ranks[rank] for rank in members],
        )
        group.on_leaving = self.on_leaving
        return group

    def expect_collectives(self) -> None:
        """From now on a function may wait for other ranks, so the clocks' drift counts too."""
        self.start_matters, self._next_clock_reading = True, 0.0

    def read_clocks(self) -> None:
        """Learn this rank's offset from rank 0's clock, and keep up with its drift."""
        if self.time < self._next_clock_reading:
            return
        try:
            self._pass_time_down()
        except OSError as error:
            self._lose(f"the ranks lost touch: {error}")
        is_one_clock = not any(self.exchange("clock", self.clock_offset, float))
        may_drift = self.start_matters and not is_one_clock
        self._next_clock_reading = self.time + _SECONDS_BETWEEN_CLOCK_READINGS if may_drift else inf

    def close(self) -> None:
        """Say goodbye, so that none waits in vain. Rank 0 goes last, as it may hold the store."""
        tree = self.tree
        with suppress(OSError):
            heard = tree.receive(tree.children, _WAIT_FOR_GOODBYES)
            staying = [child for child in tree.children if heard.get(child) != _goodbye(child)]
            for child in staying:
                tree.mailbox.send(child, _answer_without(self.rank))
            # Those that wait must read that before the store or the folder goes.
            tree.receive([child for child in staying if child in heard], _WAIT_FOR_GOODBYES)
            if tree.parent is None:
                tree.mailbox.close()
            else:
                tree.receive_one(tree.parent, _ONE_LOOK)  # MPI warns of an unread goodbye
                tree.mailbox.send(tree.parent, _goodbye(self.rank))

    def name(self, ranks: list[int]) -> str:
        """Such as `ranks 1, 3 on n2`."""
        hosts = [self.hosts[rank] for rank in ranks if self.hosts]
        return name_ranks([self._job_ranks[rank] for rank in ranks], hosts)

    def _leave(self, departure: Departure, error: BaseException) -> NoReturn:
        """The others may be stuck in a collective that this rank will never join."""
        self.on_leaving(departure)
        timeout = self.timeout
        if self._last_met is not None:  # they were in step, so their pace is known
            pace = max(self._longest_step, clock.now() - self._last_met)
            timeout = min(timeout, _LEAST_WAIT_TO_LEAVE + 4 * pace)
        try:
            shared = self._error(self._gather(_LEFT, departure, timeout))
        except GroupLostError:
            text = f"{self.name([self.rank])}: {departure.reason}"
            shared = self.lost = GroupLostError(text, departure)
        raise shared from error

    def _gather(
        self, step: str, value: object, timeout: float, *, for_root: bool = False
    ) -> list[tuple[str, Any]]:
        if shared := self.lost or self._block_error:
            raise shared
        try:
            now, entries = json.loads(self._up_and_down([step, value], timeout, for_root))
        except OSError as error:
            self._lose(f"the ranks lost touch: {error}")
        if absent := [int(rank) for rank, entry in entries.items() if entry[0] == _ABSENT]:
            self._lose_ranks(absent, timeout)
        self._longest_step, self.time = max(self._longest_step, now - self.time), now
        self._last_met = clock.now()
        return [entries[str(rank)] for rank in range(self.size)]

    def _up_and_down(self, entry: list[object], timeout: float, for_root: bool) -> bytes:
        tree = self.tree
        # Each wait ends before those that depend on it, so that only the absent rank is named.
        messages = tree.receive(tree.children, timeout * 0.9**tree.depth)
        entries = {str(tree.rank): entry}
        for child in tree.children:
            entries |= json.loads(messages.get(child) or _goodbye(child))
        if tree.parent is None:
            answer = own = _encode([now := clock.now(), entries])
            if for_root:
                alike = (rank for rank, theirs in entries.items() if theirs[0] == entry[0])
                answer = _encode([now, entries | dict.fromkeys(alike, (entry[0], None))])
        else:
            tree.mailbox.send(tree.parent, _encode(entries))
            heard = tree.receive_one(tree.parent, timeout * 1.25**tree.depth)
            answer = own = heard or _answer_without(tree.parent)
        for child in tree.children:
            tree.mailbox.send(child, answer)
        return own

    def _pass_time_down(self) -> None:
        """As in NTP: the parent read its clock between our question and its answer."""
        tree, trips = self.tree, []
        if tree.parent is not None:
            for _ in range(_ROUND_TRIPS):
                asked = clock.now()
                tree.mailbox.send(tree.parent, b"?")
                answer = self._hear_from(tree.parent, self.timeout)
                trips.append(((clock.now() - asked) / 2, asked, json.loads(answer)))
            error, asked, (theirs, their_offset, their_error) = min(trips)
            offset = theirs - (asked + error)
            if abs(offset) <= error and self.hosts[self.rank] == self.hosts[tree.parent]:
                offset = error = 0.0  # it is one clock
            self.clock_offset, self.clock_error = their_offset + offset, their_error + error
        for child in tree.children:
            for _ in range(_ROUND_TRIPS):
                self._hear_from(child, self.timeout)
                answer = _encode([clock.now(), self.clock_offset, self.clock_error])
                tree.mailbox.send(child, answer)

    def _hear_from(self, rank: int, timeout: float) -> bytes:
        if (message := self.tree.receive_one(rank, timeout)) is None:
            self._lose_ranks([rank], timeout)
        return message

    def _lose_ranks(self, ranks: list[int], timeout: float) -> NoReturn:
        self._lose(f"{self.name(ranks)} ended, or gave no answer in {timeout:.3g} s")

    def _lose(self, message: str) -> NoReturn:
        self.lost = GroupLostError(message)
        raise self.lost

    def _error(self, entries: list[tuple[str, Any]]) -> RankError:
        departures = {
            rank: msgspec.convert(value, Departure)
            for rank, (step, value) in enumerate(entries)
            if step == _LEFT
        }
        if not departures:
            others = [rank for rank, (step, _) in enumerate(entries) if step != entries[0][0]]
            return RankError(
                f"{self.name(others)} and rank 0 are out of step: every rank must measure the "
                "same functions, in the same order"
            )
        first = min(departures.values(), key=lambda one: one.skipped)  # a failure says more
        alike = [rank for rank, departure in departures.items() if departure == first]
        who = "" if len(alike) == self.size else f"{self.name(alike)}: "
        return RankError(who + first.reason, first)


def name_ranks(ranks: list[int], hosts: list[str]) -> str:
    """Such as `ranks 1, 3 on n2`, from the ranks and their hosts, where those are known."""
    numbers = f"{'rank' if len(ranks) == 1 else 'ranks'} {abridged(list(map(str, ranks)), ', ')}"
    return f"{numbers} on {abridged(list(dict.fromkeys(hosts)), ', ')}" if hosts else numbers


def _goodbye(rank: int) -> bytes:
    """What a parent hears from a rank that has ended."""
    return _encode({rank: [_ABSENT]})


def _answer_without(rank: int) -> bytes:
    """What a child hears from a rank that has ended."""
    return _encode([0.0, {rank: [_ABSENT]}])


def _encode(value: object) -> bytes:
    # Unlike msgspec, json can escape the stray bytes of an error message.
    return json.dumps(value, default=msgspec.to_builtins).encode()
