"""A rank's child process, which does all its MPI work and tells its parent how that goes."""

import os
import threading
from typing import TYPE_CHECKING, NamedTuple

from gpudyno.api.failure import describe_error
from gpudyno.cli.mpi_job import Job
from gpudyno.cluster.mpi_launch import mismatch, mpi_launcher
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.comm.placement import bind_to_cores
from gpudyno.errors import UsageError
from gpudyno.results.model import Result, Run
from gpudyno.runner.process import Parent
from gpudyno.runner.sink import Outputs

if TYPE_CHECKING:
    from gpudyno.suites.mpi.sweep import Sweep


class Starting(NamedTuple):
    """MPI is about to start. If it fails to, this is the likely cause."""

    cause: str


class Joined(NamedTuple):
    """MPI has started. The key is the same on all ranks, and on no other job's."""

    rank: int
    key: str


class Ready(NamedTuple):
    header: Run


class Began(NamedTuple):
    case: Result


class Measured(NamedTuple):
    results: list[Result]
    done: int
    total: int
    seconds_left: float


class Finished(NamedTuple):
    """Every case is done."""


class Refused(NamedTuple):
    """Bad usage, which one rank tells for all."""

    message: str | None


class Failed(NamedTuple):
    message: str


def work(job: Job, parent: Parent) -> None:
    """After a failure it waits to be killed: its exit could make the launcher kill rank 0."""

    def fail(error: BaseException | None) -> None:
        parent.tell(Failed(describe_error(error or SystemExit())))

    threading.excepthook = lambda details: fail(details.exc_value)
    try:
        from gpudyno.comm.library import MPI
    except UsageError as error:
        return parent.tell(Refused(f"{error} (on {node_name()})"))
    try:
        if sweep := _start(job, parent):
            for done, results in enumerate(sweep.run(lambda case: parent.tell(Began(case))), 1):
                if results:
                    parent.tell(Measured(results, done, len(sweep.cases), sweep.seconds_left))
            parent.tell(Finished())
        MPI.Finalize()
    except BaseException as error:
        fail(error)


def _start(job: Job, parent: Parent) -> "Sweep | None":
    """Start MPI even to refuse the job, since only then can all ranks refuse it together."""
    from gpudyno.comm.library import MPI, library_name, start

    launcher, expected = mpi_launcher(), Rank.current()
    choices, level, refusal = [], "single", None
    try:
        from gpudyno.suites.mpi.catalog import thread_level

        choices = job.choices()
        level = thread_level(choices)
        if expected.number == 0 and not job.folder:
            Outputs(job.outputs, job.inputs)
    except UsageError as error:
        refusal = str(error)
    if job.folder:
        bind_to_cores(expected.number, expected.size, threaded=level != "single")
    cause = mismatch(launcher, library_name())
    parent.tell(Starting("" if job.folder else cause))
    level, world = start(level), MPI.COMM_WORLD
    if world.size < expected.size:
        text = f"each of the {expected.size} ranks is alone: {cause}"
        parent.tell(Refused(None if expected.number else text))
        return None
    parent.tell(Joined(world.rank, world.bcast(os.urandom(6).hex())))
    if world.size == 1:
        refusal = refusal or "MPI benchmarks need at least 2 ranks, and the launcher started 1"
    if job.ranks not in (None, world.size):
        refusal = refusal or f"-n is {job.ranks}, but the launcher started {world.size} ranks"
    if not (refusal := next(filter(None, world.allgather(refusal)), None)):
        from gpudyno.suites.mpi.sweep import Sweep
        from gpudyno.suites.mpi.world import World

        ranks = World(world, level, parent.pulse)
        parent.tell(Ready(ranks.header(choice.kind for choice in choices)))
        try:
            return Sweep(ranks, choices, job.options)
        except UsageError as error:
            refusal = str(error)
    parent.tell(Refused(None if world.rank else refusal))
    return None
