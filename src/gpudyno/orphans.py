"""Ending a child process when its parent ends, even if that is killed outright."""

import ctypes
import os
import signal

_PR_SET_PDEATHSIG = 1


def die_with(parent: int, number: int = signal.SIGKILL) -> None:
    """Get this signal when the parent ends. The parent gives its own id, as it may be gone."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    if os.getppid() != parent:  # it ended before we asked, and then no signal comes
        os._exit(1)
