"""One rank's part in the check of a job. It never blocks for long, and never touches MPI itself."""

import os
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from gpudyno.api.record import new_run
from gpudyno.check import cores, links_child
from gpudyno.check.apart import NodeCheck, Runs
from gpudyno.check.job_reports import Order, Report, Step, Trouble
from gpudyno.check.links import DEVICE
from gpudyno.cluster.launcher import current_launcher
from gpudyno.cluster.variables import count
from gpudyno.comm.placement import Place
from gpudyno.errors import Cause, UsageError
from gpudyno.results.merge import merge
from gpudyno.results.model import Run
from gpudyno.runner.process import Child, ChildError
from gpudyno.topology.machine import this_machine
from gpudyno.topology.visible import view_of


class Member:
    """`report` has all that it has measured."""

    def __init__(self, rank: int, check: NodeCheck) -> None:
        self._rank, self._check = rank, check
        view = view_of(this_machine(), os.environ)
        gpus = [seen.gpu.pci if seen.gpu else seen.entry for seen in view.gpus]
        launcher = current_launcher()
        self.report = Report(
            Place.here(),
            gpus if view.vendor == "NVIDIA" else [],
            new_run([]),
            Run(),
            count(launcher.local_rank, os.environ) if launcher else None,
        )
        self._obeying: Runs | None = None
        self._child: Child | None = None
        self._messages: Iterator[object] = iter(())

    def obey(self, order: Order) -> Iterator[Run | None]:
        """Each run once it is in the report, and None several times a second in between."""
        self._obeying = self._obey(order)
        return self._obeying

    def close(self) -> None:
        """End its child processes."""
        if self._obeying:
            self._obeying.close()
        if self._child:
            self._child.kill()

    def _obey(self, order: Order) -> Runs:
        report = self.report
        try:
            for run in self._work(order):
                if run and order.step.repeats:
                    report.again = merge([report.again, run])
                elif run:
                    report.first = merge([report.first, run])
                yield run
        except UsageError as error:
            report.refusal = str(error)

    def _work(self, order: Order) -> Iterable[Run | None]:
        if self._rank not in order.ranks:
            return [cores.shared(self._rank)] * (order.step is Step.CORES)
        match order.step:
            case Step.CORES | Step.CORES_AGAIN:
                return cores.measure(self._rank)
            case Step.NODES:
                return self._check.measure()
            case Step.NODES_AGAIN:
                return self._check.measure_again(order.suspects[self.report.node])
            case _:
                return self._in_mpi(order)

    def _in_mpi(self, order: Order) -> Iterator[Run | None]:
        """Until the child is idle again."""
        if not self._child:
            timeout = self._check.hang_timeout
            self._child = Child(partial(links_child.work, timeout), timeout)
            self._messages = self._child.messages()
        self._child.answer(order.rounds)
        busy = links_child.Busy("loading MPI")
        try:
            for message in self._messages:
                match message:
                    case links_child.Idle():
                        return
                    case links_child.Busy():
                        busy = message
                    case Trouble("crashed", text):
                        raise ChildError(text)
                    case Trouble():
                        self.report.trouble = message
                        return
                    case Run() if busy.peer is not None:
                        yield _as_link(message, order.nodes[busy.peer])
                    case _:
                        yield None
        except ChildError as error:
            text, is_stuck = f"{busy.doing}: {error}", error.cause is Cause.HUNG
            self.report.trouble = Trouble("stuck" if is_stuck else "crashed", text, busy.peer)


def _as_link(run: Run, peer: str) -> Run:
    (result,) = run.results
    place = replace(result.where, device=DEVICE)
    link = replace(result, params={**result.params, "peer": peer}, where=place)
    return Run(versions=run.versions, results=[link])
