"""The MPI suite as a Program of the runner's ranks. Importing this does not load MPI."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpudyno.cluster.local_launch import local_launch
from gpudyno.cluster.mpi_launch import mismatch, mpi_launcher
from gpudyno.cluster.rank import Rank
from gpudyno.comm.connect import connect
from gpudyno.comm.group import Group
from gpudyno.comm.placement import bind_to_cores
from gpudyno.errors import UsageError
from gpudyno.results.model import Run
from gpudyno.results.text import printable
from gpudyno.runner.messages import Doing, Measured, Planned
from gpudyno.runner.process import Parent, report
from gpudyno.suites.mpi.options import Options

_DEFAULT_RANKS = 2


@dataclass
class MpiProgram:
    """What `gpudyno mpi` was asked to run. Ranks that we start (`is_local`) are ours to bind."""

    targets: Sequence[str]
    only: Sequence[str]
    options: Options
    ranks: int | None
    is_local: bool

    needs_fresh_process = False
    _level = "single"

    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        """The command line and environment that start the ranks on this node."""
        from gpudyno.comm.library import is_open_mpi, library_path

        ranks = self.ranks or _DEFAULT_RANKS
        return local_launch(library_path(), ranks, command, open_mpi=is_open_mpi())

    def load(self) -> None:
        from gpudyno.suites.mpi.catalog import choose, thread_level

        self._choices = choose(self.targets, self.options, only=self.only)
        self._level = thread_level(self._choices)

    def listing(self) -> str:
        """The table of --list."""
        from gpudyno.suites.mpi.benchmark import has_param
        from gpudyno.suites.mpi.catalog import SUITES

        self.load()
        suite_of = {kind: name for name, suite in SUITES.items() for kind in suite}
        rows = [("Name", "Suite", "Parameter", "What is timed", "One iteration")]
        for kind, _ in self._choices:
            label = kind.param_label if has_param(kind) else ""
            summary = (kind.__doc__ or "").strip().partition("\n")[0]
            rows.append((kind.name, suite_of.get(kind, ""), label, kind.timing.value, summary))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "".join(f"{printable(line)}\n" for line in lines)

    def connect(self, parent: Parent, timeout: float, shared: Path | None) -> Group:
        from gpudyno.comm.library import MPI, library_name, start

        threading.excepthook = lambda details: report(parent, details.exc_value or SystemExit())
        rank, cause = Rank.current(), mismatch(mpi_launcher(), library_name())
        if self.is_local:
            bind_to_cores(rank.number, rank.size, threaded=self._level != "single")
        parent.tell(Doing("starting MPI", hint="" if self.is_local else cause))
        self._level = start(self._level)
        if MPI.COMM_WORLD.size < rank.size:
            raise UsageError(f"each of the {rank.size} ranks is alone: {cause}")
        return connect(timeout=timeout, on_waiting=parent.pulse)

    def plan(self, group: Group, pulse: Callable[[], None]) -> Planned:
        from gpudyno.comm.library import MPI
        from gpudyno.suites.mpi.sweep import Sweep
        from gpudyno.suites.mpi.world import World

        if group.size == 1:
            raise UsageError("MPI benchmarks need at least 2 ranks, and the launcher started 1")
        if self.ranks not in (None, group.size):
            raise UsageError(f"-n is {self.ranks}, but the launcher started {group.size} ranks")
        world = World(MPI.COMM_WORLD, self._level, pulse)
        header = world.header(choice.kind for choice in self._choices)
        self._sweep = Sweep(world, self._choices, self.options)
        return Planned(header, [case.blank() for case in self._sweep.cases])

    def run(self) -> Iterator[Measured]:
        for results in self._sweep.run():
            yield Measured(Run(results=results), self._sweep.seconds_left)

    def close(self) -> None:
        from gpudyno.comm.library import MPI

        MPI.Finalize()
