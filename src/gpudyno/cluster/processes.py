"""This process and its ancestors, as /proc shows them. A launcher tells some things only there."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PARENT, _SESSION, _TERMINAL, _START_TIME = 1, 3, 4, 19  # in /proc/PID/stat, after the name
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class Process(NamedTuple):
    """A process. Its methods raise OSError if it has ended, or is another user's."""

    id: int
    name: str  # Linux keeps the first 15 bytes
    parent: int
    key: str  # its id and start time, which no later process shares
    leads_a_terminal: bool

    @classmethod
    def read(cls, pid: int) -> "Process":
        start, _, rest = os.fsdecode(Path(f"/proc/{pid}/stat").read_bytes()).rpartition(")")
        name, fields = start.partition("(")[2], rest.split()
        leads = int(fields[_SESSION]) == pid and fields[_TERMINAL] != "0"
        return cls(pid, name, int(fields[_PARENT]), f"{pid}-{fields[_START_TIME]}", leads)

    def arguments(self) -> list[str]:
        return os.fsdecode(Path(f"/proc/{self.id}/cmdline").read_bytes()).split("\0")

    def cpus(self) -> frozenset[int]:
        return frozenset(os.sched_getaffinity(self.id))


def original_environment(pid: int | str = "self") -> dict[str, str]:
    """The environment with which a process started, without the locale that Python then sets."""
    entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def cannot_run(program: str, error: OSError) -> int:
    """Say why a program did not start, and give the status that a shell would."""
    sys.stderr.write(f"gpudyno: cannot run {program!r}: {error.strerror}\n")
    return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE


def ancestors() -> Iterator[Process]:
    """The parent first, and then its ancestors as far as a container lets us see."""
    pid = os.getppid()
    with suppress(OSError):
        while pid:
            yield (process := Process.read(pid))
            pid = process.parent


def nearest_ancestor(names: Collection[str]) -> Process | None:
    return next((process for process in ancestors() if process.name in names), None)


def lineage() -> list[str]:
    """The keys of this process and its ancestors, which show that one script made two calls.

    The list ends at a terminal's shell, or before another user's process.
    """
    keys = []
    with suppress(OSError):
        for process in [Process.read(os.getpid()), *ancestors()]:
            if Path(f"/proc/{process.id}").stat().st_uid != os.geteuid():
                break
            keys.append(process.key)
            if process.leads_a_terminal:
                break
    return keys


def is_running(key: str) -> bool:
    """Whether the process with this key is still there."""
    with suppress(OSError, ValueError):
        return Process.read(int(key.partition("-")[0])).key == key
    return False
