"""A node's own measurements, in child processes, so that the caller survives them."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from gpudyno.api.record import new_run, where
from gpudyno.check import local_mpi, node
from gpudyno.cluster.local import job_cpus
from gpudyno.results.model import Result, Run
from gpudyno.runner.process import Child, ChildError, Parent
from gpudyno.topology.machine import this_machine

# A run for each result, and None several times a second in between. Closing it ends the work.
Runs = Generator[Run | None, None, None]

# Each part has a watchdog of its own, which must get to speak first.
_TIMEOUTS_FOR_A_CHILD, _SPARE_SECONDS = 3, 30


@dataclass(frozen=True)
class NodeCheck:
    """Its methods raise UsageError for devices that are not there."""

    devices: str | None
    hang_timeout: float

    def measure(self) -> Runs:
        timeout = self.hang_timeout
        yield from self._apart(partial(node.measure, devices=self.devices, hang_timeout=timeout))
        yield from self._apart(partial(local_mpi.measure, timeout), "check.mpi")

    def measure_again(self, suspects: Sequence[Result]) -> Runs:
        timeout = self.hang_timeout
        if others := [result for result in suspects if not result.benchmark.startswith("mpi.")]:
            yield from self._apart(partial(node.measure_again, others, hang_timeout=timeout))
        if len(others) < len(suspects):
            yield from self._apart(partial(local_mpi.measure, timeout), "check.mpi")

    def _apart(self, measure: Callable[[], Iterable[Run]], name: str = "check.node") -> Runs:
        patience = _TIMEOUTS_FOR_A_CHILD * self.hang_timeout + _SPARE_SECONDS
        child = Child(partial(_tell_all, measure), patience)
        try:
            for message in child.messages():
                yield message if isinstance(message, Run) else None
        except ChildError as error:
            reason = f"the process that measures failed: {error}"
            yield new_run(
                [Result(benchmark=name, where=where("cpu"), status="failed", reason=reason)]
            )
        finally:
            child.kill()


def _tell_all(measure: Callable[[], Iterable[Run]], parent: Parent) -> None:
    os.sched_setaffinity(0, job_cpus(this_machine()))  # a launcher binds a rank to one core
    for run in measure():
        parent.tell(run)
