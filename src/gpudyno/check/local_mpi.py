"""Measuring MPI between two ranks that are started on this node."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from typing import Literal

import msgspec

from gpudyno.api.record import where
from gpudyno.check.part import Task
from gpudyno.cluster.local_launch import local_launch, start_launcher, stop_launcher
from gpudyno.errors import Cause, MeasurementError, UsageError
from gpudyno.results.model import Result, Run

DEVICE = "ranks:0-1"

_SECONDS_TO_END = 5.0
_LONGEST_EXCERPT = 300


def measure(tasks: list[Task], hang_timeout: float) -> Iterator[Run]:
    """A run for each task. It loads the MPI library, so call it in a process that can be spared."""
    status: Literal["skipped", "failed"] = "failed"
    # The ranks reach a file without a name through /proc, and so no kill leaves one behind.
    with tempfile.TemporaryFile("w+") as file:
        try:
            failure = _launch(tasks, f"/proc/{os.getpid()}/fd/{file.fileno()}", hang_timeout)
        except UsageError as error:
            status, failure = "skipped", MeasurementError(str(error), Cause.UNSUPPORTED)
        runs = [msgspec.convert(json.loads(line), Run) for line in file if line.endswith("\n")]
    for name, _, params in tasks[len(runs) :]:
        result = Result(benchmark=name, params=params, where=where(DEVICE), status=status)
        result.reason, result.cause = str(failure), failure.cause
        runs.append(Run(results=[result]))
    for run in runs:
        run.results[0].where = where(DEVICE)  # the ranks were not told Slurm's name for the node
        yield run


def _launch(tasks: list[Task], path: str, hang_timeout: float) -> MeasurementError:
    """Run the two ranks, and give the error that explains any results that they did not write."""
    from gpudyno.comm.library import is_open_mpi, library_path

    import_module("gpudyno.comm.replay.tape")  # which refuses if it was not built
    if len(os.sched_getaffinity(0)) < 2:
        raise UsageError("two ranks need two CPUs, and this job has one here")
    program = [sys.executable, "-P", "-m", "gpudyno.check.mpi_pair", json.dumps(tasks), path]
    try:
        command, environment = local_launch(library_path(), 2, program, open_mpi=is_open_mpi())
    except UsageError:  # whose advice is for `gpudyno mpi`
        raise UsageError(f"found no mpiexec that belongs to {library_path()}") from None
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        launcher = start_launcher(command, environment, log, log)
        try:
            ending = f"mpiexec exited with status {launcher.wait(hang_timeout)}"
        except subprocess.TimeoutExpired:
            stop_launcher(launcher, _SECONDS_TO_END)
            reason = f"stuck: not done in {hang_timeout:g} s (--hang-timeout gives it longer)"
            return MeasurementError(reason, Cause.HUNG)
        log.seek(0)
        said = " ".join(word for word in log.read(2**16).split() if word.strip("-=*"))
    reason = f"{ending}: {said[:_LONGEST_EXCERPT]}" if said else ending
    return MeasurementError(reason, Cause.CRASHED)
