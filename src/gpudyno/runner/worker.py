"""The sweep's end of a worker process: asks it for results, and notices its death or silence."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from gpudyno.errors import UsageError

if TYPE_CHECKING:  # start_early must not wait for NumPy
    from gpudyno.api.benchmark import Spec
    from gpudyno.engine.axes import Case
    from gpudyno.results.model import Run

MOST_HANGS = 2  # after which a suite gives up on a device

_STANDARD_ERROR = 2
_SECONDS_TO_EXIT = 10.0  # a profiler writes its records then


class Message(Enum):
    """What a worker says, each with one value."""

    READY = auto()
    REFUSED = auto()
    ALIVE = auto()
    DONE = auto()
    DONE_AND_RUINED = auto()
    INTERRUPTED = auto()


class WorkerLostError(Exception):
    """The worker died or hung. The message says how."""


_Process = tuple["subprocess.Popen[bytes]", Connection]
_early: list[_Process] = []


def start_early(module: str) -> None:
    """Have the next worker import a suite and start the driver while this process does."""
    _early.append(_spawn(module))


def _spawn(*modules: str) -> _Process:
    pipe, far_end = Pipe()
    with far_end:
        descriptor = far_end.fileno()
        process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-u",
                "-m",
                "gpudyno.runner.worker_main",
                str(os.getpid()),
                str(descriptor),
                *modules,
            ],
            pass_fds=[descriptor],
            stdout=_STANDARD_ERROR,  # our standard output holds results alone
            start_new_session=True,  # so that we can end its children too
        )
    return process, pipe


class Worker:
    """A process that has selected one device and imported the files. It starts when needed."""

    def __init__(
        self,
        sources: Sequence[Path | str],
        device: str,
        overrides: Mapping[str, Any],
        hang_timeout: float,
    ) -> None:
        self._start_message = (list(sources), device, dict(overrides))
        self._hang_timeout = hang_timeout
        self.hangs = 0
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> "list[Spec]":
        """Start the process, and give the benchmarks that it found."""
        self._process, self._pipe = _early.pop() if _early else _spawn()
        message, value = self._ask(self._start_message)
        if message is Message.REFUSED:
            self.kill()
            raise UsageError(value)
        return list(value)

    def run_case(self, name: str, params: "Case", device: str, pool: Sequence[str]) -> "Run":
        """A run with the case's one result."""
        if not self._process:
            self.start()
        message, run = self._ask((name, params, device, pool))
        if message is Message.DONE_AND_RUINED:
            self.kill()
        return cast("Run", run)

    def close(self) -> None:
        """Let the process end by itself, if it does so soon."""
        if self._process:
            with suppress(OSError, subprocess.TimeoutExpired):
                self._pipe.send(None)
                self._process.wait(min(_SECONDS_TO_EXIT, self._hang_timeout))
            self.kill()

    def kill(self) -> None:
        """End the process and its children now."""
        if self._process:
            process, self._process = self._process, None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            self._pipe.close()
            with suppress(subprocess.TimeoutExpired):  # a stuck driver can outlast SIGKILL
                process.wait(_SECONDS_TO_EXIT)

    def _ask(self, request: object) -> tuple[Message, Any]:
        try:
            with suppress(OSError):  # a dead worker is named below
                self._pipe.send(request)
            while (reply := self._receive())[0] is Message.ALIVE:
                pass
            if reply[0] is Message.INTERRUPTED:
                raise KeyboardInterrupt
        except BaseException:
            self.kill()
            raise
        return reply

    def _receive(self) -> tuple[Message, Any]:
        assert self._process
        deadline = time.monotonic() + self._hang_timeout
        while time.monotonic() < deadline:
            # The pipe alone cannot tell: a child of the worker may keep it open.
            status = self._process.poll()
            with suppress(EOFError, OSError):
                if self._pipe.poll(0.1):
                    reply: tuple[Message, Any] = self._pipe.recv()
                    return reply
            if status is not None:
                raise WorkerLostError(f"the process {_manner_of_death(status)}")
            time.sleep(0.001)
        self.hangs += 1
        raise WorkerLostError(
            f"stuck: no progress in {self._hang_timeout:g} s, so the process was ended "
            "(--hang-timeout gives it longer)"
        )


def _manner_of_death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"crashed with signal {-status} ({signal.strsignal(-status)})"
