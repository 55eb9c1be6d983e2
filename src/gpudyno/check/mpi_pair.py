"""Measuring the MPI suite's cases between two ranks. Importing this loads the MPI library.

Run as a program, it is one of the two ranks that measure MPI within a node.
"""

import json
import sys
from functools import partial
from pathlib import Path

from gpudyno.api.record import where
from gpudyno.check.part import Scope, Task
from gpudyno.check.request import Request
from gpudyno.clock import Countdown
from gpudyno.cluster.pairs import Round
from gpudyno.cluster.rank import Rank
from gpudyno.comm.control import ControlComm
from gpudyno.comm.library import BINDING_VERSION, MPI, library_name, start
from gpudyno.comm.placement import bind_to_cores
from gpudyno.results.model import Flag, Run
from gpudyno.runner.messages import Doing, Measured
from gpudyno.runner.process import Parent
from gpudyno.suites.mpi.case import Case
from gpudyno.suites.mpi.catalog import BUILT_IN
from gpudyno.suites.mpi.options import Options
from gpudyno.suites.mpi.world import World

_OPTIONS = Options(iterations=1000, sampling={"timeout": 0.25})
_KEPT_METRICS = ("time", "bytes_per_second", "wall_time")


def measure_links(
    rounds: list[Round], nodes: dict[int, str], request: Request, parent: Parent
) -> None:
    """Measure the rounds, on all ranks. The first of each pair tells its parent the results."""

    def pulse_during(countdown: Countdown) -> None:
        if not countdown.is_over():
            parent.pulse()

    everyone, control = MPI.COMM_WORLD, ControlComm(MPI.COMM_WORLD)
    for pairs in rounds:
        for pair in (pair for pair in pairs if everyone.rank in pair):
            peer = sum(pair) - everyone.rank
            parent.tell(Doing("measuring a link", peer))
            world = World(everyone.Create_group(everyone.group.Incl(pair)), "single", parent.pulse)
            for part in request.parts_in(Scope.LINK):
                task = Task(part.name, "network", part.case | {"peer": nodes[peer]})
                if (run := part.measure(task, partial(_run_case, world))).results:
                    parent.tell(Measured(run))
        parent.tell(Doing("waiting for the other pairs"))
        # Those who wait last twice as long, so that a pair that is stuck is the one to say so.
        control.sleeping_barrier(partial(pulse_during, Countdown(request.hang_timeout)))


def _run_case(world: World, task: Task) -> Run:
    """Measure one case, on both ranks. Only the first gets a result."""
    benchmark = world.new_benchmark(BUILT_IN[task.name.removeprefix("mpi.")])
    results = Case(world, benchmark, int(task.params["size"]), _OPTIONS).measure()
    for result in results:
        result.params, result.where = result.params | task.params, where(task.device)
        result.samples = {}  # which would be most of a check's file
        result.metrics = {n: own for n, own in result.metrics.items() if n in _KEPT_METRICS}
        if note := result.flags.pop(Flag.CUT_SHORT, None):  # here the time limit is the plan
            result.notes.remove(note)
    return Run(versions={"mpi": library_name(), "mpi4py": BINDING_VERSION}, results=results)


def _main(tasks: str, path: str) -> None:
    bind_to_cores(Rank.current().number, 2, threaded=False)
    start("single")
    if MPI.COMM_WORLD.size != 2:
        sys.exit("the two ranks did not find each other")
    world = World(MPI.COMM_WORLD, "single", lambda: None)
    for task in json.loads(tasks):
        if (run := _run_case(world, Task(*task))).results:
            with Path(path).open("a") as file:
                file.write(run.to_json())
    MPI.Finalize()


if __name__ == "__main__":
    _main(*sys.argv[1:])
