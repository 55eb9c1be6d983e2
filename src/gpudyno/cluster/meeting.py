"""Gathering a message from each rank through a shared folder, with a bound on every wait.

Each rank leaves a file. One collects them by renaming the folder, which only one can do, and
which tells the others to go. That is rank 0, or another if rank 0 is not there to do it.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from gpudyno.cluster.rank import Rank
from gpudyno.files import private_folder, remove_older, write_privately

_PREFIX = ".gpudyno-meeting-"
_HEAD_START_OF_RANK_0 = 2.0
_ABANDONED_AFTER_DAYS = 30


class Meeting:
    """`wait` is how long to wait, in seconds, after the last sign of another rank."""

    def __init__(self, shared: Path, rank: Rank, wait: float) -> None:
        self._rank = rank
        self._wait = wait
        self._shared = shared
        self._folder = self._next_folder()

    def announce(self) -> None:
        """Say that this rank is still at work, and worth waiting for."""
        self._folder = self._next_folder()
        with suppress(OSError):  # `gather` reports an unusable folder
            (private_folder(self._folder) / "at-work").touch()

    def gather(
        self, message: bytes, *, in_a_hurry: Callable[[], bool] = lambda: False
    ) -> dict[int, bytes] | None:
        """The messages by rank, for the one rank that collects them.

        A rank in a hurry leaves its message to those at work: its launcher may be waiting for
        its exit in order to end them.
        """
        self._folder = self._next_folder()
        own = self._post(message)
        began = last_sign = time.monotonic()
        sign, complete = self._sign_of_work(), self._is_complete()
        while own.exists():
            now = time.monotonic()
            # Only rank 0 keeps listing the folder, which thousands of ranks must not.
            complete = complete or (self._rank.number == 0 and self._is_complete())
            if (latest := self._sign_of_work()) != sign:
                sign, last_sign = latest, now
                if not complete and in_a_hurry():
                    return None
            is_first = self._rank.number == 0 or (complete and in_a_hurry())
            delay = 0.0 if is_first else _HEAD_START_OF_RANK_0
            if now >= (began if complete else last_sign + self._wait) + delay:
                return self._collect()
            time.sleep(min(0.02 + (now - began) / 20, 0.5))
        return None

    def _next_folder(self) -> Path:
        """An earlier meeting may still hold our file, or have made others open a later one."""
        folders = (self._shared / f"{_PREFIX}{self._rank.launch}-{number}" for number in count())
        free = (f for f in folders if not os.path.lexists(f / str(self._rank.number)))
        first, second = next(free), next(free)
        return second if os.path.lexists(second) and not os.path.lexists(first) else first

    def _post(self, message: bytes) -> Path:
        path = self._folder / str(self._rank.number)
        with suppress(FileNotFoundError):  # a collector took the folder at that very moment
            write_privately(private_folder(self._folder) / path.name, message)
            return path
        write_privately(private_folder(self._folder) / path.name, message)
        return path

    def _sign_of_work(self) -> int | None:
        # Opening makes NFS ask the server. The time is only compared, as clocks differ.
        with suppress(OSError), (self._folder / "at-work").open("rb") as file:
            return os.fstat(file.fileno()).st_mtime_ns
        return None

    def _is_complete(self) -> bool:
        with suppress(OSError):
            os.utime(self._folder)  # or NFS may list it from its cache
            return len(_posted(self._folder)) >= self._rank.size
        return False

    def _collect(self) -> dict[int, bytes] | None:
        mine = self._folder.with_name(f"{self._folder.name}-taken-{os.urandom(4).hex()}")
        try:
            self._folder.rename(mine)
        except FileNotFoundError:
            return None
        try:
            return {int(path.name): path.read_bytes() for path in _posted(mine)}
        finally:
            shutil.rmtree(mine, ignore_errors=True)
            remove_older(mine.parent.glob(f"{_PREFIX}*"), days=_ABANDONED_AFTER_DAYS)


def _posted(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.name.isdecimal()]
