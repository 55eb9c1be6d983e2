"""A rank's child process, which does all its MPI work. Its parent answers Idle with rounds."""

from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import NamedTuple

from gpudyno.api.failure import describe_error
from gpudyno.check.job_reports import Trouble
from gpudyno.check.pairs import Round
from gpudyno.cluster.mpi_launch import mismatch, mpi_launcher, no_pmi, offers_pmi
from gpudyno.cluster.rank import Rank
from gpudyno.errors import UsageError
from gpudyno.runner.process import Parent


class Idle(NamedTuple):
    """It waits for rounds of pairs of ranks. None ends it."""


class Busy(NamedTuple):
    """What it does next, and with which rank."""

    doing: str
    peer: int | None = None


def work(hang_timeout: float, parent: Parent) -> None:
    """After a Trouble it waits to be killed: its exit could make the launcher kill all ranks."""
    try:
        from gpudyno.check import messages  # noqa: F401
        from gpudyno.comm.library import MPI, library_name, start
    except UsageError as error:
        return parent.tell(Trouble("absent", str(error)))
    launcher = mpi_launcher()
    if not offers_pmi():
        return parent.tell(Trouble("mismatch", no_pmi(launcher)))
    try:
        while rounds := parent.ask(Idle()):
            if not MPI.Is_initialized():
                parent.tell(Busy(f"starting {library_name()} under {launcher}"))
                start("single")
            if MPI.COMM_WORLD.size < Rank.current().size:
                return parent.tell(Trouble("mismatch", mismatch(launcher, library_name())))
            _measure(rounds, hang_timeout, parent)
        if MPI.Is_initialized():
            parent.tell(Busy("ending MPI"))
            MPI.Finalize()
    except Exception as error:
        parent.tell(Trouble("crashed", f"raised {describe_error(error)}"))


def _measure(rounds: Sequence[Round], hang_timeout: float, parent: Parent) -> None:
    from gpudyno.check.messages import measure_pair
    from gpudyno.comm.control import ControlComm
    from gpudyno.comm.library import MPI

    def pulse_until(deadline: float) -> None:
        if monotonic() < deadline:
            parent.pulse()

    world = MPI.COMM_WORLD
    control = ControlComm(world)
    for pairs in rounds:
        for pair in (pair for pair in pairs if world.rank in pair):
            parent.tell(Busy("measuring a link", sum(pair) - world.rank))
            for run in measure_pair(world.Create_group(world.group.Incl(pair)), parent.pulse):
                parent.tell(run)
        parent.tell(Busy("waiting for the other pairs"))
        # Those who wait last twice as long, so that a pair that is stuck is the one to say so.
        control.sleeping_barrier(partial(pulse_until, monotonic() + hang_timeout))
