"""Running a rank's MPI work in a child process.

A process that is stuck in MPI, or has crashed there, can say nothing and save nothing. Its parent
never touches MPI, so it can always do both.
"""

import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe, RawValue
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from gpudyno.files import write_privately
from gpudyno.runner.fork import Fork

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_FOR_RANK_0_TO_SAVE = 5.0


class RankLostError(Exception):
    """The child died or hung. The message says how."""


class RankStuckError(RankLostError):
    """It hung."""


class Silence(NamedTuple):
    """The child has made no progress for so long."""

    seconds: float


class Parent:
    """As the child sees it."""

    def __init__(self, pipe: Connection, last_sign: ctypes.c_double) -> None:
        self._pipe, self._last_sign = pipe, last_sign

    def pulse(self) -> None:
        """A sign of life, which wakes nobody: the parent may share this core."""
        self._last_sign.value = time.monotonic()

    def tell(self, message: object) -> None:
        """It returns when the parent has dealt with the message, and so disturbs no sample."""
        self.ask(message)

    def ask(self, message: object) -> Any:
        self._pipe.send(message)
        return self._pipe.recv()


class Child:
    """A fork, so that it has the launcher's variables and descriptors as they are."""

    def __init__(self, work: Callable[[Parent], None], hang_timeout: float) -> None:
        self.answer: object = None  # what the child's `ask` returns
        self._hang_timeout = hang_timeout
        self._pipe, far_end = Pipe()
        self._last_sign = RawValue(ctypes.c_double, time.monotonic())
        self._process = Fork(partial(_start, work, Parent(far_end, self._last_sign)))
        far_end.close()

    def messages(self, *, every_look: bool = False) -> Iterator[object]:
        """What it tells until its clean exit, and a Silence now and then while it is silent.

        `every_look` gives one between its pulses too, for a parent that has other duties.
        """
        while True:
            wait([self._pipe], _SECONDS_BETWEEN_LOOKS)
            status = self._process.status()
            if (message := self._receive()) is not None:
                yield message
                self._last_sign.value = time.monotonic()
                with suppress(OSError):
                    self._pipe.send(self.answer)
            elif status == 0:
                return
            elif status is not None:
                raise RankLostError(_manner_of_death(status))
            elif (silence := time.monotonic() - self._last_sign.value) > self._hang_timeout:
                raise RankStuckError(
                    f"stuck: no progress in {self._hang_timeout:g} s "
                    "(--hang-timeout gives it longer)"
                )
            elif every_look or silence > _SECONDS_BETWEEN_LOOKS:
                yield Silence(silence)

    def kill(self) -> None:
        self._process.kill()
        self._process.status(within=_SECONDS_FOR_RANK_0_TO_SAVE)

    def _receive(self) -> object:
        try:
            return self._pipe.recv() if self._pipe.poll() else None
        except (EOFError, OSError):
            self._process.status(within=_SECONDS_BETWEEN_LOOKS)
            return None


def _start(work: Callable[[Parent], None], parent: Parent) -> None:
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):  # Python's handlers cannot run during an MPI call
            signal.signal(number, signal.SIG_DFL)
    os.dup2(2, 1)  # standard output holds results alone
    work(parent)


def _manner_of_death(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    hint = ", as when /dev/shm is too small" if -status == signal.SIGBUS else ""
    return f"died of signal {-status} ({signal.strsignal(-status)}){hint}"


class Notice:
    """The job's first failure, in a file. That is how rank 0 learns of it in time to save the
    results, before the launcher kills every rank."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def post(self, text: str) -> bool:
        """False if another rank was first."""
        draft = self._path.with_name(f"{self._path.name}-{os.urandom(4).hex()}")
        try:
            write_privately(draft, text.encode(errors="replace"))
            os.link(draft, self._path)  # which fails if it exists, and never shows half a text
        except FileExistsError:
            return False
        except OSError:
            pass  # rank 0 then has what it saved along the way
        finally:
            with suppress(OSError):
                draft.unlink()
        return True

    def read(self) -> str | None:
        with suppress(OSError):
            if self._path.lstat().st_uid == os.geteuid():
                return self._path.read_text(errors="replace")
        return None

    def wait_for_rank_0(self) -> None:
        """It removes the notice when it has saved."""
        deadline = time.monotonic() + _SECONDS_FOR_RANK_0_TO_SAVE
        while self.read() is not None and time.monotonic() < deadline:
            time.sleep(0.02)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
