"""Leaving no process behind, where it would hold a GPU, a launcher or a pipe."""

import ctypes
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SECONDS_TO_DIE, _SECONDS_BETWEEN_LOOKS = 1.0, 0.005


def die_with(parent: int, number: int = signal.SIGKILL) -> None:
    """Get this signal when the parent ends. The parent gives its own id, as it may be gone."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    if os.getppid() != parent:  # it ended before we asked, and then no signal comes
        os._exit(1)


@contextmanager
def ending_descendants() -> Iterator[None]:
    """End the processes that the block's children leave behind, but for daemons.

    A process group of their own would take them out of a launcher's reach.
    """
    spared = _children()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans become our children
    try:
        yield
    finally:
        _end_children(signal.SIGTERM, spared)  # which lets multiprocessing free its shared memory
        _end_children(signal.SIGKILL, spared)


def _end_children(number: int, spared: set[int]) -> None:
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while (left := _children() - spared) and time.monotonic() < deadline:
        for child in left:
            with suppress(OSError):
                os.kill(child, number)
                os.waitpid(child, os.WNOHANG)
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _children() -> set[int]:
    """This thread's children, except daemons, which have left our session."""
    with suppress(OSError):  # a kernel may lack the file
        listed = map(int, Path("/proc/thread-self/children").read_text().split())
        return {child for child in listed if os.getsid(child) == os.getsid(0)}
    return set()
