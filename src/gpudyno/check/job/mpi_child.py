"""The child process that loads and measures the links, as one of the launcher's own MPI ranks."""

from functools import partial
from importlib import import_module

from gpudyno.check.job.messages import Instruction, MpiFailure
from gpudyno.check.measures.mpi import measure_case
from gpudyno.check.part import Scope, Task
from gpudyno.check.request import Request
from gpudyno.clock import Countdown
from gpudyno.cluster.mpi_launch import mismatch, mpi_launcher, no_pmi, offers_pmi
from gpudyno.cluster.rank import Rank
from gpudyno.errors import UsageError
from gpudyno.runner.messages import Doing, Idle, Measured
from gpudyno.runner.process import Parent


def work(request: Request, parent: Parent) -> None:
    """Measure the links. On failure, wait to be killed: an exit may end all the job's ranks."""
    try:
        from gpudyno.comm.library import MPI, library_name, start

        import_module("gpudyno.comm.replay.tape")  # which refuses if it was not built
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
        if instruction.rings:
            _load_ring(instruction, request, parent)
        else:
            _measure_rounds(instruction, request, parent)
    if MPI.Is_initialized():
        parent.tell(Doing("ending MPI"))
        MPI.Finalize()
    return None


def _load_ring(instruction: Instruction, request: Request, parent: Parent) -> None:
    """Keep this rank's ring loaded, if it is in one. No ring waits for another."""
    from gpudyno.check.measures import traffic
    from gpudyno.comm.library import MPI
    from gpudyno.suites.mpi.world import World

    everyone, (part,) = MPI.COMM_WORLD, request.parts_in(Scope.TRAFFIC)
    for ring in (ring for ring in instruction.rings if everyone.rank in ring):
        peers = [rank for rank in ring if rank != everyone.rank]
        parent.tell(Doing("loading the network", peers[0]))
        world = World(everyone.Create_group(everyone.group.Incl(ring)), "single", parent.pulse)
        task = Task(part.name, "traffic", {"peers": ",".join(instruction.nodes[n] for n in peers)})
        measure = partial(traffic.measure, world, request.duration or 0)
        parent.tell(Measured(part.measure(task, measure)))


def _measure_rounds(instruction: Instruction, request: Request, parent: Parent) -> None:
    """All ranks call this together. The first of each pair tells its parent the results."""
    from gpudyno.comm.control import ControlComm
    from gpudyno.comm.library import MPI
    from gpudyno.suites.mpi.world import World

    def pulse_during(countdown: Countdown) -> None:
        if not countdown.is_over():
            parent.pulse()

    everyone, control = MPI.COMM_WORLD, ControlComm(MPI.COMM_WORLD)
    for pairs in instruction.rounds:
        for pair in (pair for pair in pairs if everyone.rank in pair):
            peer = sum(pair) - everyone.rank
            parent.tell(Doing("measuring a link", peer))
            world = World(everyone.Create_group(everyone.group.Incl(pair)), "single", parent.pulse)
            for part in request.parts_in(Scope.LINK):
                task = Task(part.name, "network", part.case | {"peer": instruction.nodes[peer]})
                if (run := part.measure(task, partial(measure_case, world))).results:
                    parent.tell(Measured(run))
        parent.tell(Doing("waiting for the other pairs"))
        # Those who wait last twice as long, so that a pair that is stuck is the one to say so.
        control.sleeping_barrier(partial(pulse_during, Countdown(request.hang_timeout)))
