"""`gpudyno nccl` on one rank: a communicator for each round's group, and its cases."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from gpudyno import clock
from gpudyno.api.benchmark import Benchmark, Spec
from gpudyno.api.record import new_run, where
from gpudyno.api.together import add_hosts, mark_shared_gpu, sharing_of
from gpudyno.cluster.local import LocalRank
from gpudyno.cluster.rank import Rank
from gpudyno.cluster.variables import count
from gpudyno.comm.connect import connect
from gpudyno.comm.group import Group
from gpudyno.comm.placement import active_fabrics
from gpudyno.devices.select import gpus_or_cpu, open_device
from gpudyno.engine.ranks import where_of
from gpudyno.errors import UsageError
from gpudyno.results.model import Flag, Result, Run
from gpudyno.runner.cases import ruin_of, select_gpu
from gpudyno.runner.messages import Doing, Measured, Planned
from gpudyno.runner.process import Parent, report
from gpudyno.runner.request import Request
from gpudyno.runner.together import own_device, require_same_cases
from gpudyno.suites.nccl import environment, library
from gpudyno.suites.nccl.benchmark import measure_collective
from gpudyno.suites.nccl.cases import NcclCase, cases_of
from gpudyno.suites.nccl.conclusion import notes_on_groups
from gpudyno.suites.nccl.groups import Round, places_of, rounds_of
from gpudyno.suites.nccl.log import SOCKETS, Log
from gpudyno.threads import in_background
from gpudyno.topology.machine import this_machine

_SECONDS_BETWEEN_LOOKS = 1.0


class NcclProgram:
    """The Program of NCCL's benchmarks. `grouping` is the value of --groups."""

    needs_fresh_process = True

    def __init__(self, specs: Sequence[Spec], request: Request, grouping: str) -> None:
        self._specs, self._request, self._grouping = specs, request, grouping
        self._communicator: library.Communicator | None = None

    def load(self) -> None:
        self._stack = ExitStack()
        label = own_device(self._request.devices)
        select_gpu(label, self._stack)
        self._device = open_device(label)

    def connect(self, parent: Parent, timeout: float, shared: Path | None) -> Group:
        self._parent = parent
        return connect(timeout=timeout, shared=shared, on_waiting=parent.pulse)

    def plan(self, group: Group, pulse: Callable[[], None]) -> Planned:
        self._job, self._pulse = group, pulse
        group.start_matters = True
        # Only now, so that under torchrun it is PyTorch's copy of NCCL.
        version = _common_version(group)
        local = LocalRank.current()
        local_ranks = group.exchange("local rank", local.number if local else 0, int)
        self._places = places_of(group.hosts, local_ranks)
        require_same_cases(group, [self._grouping, *self._specs])
        self._rounds = rounds_of(self._grouping, self._places)
        largest = max(len(ranks) for groups in self._rounds for ranks in groups.values())
        self._cases = cases_of(self._specs, largest)
        self._sharing = sharing_of(group, list(filter(None, [self._device.gpu]))).ranks
        if self._sharing:
            environment.allow_shared_gpus(group)
        header = self._header()
        header.versions["nccl"] = version
        place = where_of(largest, group.hosts[0])
        blanks = [
            case.spec.identify(Result(benchmark="", where=place), case.for_ranks(largest).params)
            for case in self._cases
        ]
        return Planned(header, blanks * len(self._rounds))

    def run(self) -> Iterator[Measured]:
        self._log = Log()
        self._stack.callback(self._log.close)
        in_background(self._watch)
        every: list[Result] = []
        for groups in self._rounds:
            name, members = self._join(groups)
            for case in self._cases:
                run = Run(results=self._of_all_groups(self._measure(case, name, members)))
                if self._job.rank == 0 and self._grouping != "all":
                    every += run.results
                    if groups is self._rounds[-1] and case is self._cases[-1]:
                        run.notes += notes_on_groups(every)
                yield Measured(run)
            if self._communicator:
                self._communicator.close()

    def close(self) -> None:
        self._stack.close()

    def _header(self) -> Run:
        job, header = self._job, new_run([], self._device)
        places = job.exchange("gpu", Result(benchmark="", where=where(self._device.label)), Result)
        header.results = [Result(benchmark="", where=places[0].where, ranks=places)]
        add_hosts(job, header)  # which may rename the hosts of those ranks
        self._wheres = [own.where for own in header.results.pop().ranks]
        header.notes += _notes_on_job(job, len(gpus_or_cpu(self._request.devices)))
        in_groups = {rank for one in self._rounds for ranks in one.values() for rank in ranks}
        if left_out := [rank for rank in range(job.size) if rank not in in_groups]:
            header.notes.append(f"No group could be formed for {job.name(left_out)}.")
        return header

    def _join(self, groups: Round) -> tuple[str, list[int]]:
        """The name and the ranks of this rank's group in the round, if it has one."""
        self._communicator = None
        for name, members in groups.items():
            if self._job.rank in members:
                self._parent.tell(Doing("starting NCCL"))
                self._log.forget()
                group = self._job.subgroup(members)
                self._communicator = library.Communicator(group, self._device.label)
                self._log.read()
                self._parent.tell(Doing("measuring"))
                return name, members
        return "", []

    def _measure(self, case: NcclCase, name: str, members: list[int]) -> Result | None:
        """The group's result, on its first rank."""
        if not (communicator := self._communicator):
            return None
        group, device = communicator.group, self._device
        spec, params = case.for_ranks(group.size)
        benchmark = Benchmark(spec, partial(measure_collective, case.collective, communicator))
        result = benchmark.run_case(params, device, self._request.sampling, self._pulse, (), group)
        if result.status != "ok" and (ruin := ruin_of([device])):
            raise ruin
        for own, rank in zip(result.ranks, members, strict=False):
            own.where = self._wheres[rank]
            own.settings |= {"rank": rank, **self._places[rank]._asdict()}
        sharing = [at for at, rank in enumerate(members) if rank in self._sharing]
        if sharing and result.status == "ok":  # they share with the ranks of other groups
            mark_shared_gpu(group, result, sharing)
        self._add_transports(result, group)
        for own in [result, *result.ranks] if name else []:
            own.params = params | {"group": name}
        return result if group.rank == 0 else None

    def _add_transports(self, result: Result, group: Group) -> None:
        own = self._log.transports()
        uses_sockets = SOCKETS in own and not self._sharing
        idle = active_fabrics(this_machine().root) if uses_sockets else ()
        reports = group.exchange("transports", (own, idle), tuple[list[str], list[str]])
        transports = sorted({name for names, _ in reports for name in names})
        result.settings |= {"transport": ", ".join(transports) or None} | environment.tuning()
        if ranks := [rank for rank, (_, adapters) in enumerate(reports) if adapters]:
            result.flag(
                Flag.IDLE_ADAPTER,
                f"NCCL sent the data of {group.name(ranks)} through TCP sockets, although "
                f"{', '.join(reports[ranks[0]][1])} could carry it by RDMA. Check NCCL_IB_DISABLE, "
                "NCCL_IB_HCA, NCCL_NET, the network plugin, and a container's access to it.",
            )

    def _of_all_groups(self, own: Result | None) -> list[Result]:
        if self._grouping == "all":
            return [own] if own else []
        return list(filter(None, self._job.exchange("groups", own, Result | None)))

    def _watch(self) -> None:
        """The main thread may be waiting for a kernel that will never end."""
        while True:
            clock.sleep(_SECONDS_BETWEEN_LOOKS)
            self._log.read()
            if (communicator := self._communicator) and (error := communicator.background_error()):
                report(self._parent, error)


