"""A forked process that can never hold up its parent.

One that is stuck in a driver outlasts SIGKILL, and multiprocessing would wait for it at exit.
"""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable

from gpudyno.orphans import die_with

_SECONDS_BETWEEN_LOOKS = 0.005


class Fork:
    """It calls the function and exits, with 1 after an exception. It ends with its parent."""

    def __init__(self, function: Callable[[], None]) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, there is no exit status
        _flush()  # or both would write it
        parent, self._pid = os.getpid(), os.fork()
        self._status: int | None = None
        if not self._pid:
            try:
                die_with(parent)
                function()
                _flush()
                os._exit(0)  # without waiting for threads that it left behind
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

    def status(self, *, within: float = 0.0) -> int | None:
        """Its exit status, or minus its signal. None if it still runs after so many seconds."""
        deadline = time.monotonic() + within
        while self._status is None:
            if (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
                self._status = os.waitstatus_to_exitcode(ended[1])
            elif time.monotonic() < deadline:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            else:
                break
        return self._status

    def kill(self) -> None:
        if self.status() is None:
            os.kill(self._pid, signal.SIGKILL)


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):  # a closed one is None
        stream.flush()
