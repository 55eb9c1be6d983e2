"""Which ranks of a rendezvous are alive, and which of them leads, where any may die or hang."""

from contextlib import suppress
from typing import NamedTuple

from gpudyno.clock import Stopwatch
from gpudyno.cluster.rendezvous import Rendezvous

_HEARTBEATS_IN_A_WAIT = 10
_SECONDS_TO_ANSWER = 0.5  # Open MPI's SIGKILL comes a second after its SIGTERM


class Progress(NamedTuple):
    """The ranks that have yet to answer an instruction, and whether one that did gave up."""

    working: set[int]
    silent: set[int]
    gave_up: bool


class Membership:
    """A rank without a heartbeat for `wait` seconds is silent. Methods raise OSError.

    Rank 0 leads at first. When the leader falls silent, the first rank to notice takes over.
    Each rank calls `attend` several times a second.
    The leader posts one instruction at a time, and each rank's heartbeat says which it answered.
    """

    def __init__(self, rendezvous: Rendezvous, wait: float) -> None:
        self.leader = 0
        self._rendezvous, self._wait = rendezvous, wait
        self._rank = rendezvous.rank.number
        self._now = Stopwatch(rendezvous.clock, longest_step=wait / 4).seconds
        self._seen: dict[int, tuple[bytes, float]] = {}
        self._last_arrival = self._now()
        self._instructions = 0
        self.beat(b"")

    @property
    def leads(self) -> bool:
        return self.leader == self._rank

    def beat(self, status: bytes) -> None:
        """Give a heartbeat now. It and all later ones carry this status."""
        self._status, self._last_beat = status, self._now()
        self._rendezvous.post(f"heartbeat-{self._rank}", b"%r %b" % (self._last_beat, status))

    def attend(self) -> bool:
        """Give a heartbeat and replace a silent leader. False once the folder is taken."""
        if not self._rendezvous.is_open():
            return False
        if self._now() >= self._last_beat + self._wait / _HEARTBEATS_IN_A_WAIT:
            self.beat(self._status)
        if self._rendezvous.read("leaving") is not None:
            self._rendezvous.remove("leaving")
        if not self.leads and self.is_silent(self.leader):
            self._rendezvous.post_first(f"after-{self.leader}", b"%d" % self._rank)
        while successor := self._rendezvous.read(f"after-{self.leader}"):
            self.leader, self._last_arrival = int(successor), self._now()
        return True

    def is_silent(self, rank: int) -> bool:
        """Whether its heartbeat has stopped. One not yet seen is awaited while others come."""
        heartbeat, now = self._rendezvous.read(f"heartbeat-{rank}"), self._now()
        if heartbeat is None:
            return now - self._last_arrival > self._wait
        if rank not in self._seen:
            self._last_arrival = now
        if rank not in self._seen or self._seen[rank][0] != heartbeat:
            self._seen[rank] = heartbeat, now
        return now - self._seen[rank][1] > self._wait

    def status(self, rank: int) -> bytes | None:
        """That rank's status when `is_silent` last read it. None if it has never been seen."""
        return self._seen[rank][0].partition(b" ")[2] if rank in self._seen else None

    def instruct(self, instruction: bytes) -> None:
        """As the leader, post the next instruction."""
        self._rendezvous.post(f"instruction-{self._instructions + 1}", instruction)

    def new_instruction(self) -> bytes | None:
        """The next instruction, if it has been posted. Each is given only once."""
        if instruction := self._rendezvous.read(f"instruction-{self._instructions + 1}"):
            self._instructions += 1
        return instruction

    def answer(self, *, gave_up: bool = False) -> None:
        """Say that this rank has finished the latest instruction, or has joined."""
        self.beat(b"%d %d" % (self._instructions, gave_up))

    def progress(self, ranks: set[int]) -> Progress:
        """How far these ranks have got with the latest instruction."""
        answers = b"%d 0" % self._instructions, b"%d 1" % self._instructions
        silent = {n for n in ranks if self.status(n) not in answers and self.is_silent(n)}
        pending = {n for n in ranks if self.status(n) not in answers}
        gave_up = any(self.status(n) == answers[1] for n in ranks)
        return Progress(pending - silent, pending & silent, gave_up)

    def is_last_to_leave(self) -> bool:
        """Say that this rank must go. True for one rank, if no other carries on."""
        with suppress(OSError):
            self._rendezvous.post("leaving", b"")
            self._rendezvous.clock.sleep(_SECONDS_TO_ANSWER)
            return self._rendezvous.read("leaving") is not None and self._rendezvous.take()
        return False
