"""Running a command as if we were not there: it gets our streams, descriptors and signals."""

import os
import signal
import sys
from collections.abc import Callable, Sequence

_FORWARDED = {
    signal.SIGALRM,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGURG,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGXCPU,
}
_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_FROM_THE_KERNEL = 0x80
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class Command:
    """Create it before any thread starts. From then on no such signal can end this process."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = list(arguments)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, there is no exit status
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})

    def run(self, *, keep_stdout_clear: bool, every_second: Callable[[], None]) -> int:
        """Its exit status, as a shell gives it."""
        try:
            pid = os.posix_spawnp(
                self._arguments[0],
                self._arguments,
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)] * keep_stdout_clear,
                setsigmask=self._mask,
                setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],  # which Python ignores
            )
        except OSError as error:
            print(f"gpudyno: cannot run {self._arguments[0]!r}: {error.strerror}", file=sys.stderr)
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            every_second()
            caught = signal.sigtimedwait({*_FORWARDED, signal.SIGCHLD}, 1.0)
            if caught and caught.si_signo in _FORWARDED and not _came_by_keyboard(caught):
                os.kill(pid, caught.si_signo)
        status = os.waitstatus_to_exitcode(ended[1])
        return status if status >= 0 else 128 - status

    def is_told_to_end(self) -> bool:
        """Whether such a signal has come since the command ended."""
        return bool(_ENDING & signal.sigpending())


def _came_by_keyboard(caught: signal.struct_siginfo) -> bool:
    """The terminal gave the command that one itself, and to srun a second Ctrl-C means more."""
    return caught.si_code == _FROM_THE_KERNEL and caught.si_signo in (signal.SIGINT, signal.SIGQUIT)
