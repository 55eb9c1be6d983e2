"""The child process that does all of one rank's MPI work."""

from functools import partial

from gpudyno.check.job.messages import Instruction, MpiFailure
from gpudyno.check.part import Scope, Task
from gpudyno.check.request import Request
from gpudyno.clock import Countdown
from gpudyno.cluster.mpi_launch import mismatch, mpi_launcher, no_pmi, offers_pmi
from gpudyno.cluster.rank import Rank
from gpudyno.errors import UsageError
from gpudyno.runner.messages import Doing, Idle, Measured
from gpudyno.runner.process import Parent


def work(request: Request, parent: Parent) -> None:
    """After a failure it waits to be killed: its exit could make the launcher kill all ranks."""
    try:
        from gpudyno.check import mpi_pair  # noqa: F401
        from gpudyno.comm.library import MPI, library_name, start
    except UsageError as error:
        return parent.tell(MpiFailure("absent", str(error)))
    launcher = mpi_launcher()
    if not offers_pmi():
        return parent.tell(MpiFailure("mismatch", no_pmi(launcher)))
    while instruction := parent.ask(Idle()):
        if not MPI.Is_initialized():
            parent.tell(Doing(f"starting {library_name()} under {launcher}"))
            start("single")
        if MPI.COMM_WORLD.size < Rank.current().size:
            return parent.tell(MpiFailure("mismatch", mismatch(launcher, library_name())))
        _measure(instruction, request, parent)
    if MPI.Is_initialized():
        parent.tell(Doing("ending MPI"))
        MPI.Finalize()
    return None


def _measure(instruction: Instruction, request: Request, parent: Parent) -> None:
    from gpudyno.check.mpi_pair import run_case
    from gpudyno.comm.control import ControlComm
    from gpudyno.comm.library import MPI
    from gpudyno.suites.mpi.world import World

    def pulse_during(countdown: Countdown) -> None:
        if not countdown.is_over():
            parent.pulse()

    everyone = MPI.COMM_WORLD
    control = ControlComm(everyone)
    for pairs in instruction.rounds:
        for pair in (pair for pair in pairs if everyone.rank in pair):
            peer = sum(pair) - everyone.rank
            parent.tell(Doing("measuring a link", peer))
            world = World(everyone.Create_group(everyone.group.Incl(pair)), "single", parent.pulse)
            for part in request.parts_in(Scope.LINK):
                params = part.case | {"peer": instruction.nodes[peer]}
                run = part.measure(Task(part.name, "network", params), partial(run_case, world))
                if run.results:
                    parent.tell(Measured(run))
        parent.tell(Doing("waiting for the other pairs"))
        # Those who wait last twice as long, so that a pair that is stuck is the one to say so.
        control.sleeping_barrier(partial(pulse_during, Countdown(request.hang_timeout)))
