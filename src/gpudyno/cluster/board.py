"""Leading ranks through steps by a shared folder, where any of them may die or hang.

Each rank keeps its whole report there, and a pulse. The leader posts numbered orders and reads the
reports. It is rank 0 at first. If it falls silent another rank takes over, and finds all it needs.
"""

import os
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from gpudyno.cluster.rank import Rank
from gpudyno.files import private_folder, remove_older, write_privately

_PREFIX = ".gpudyno-board-"
_PULSES_IN_A_WAIT = 10
_SECONDS_TO_ANSWER = 0.5  # Open MPI's SIGKILL comes a second after its SIGTERM
_ABANDONED_AFTER_DAYS = 30


class Progress(NamedTuple):
    """The ranks that have yet to finish the latest order, and whether one that did gave up."""

    working: set[int]
    silent: set[int]
    gave_up: bool


class _Pulse(NamedTuple):
    done: int  # the number of the last order that it finished; joining is 0
    gave_up: int
    beat: int


class Board:
    """A rank that gives no pulse for `wait` seconds is silent. Methods raise OSError."""

    def __init__(self, shared: Path, rank: Rank, wait: float, report: bytes) -> None:
        self._rank, self._wait = rank.number, wait
        # A launch that was killed outright leaves its folder, and its name may come again.
        folders = (shared.absolute() / f"{_PREFIX}{rank.launch}-{n}" for n in count())
        self._folder, self._closing = next(
            names
            for names in ((folder, Path(f"{folder}-closing")) for folder in folders)
            if not any(os.path.lexists(name / f"report-{self._rank}") for name in names)
        )
        self._leader, self._orders = 0, 0
        self._pulse, self._next_pulse = _Pulse(0, False, 0), 0.0
        self._seen: dict[int, tuple[_Pulse, float]] = {}
        self._last_arrival = time.monotonic()
        private_folder(self._folder)
        self.report(report)
        self._beat()

    @property
    def leads(self) -> bool:
        return self._leader == self._rank

    def is_open(self) -> bool:
        with suppress(OSError):
            os.close(os.open(self._folder, os.O_RDONLY))  # which makes NFS drop what it has cached
            return True
        return False

    def attend(self) -> bool:
        """Call it several times a second. False once the board is closed."""
        if not self.is_open():
            return False
        if time.monotonic() >= self._next_pulse:
            self._beat()
        if (leaving := self._folder / "leaving").exists():
            leaving.unlink(missing_ok=True)
        if not self.leads and self._is_silent(self._leader):
            with suppress(FileExistsError):
                self._successor().symlink_to(str(self._rank))
        while self._successor().is_symlink():
            self._leader = int(str(self._successor().readlink()))
            self._last_arrival = time.monotonic()
        return True

    def report(self, report: bytes) -> None:
        write_privately(self._folder / f"report-{self._rank}", report)

    def new_order(self) -> bytes | None:
        """The next order, once."""
        if (order := self._read(f"order-{self._orders + 1}")) is not None:
            self._orders += 1
        return order

    def finish_order(self, *, gave_up: bool = False) -> None:
        self._pulse = self._pulse._replace(done=self._orders, gave_up=gave_up)
        self._beat()

    def give_order(self, order: bytes) -> None:
        write_privately(self._folder / f"order-{self._orders + 1}", order)

    def progress(self, ranks: set[int]) -> Progress:
        done = {n for n in ranks if n in self._seen and self._seen[n][0].done >= self._orders}
        silent = {n for n in ranks - done if self._is_silent(n)}
        pulses = {n: self._seen[n][0] for n in ranks if n in self._seen}
        finished = {n for n, pulse in pulses.items() if pulse.done >= self._orders}
        gave_up = any(pulses[n].gave_up for n in finished)
        return Progress(ranks - finished - silent, silent - finished, gave_up)

    def reports(self) -> dict[int, bytes]:
        """Every rank's latest, in the order of the ranks."""
        ranks = sorted(int(p.name.removeprefix("report-")) for p in self._folder.glob("report-*"))
        return {rank: (self._folder / f"report-{rank}").read_bytes() for rank in ranks}

    def is_last_to_leave(self) -> bool:
        """For a rank that must go early. True for one rank alone, and only if none carries on."""
        leaving = self._folder / "leaving"
        with suppress(OSError):
            leaving.touch()
            time.sleep(_SECONDS_TO_ANSWER)
            if leaving.exists():
                self._take()
                return True
        return False

    def let_it_close(self) -> None:
        """Before exiting: that may make the launcher kill the rank that saves the results."""
        deadline = time.monotonic() + self._wait
        while self._closing.exists() and time.monotonic() < deadline:
            time.sleep(0.1)

    def close(self) -> None:
        """It tells all ranks to go."""
        with suppress(OSError):
            self._take()
        shutil.rmtree(self._folder, ignore_errors=True)
        remove_older(self._folder.parent.glob(f"{_PREFIX}*"), days=_ABANDONED_AFTER_DAYS)

    def _take(self) -> None:
        """Only one rank can, and no other can add a file afterwards."""
        self._folder = self._folder.rename(self._closing)

    def _successor(self) -> Path:
        return self._folder / f"after-{self._leader}"

    def _beat(self) -> None:
        self._pulse = self._pulse._replace(beat=self._pulse.beat + 1)
        self._next_pulse = time.monotonic() + self._wait / _PULSES_IN_A_WAIT
        write_privately(self._folder / f"pulse-{self._rank}", b"%d %d %d" % self._pulse)

    def _is_silent(self, rank: int) -> bool:
        """By this rank's own clock. One that has not come is awaited as long as others come."""
        text, now = self._read(f"pulse-{rank}"), time.monotonic()
        if text is None:
            return now - self._last_arrival > self._wait
        pulse = _Pulse(*map(int, text.split()))
        if rank not in self._seen:
            self._last_arrival = now
        if rank not in self._seen or self._seen[rank][0] != pulse:
            self._seen[rank] = pulse, now
        return now - self._seen[rank][1] > self._wait

    def _read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._folder / name).read_bytes()
        return None
