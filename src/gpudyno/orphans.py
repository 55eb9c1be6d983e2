"""Ending a child process when its parent ends, even if that is killed outright.

Linux sends no signal for a parent that is already gone. So a child asks for the signal, and then
looks whether it was too late.
"""

import ctypes
import os
import select
import signal
from collections.abc import Callable

_PR_SET_PDEATHSIG = 1


def tie_for_fork(number: int = signal.SIGKILL) -> Callable[[], None]:
    """What a fork of this process calls first, to get that signal when this process ends."""
    parent = os.getpid()
    return lambda: _tie(number, is_too_late=lambda: os.getppid() != parent)


def tie_to_parent(pipe: int) -> None:
    """For a new program, whose parent holds the other end of this pipe."""
    hang_ups = select.poll()
    hang_ups.register(pipe, select.POLLHUP)  # which unread messages do not hide
    _tie(signal.SIGKILL, is_too_late=lambda: bool(hang_ups.poll(0)))


def _tie(number: int, is_too_late: Callable[[], bool]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    if is_too_late():
        os._exit(1)
