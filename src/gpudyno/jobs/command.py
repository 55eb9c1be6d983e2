"""Running a command as if we were not there: it gets our streams, descriptors and signals."""

import math
import os
import resource
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from gpudyno.cluster.processes import cannot_run, original_environment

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
_SECONDS_TO_END = 3.0
_FROM_THE_KERNEL = 0x80


class Command:
    """A wrapped command. Create it before any thread starts, since it blocks our signals."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.arguments, self._status = list(arguments), 0
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, there is no exit status
        self._mask = block_signals()

    def run(
        self,
        *,
        keep_stdout_clear: bool,
        every_second: Callable[[], None],
        if_it_lingers: Callable[[], None],
    ) -> int:
        """Give its exit status, or minus its signal. `if_it_lingers` is called after a SIGTERM."""
        early = signal.sigpending()  # not even the keyboard's have reached the command
        try:
            pid = os.posix_spawnp(
                self.arguments[0],
                self.arguments,
                original_environment(),
                file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)] if keep_stdout_clear else [],
                setsigmask=self._mask,
                setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],  # which Python ignores
            )
        except OSError as error:
            self._status = cannot_run(self.arguments[0], error)
            return self._status
        lingers_at = math.inf
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            every_second()
            caught = signal.sigtimedwait({*_FORWARDED, signal.SIGCHLD}, 1.0)
            if caught and caught.si_signo in _FORWARDED:
                if caught.si_signo in early or not _came_by_keyboard(caught):
                    os.kill(pid, caught.si_signo)
                early.discard(signal.Signals(caught.si_signo))
            if caught and caught.si_signo == signal.SIGTERM:
                lingers_at = time.monotonic() + _SECONDS_TO_END
            if time.monotonic() >= lingers_at:
                lingers_at = math.inf
                if_it_lingers()
        self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status

    def is_told_to_end(self) -> bool:
        """Whether such a signal has come while the command was not running."""
        return bool(_ENDING & signal.sigpending())

    def must_exit(self) -> bool:
        """Whether a launcher may be waiting for our exit, in order to end the other ranks."""
        return self._status != 0 or self.is_told_to_end()


def block_signals() -> Iterable[int]:
    """Block the signals that are meant for a command, and SIGCHLD. Gives the mask from before."""
    return signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})


def release_signals() -> None:
    """Drop the signals that were held back, and ignore more until a handler is set for them."""
    for number in _FORWARDED:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED)


def die_of(number: int) -> None:
    """Die of the command's signal: a launcher ends the other ranks for that, not for a status."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command's core file must stay
    with suppress(OSError):  # SIGKILL has no handler
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.raise_signal(number)


def _came_by_keyboard(caught: signal.struct_siginfo) -> bool:
    """Whether the terminal gave it to the command too. To srun, a second Ctrl-C means more."""
    return caught.si_code == _FROM_THE_KERNEL and caught.si_signo in (signal.SIGINT, signal.SIGQUIT)
