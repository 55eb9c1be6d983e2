"""MPI between two ranks that are started on this node."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from typing import IO, Literal

import msgspec

from gpudyno.api.record import new_run, where
from gpudyno.check.hardware import LOCAL_RANKS
from gpudyno.check.links import SIZES
from gpudyno.cluster.local_launch import local_launch, start_launcher, stop_launcher
from gpudyno.errors import UsageError
from gpudyno.results.model import Result, Run

_PROGRAM = "gpudyno.check.messages"
_SECONDS_TO_END = 5.0
_LONGEST_EXCERPT = 300


def measure(hang_timeout: float) -> Iterator[Run]:
    """A run for each case. It loads the MPI library, so call it in a process that can be spared."""
    # The ranks reach a file without a name through /proc, and so no kill leaves one behind.
    with tempfile.TemporaryFile("w+") as file:
        try:
            failure = _run(*_launch(f"/proc/{os.getpid()}/fd/{file.fileno()}"), hang_timeout)
        except UsageError as error:
            yield from (_unmeasured(name, "skipped", str(error)) for name in SIZES)
            return
        runs = [msgspec.convert(json.loads(line), Run) for line in file if line.endswith("\n")]
    for run in runs:  # the ranks were not told Slurm's name for the node
        run.results[0].where, run.hosts = where(LOCAL_RANKS), new_run([]).hosts
        yield run
    yield from (_unmeasured(name, "failed", failure) for name in list(SIZES)[len(runs) :])


def _launch(path: str) -> tuple[list[str], dict[str, str]]:
    from gpudyno.comm.library import is_open_mpi, library_path

    import_module("gpudyno.comm.replay.tape")  # which refuses if it was not built
    if len(os.sched_getaffinity(0)) < 2:
        raise UsageError("two ranks need two CPUs, and this job has one here")
    command = [sys.executable, "-P", "-m", _PROGRAM, path]
    try:
        return local_launch(library_path(), 2, command, open_mpi=is_open_mpi())
    except UsageError:  # whose advice is for `gpudyno mpi`
        raise UsageError(f"found no mpiexec that belongs to {library_path()}") from None


def _run(command: list[str], environment: dict[str, str], hang_timeout: float) -> str:
    """How it ended, in case results are missing."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        launcher = start_launcher(command, environment, log, log)
        try:
            return f"mpiexec exited with status {launcher.wait(hang_timeout)}{_excerpt(log)}"
        except subprocess.TimeoutExpired:
            stop_launcher(launcher, _SECONDS_TO_END)
            return f"stuck: not done in {hang_timeout:g} s (--hang-timeout gives it longer)"


def _excerpt(log: IO[str]) -> str:
    log.seek(0)
    words = " ".join(word for word in log.read(2**16).split() if word.strip("-=*"))
    return words and f": {words[:_LONGEST_EXCERPT]}"


def _unmeasured(name: str, status: Literal["skipped", "failed"], reason: str) -> Run:
    params: dict[str, int | float | str] = {"size": SIZES[name]}
    place = where(LOCAL_RANKS)
    result = Result(benchmark=name, params=params, where=place, status=status, reason=reason)
    return new_run([result])
