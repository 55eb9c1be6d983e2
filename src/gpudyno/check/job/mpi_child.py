"""The child process that does all of one rank's MPI work."""

from gpudyno.check.job.messages import MpiFailure
from gpudyno.check.request import Request
from gpudyno.cluster.mpi_launch import mismatch, mpi_launcher, no_pmi, offers_pmi
from gpudyno.cluster.rank import Rank
from gpudyno.errors import UsageError
from gpudyno.runner.messages import Doing, Idle
from gpudyno.runner.process import Parent


def work(request: Request, parent: Parent) -> None:
    """Measure the links. On failure, wait to be killed: an exit may end all the job's ranks."""
    try:
        from gpudyno.check.mpi_pair import measure_links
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
        measure_links(instruction.rounds, instruction.nodes, request, parent)
    if MPI.Is_initialized():
        parent.tell(Doing("ending MPI"))
        MPI.Finalize()
    return None