def _common_version(job: Group) -> str:
    try:
        own, refusal = library.version(), ""
    except UsageError as error:
        own, refusal = "", str(error)
    versions, refusals = zip(*job.exchange("version", (own, refusal), tuple[str, str]), strict=True)
    if lacking := [rank for rank, theirs in enumerate(refusals) if theirs]:
        who = "" if len(lacking) == job.size else f"{job.name(lacking)}: "
        raise UsageError(who + refusals[lacking[0]])
    if other := next((theirs for theirs in versions if theirs != versions[0]), None):
        ranks = [rank for rank, theirs in enumerate(versions) if theirs == other]
        raise UsageError(
            f"NCCL is {versions[0]} for {job.name([0])}, but {other} for {job.name(ranks)}: "
            "every rank must load the same version"
        )
    return own


def _notes_on_job(job: Group, visible_gpus: int) -> Iterator[str]:
    """Where the ranks are less than the whole job, or differ in their tuning."""
    nodes, job_nodes = len(set(job.hosts)), len(Rank.current().nodes())
    if nodes < job_nodes or job.size < (count("WORLD_SIZE", os.environ) or 0):
        yield (
            "Only a part of the job took part, so nothing was measured between it and the rest. "
            "Start one rank for each GPU with srun, mpiexec or torchrun."
        )
    if (own_ranks := job.hosts.count(job.hosts[0])) < visible_gpus:
        yield f"Only {own_ranks} of the {visible_gpus} GPUs of {job.hosts[0]} had a rank."
    tunings = job.exchange("tuning", environment.tuning(), dict[str, str])
    if others := [rank for rank, theirs in enumerate(tunings) if theirs != tunings[0]]:
        names = sorted({name for name, _ in tunings[others[0]].items() ^ tunings[0].items()})
        yield (
            f"NCCL's variables, such as {names[0]}, differ between rank 0 and {job.name(others)}. "
            "A result records those of its group's first rank."
        )
