"""One rank's measuring. It never blocks for long, and never calls a driver or MPI itself."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain, zip_longest

from gpudyno.api.record import new_run, where
from gpudyno.check import node
from gpudyno.check.job import mpi_child, new_step
from gpudyno.check.job.allotment import own_gpus, reachable_gpus, show_gpus
from gpudyno.check.job.messages import SCOPES, Instruction, MpiFailure, Report, Step
from gpudyno.check.judge.coverage import gap
from gpudyno.check.judge.repeats import with_repeat
from gpudyno.check.measures import mpi, nccl
from gpudyno.check.part import NODE, Scope, Task, scope_of
from gpudyno.check.request import Request
from gpudyno.check.worker import PartWorker
from gpudyno.cluster.launcher import current_launcher
from gpudyno.cluster.local import job_cpus
from gpudyno.cluster.rank import Rank
from gpudyno.cluster.rendezvous import shared_folder
from gpudyno.cluster.scratch import explained, scratch_fault
from gpudyno.cluster.variables import count
from gpudyno.comm.placement import Place
from gpudyno.errors import Cause, UsageError
from gpudyno.results.level import Level
from gpudyno.results.merge import merge
from gpudyno.results.model import Result, Run
from gpudyno.runner.messages import Doing, Idle, Measured
from gpudyno.runner.process import Child, ChildError, Parent
from gpudyno.suites.nccl.embedded import Team
from gpudyno.topology.machine import this_machine

# A run for each result, and None several times a second in between.
Runs = Iterator[Run | None]

# Each part has a timeout of its own, which must end first.
_TIMEOUTS_FOR_A_NODE, _SPARE_SECONDS = 3, 30


class Work:
    """The measuring of one rank. `report` has all that it has measured."""

    def __init__(self, rank: int, request: Request) -> None:
        self._rank, self._request = rank, request
        launcher = current_launcher()
        self.report = Report(Place.here(), own_gpus(), new_run([]), list(reachable_gpus()))
        self.report.local_rank = count(launcher.local_rank, os.environ) if launcher else None
        self.is_in_mpi = False  # it has joined the other ranks in MPI, and has not ended that
        self._child: Child | None = None
        self._mpi: Child | None = None
        self._node: node.Runs = iter(())  # the rest of the node's measuring, which a burn divides
        self._watcher: Child | None = None  # it waits while NCCL and the links are measured

    def carry_out(self, instruction: Instruction) -> Runs:
        """Do this rank's part, and yield each run once it has been added to the report."""
        report = self.report
        is_reading = instruction.step in (Step.READINGS, Step.LAST_READINGS)
        try:
            for run in self._measure(instruction):
                if run and (instruction.repeat or (is_reading and NODE not in run)):
                    report.run = with_repeat(report.run, run.results[0], self._request.parts)
                elif run:
                    report.run = merge([report.run, run])
                yield run
        except UsageError as error:
            report.refusal = str(error)

    def close(self) -> None:
        """End the child processes, if there are any."""
        for child in filter(None, [self._child, self._mpi, self._watcher]):
            child.kill()

    def _measure(self, instruction: Instruction) -> Iterable[Run | None]:
        works = self._rank in instruction.ranks
        if instruction.step is Step.CORES and (works or not instruction.repeat):
            return self._on_core(has_core=works)
        if not works:
            return []
        has_burn = any(part.level is Level.BURN for part in self._request.parts)
        match instruction.step:
            case Step.STEP_WITH_ALL_GPUS | Step.STEP_OF_THE_LIVING:
                return self._in_new_step(instruction)
            case Step.BURN:  # each of the two yields several times a second
                both = zip_longest(self._until_idle(), self._with_traffic(instruction))
                return chain.from_iterable(both)
            case Step.NODES if has_burn and not instruction.repeat:
                return self._until_idle()
            case Step.BEFORE_BURN | Step.NODES:
                self._node = self._on_node(instruction)
                return self._until_idle()
            case Step.GPUS:
                return self._on_gpus(instruction)
            case Step.RAILS:
                return self._on_rails(instruction)
            case Step.READINGS | Step.LAST_READINGS:
                return self._of_watcher()
        return self._on_links(instruction)

    def _on_core(self, *, has_core: bool) -> Runs:
        for part in self._request.parts_in(Scope.CORE):
            task = Task(part.name, f"rank:{self._rank}", part.case)
            if has_core:
                yield PartWorker(self._request.hang_timeout, on_gpu=False).measure(part, task)
            else:
                result = Result(benchmark=task.name, where=where(task.device), status="skipped")
                result.reason = "there are more ranks than CPUs here"
                yield Run(results=[result])

    def _until_idle(self) -> Runs:
        for run in self._node:
            if isinstance(run, Idle):
                return
            yield run

    def _with_traffic(self, instruction: Instruction) -> Runs:
        if instruction.rings:
            yield from self._on_links(instruction)
        elif self._rank == min(instruction.nodes, default=None):
            yield from new_step.load_network(list(instruction.nodes.values()), self._request.wait)

    def _on_node(self, instruction: Instruction) -> node.Runs:
        request, suspects = self._request, instruction.suspects.get(self._rank)
        if gpus := instruction.gpus.get(self._rank):
            show_gpus(gpus)
        in_mpi = [Task(p.name, mpi.DEVICE, p.case) for p in request.parts_in(Scope.LOCAL_MPI)]
        if suspects:
            yield from self._of_watcher()
            if self._watcher:  # the repeat watches for itself, and no event may count twice
                self._watcher.kill()
            in_mpi = [task for task in suspects if task.device == mpi.DEVICE]
            yield from self._in_child(NODE, partial(node.measure_again, request, suspects))
        else:
            child = self._child = self._start(partial(node.measure, request))
            while (yield from self._runs_of(child, NODE)):
                yield Idle()
            child.kill()
        if self._needs_watcher():
            self._watcher = self._start(partial(node.keep_watch, request, self.report.run))
            yield from self._of_watcher()
        if in_mpi:
            measure = partial(mpi.within_node, in_mpi, request.hang_timeout)
            yield from self._in_child("check.mpi", measure)

    def _needs_watcher(self) -> bool:
        """Whether later steps may load this node's GPUs or ports."""
        request, devices = self._request, {result.where.device for result in self.report.run}
        if not any(part.is_watched for part in request.parts):
            return False
        scopes = [Scope.RAIL, Scope.LINK]
        if sum(scope_of(device) == Scope.GPU for device in devices) > 1:
            scopes.append(Scope.LOCAL_NCCL)
        return bool(request.parts_in(*scopes))

    def _of_watcher(self) -> Runs:
        if self._watcher and not (yield from self._runs_of(self._watcher, NODE)):
            self._watcher = None

    def _on_gpus(self, instruction: Instruction) -> Runs:
        gpus, timeout = instruction.gpus[self._rank], self._request.hang_timeout
        for part in self._request.parts_in(Scope.LOCAL_NCCL):
            if len(gpus) == 1:
                yield nccl.skipped(part, "it takes two GPUs that are idle and sound")
            else:
                measure = partial(nccl.within_node, part, gpus, timeout, bool(instruction.repeat))
                yield from self._in_child("check.nccl", measure)

    def _on_rails(self, instruction: Instruction) -> Runs:
        """The two nodes of a pair each start half of the ranks of one launch."""
        request, shared = self._request, shared_folder(self._request.shared_dir)
        for pair in (pair for pair in instruction.rounds[0] if self._rank in pair):
            first, second = (instruction.gpus[rank] for rank in pair)
            gpus = [gpu for gpu in first if gpu in second]
            for part in request.parts_in(Scope.RAIL) if gpus else []:
                name = f"{Rank.current().launch} {part.name} {pair} {instruction.repeat}"
                team = Team(name, shared, [len(gpus)] * 2, pair.index(self._rank))
                peer = instruction.nodes[pair[1]]
                measure = partial(nccl.on_rails, part, gpus, request.hang_timeout, team, peer)
                yield from self._in_child("check.nccl", measure)

    def _in_new_step(self, instruction: Instruction) -> Runs:
        scopes, nodes = SCOPES[instruction.step], list(instruction.nodes.values())
        gpus = max(map(len, instruction.gpus.values()), default=0)
        for run in new_step.measure(scopes, nodes, gpus, self._request.wait):
            self.report.new_step = instruction.step if run else None
            yield run

    def _in_child(self, name: str, measure: Callable[[], Iterable[Run | Idle | None]]) -> Runs:
        """Measure in a child process of its own."""
        child = self._child = self._start(measure)
        try:
            yield from self._runs_of(child, name)
        finally:
            child.kill()
            self._child = None

    def _start(self, measure: Callable[[], Iterable[Run | Idle | None]]) -> Child:
        def tell_runs(parent: Parent) -> None:
            os.sched_setaffinity(0, job_cpus(this_machine()))  # a launcher binds ranks to a core
            for run in measure():
                if run is None:
                    parent.pulse()
                else:
                    parent.tell(run if isinstance(run, Idle) else Measured(run))

        return Child(tell_runs, _TIMEOUTS_FOR_A_NODE * self._request.hang_timeout + _SPARE_SECONDS)

    def _runs_of(self, child: Child, name: str) -> Generator[Run | None, None, bool]:
        """The child's runs, and whether it then waits. Its loss is a failed result of this name."""
        try:
            for message in child.messages():
                if isinstance(message, Idle):
                    return True
                yield message.run if isinstance(message, Measured) else None
        except ChildError as error:
            child.kill()
            reason, advice = f"the measuring process failed: {error}", "Look in dmesg."
            yield Run(results=[gap(name, self.report.place.host, "fail", reason, advice)])
        return False

    def _on_links(self, instruction: Instruction) -> Runs:
        """Give the instruction to the rank's one MPI child, and yield until that is idle."""
        request = self._request
        self._mpi = self._mpi or Child(partial(mpi_child.work, request), request.hang_timeout)
        self._mpi.answer(instruction if instruction.starts_mpi else None)
        self.is_in_mpi |= instruction.starts_mpi
        try:
            for message in self._mpi.messages():
                if isinstance(message, MpiFailure):
                    self.report.mpi_failure, self.is_in_mpi = message, False
                if isinstance(message, Idle | MpiFailure):
                    return
                yield message.run if isinstance(message, Measured) else None
            self.is_in_mpi = False
        except (ChildError, UsageError) as error:
            doing = self._mpi.doing or Doing("loading MPI")
            is_stuck = isinstance(error, ChildError) and error.cause is Cause.HUNG
            text = f"{doing.what}: {error}"
            failure = MpiFailure("stuck" if is_stuck else "crashed", text, doing.peer)
            if scratch_fault():
                failure = MpiFailure("no-space", explained(text))
            self.report.mpi_failure = failure
