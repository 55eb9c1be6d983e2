"""MPI's latency and bandwidth between two ranks. Importing this loads the MPI library.

Run as a program, it is one of the two ranks that measure a node by itself.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from gpudyno.api.record import new_run
from gpudyno.check.links import SIZES
from gpudyno.cluster.rank import Rank
from gpudyno.comm.library import BINDING_VERSION, MPI, library_name, start
from gpudyno.comm.placement import bind_to_cores
from gpudyno.results.model import Result, Run
from gpudyno.suites.mpi.case import Case
from gpudyno.suites.mpi.catalog import BUILT_IN
from gpudyno.suites.mpi.options import Options
from gpudyno.suites.mpi.world import World

_OPTIONS = Options(iterations=1000, sampling={"timeout": 0.25})
_KEPT_METRICS = ("time", "bytes_per_second", "wall_time")


def measure_pair(pair: MPI.Intracomm, pulse: Callable[[], None] = lambda: None) -> Iterator[Run]:
    """Both ranks call it, and the first gets a run for each case."""
    world = World(pair, "single", pulse)
    for name, size in SIZES.items():
        benchmark = world.new_benchmark(BUILT_IN[name.removeprefix("mpi.")])
        yield from map(_run_of, Case(world, benchmark, size, _OPTIONS).measure())


def _run_of(result: Result) -> Run:
    """Without its samples, which would be most of a check's file."""
    result.samples = {}
    result.metrics = {name: own for name, own in result.metrics.items() if name in _KEPT_METRICS}
    # Here the time limit is the plan, and no cause for a remark.
    result.notes = [note for note in result.notes if not note.startswith("The time limit")]
    run = new_run([result])
    run.versions |= {"mpi": library_name(), "mpi4py": BINDING_VERSION}
    return run


def _main(path: Path) -> None:
    bind_to_cores(Rank.current().number, 2, threaded=False)
    start("single")
    if MPI.COMM_WORLD.size != 2:
        sys.exit("the two ranks did not find each other")
    for run in measure_pair(MPI.COMM_WORLD):
        with path.open("a") as file:
            file.write(run.to_json())
    MPI.Finalize()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
