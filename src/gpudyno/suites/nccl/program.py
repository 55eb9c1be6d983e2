"""`gpudyno nccl` on one rank: a communicator for each round's group, and its cases."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from gpudyno.api.benchmark import Benchmark, Spec
from gpudyno.api.together import mark_shared_gpu, sharing_of
from gpudyno.cluster.local import LocalRank
from gpudyno.comm.connect import connect
from gpudyno.comm.group import Group
from gpudyno.comm.placement import active_fabrics
from gpudyno.devices.select import open_device
from gpudyno.engine.ranks import where_of
from gpudyno.results.model import Flag, Result, Run
from gpudyno.runner.cases import ruin_of, select_gpu
from gpudyno.runner.messages import Doing, Measured, Planned
from gpudyno.runner.process import Parent
from gpudyno.runner.request import Request
from gpudyno.runner.together import own_device, require_same_cases
from gpudyno.suites.nccl import environment
from gpudyno.suites.nccl.benchmark import measure_collective, sampling_for
from gpudyno.suites.nccl.cases import NcclCase, cases_of
from gpudyno.suites.nccl.conclusion import conclusions
from gpudyno.suites.nccl.groups import RankGpu, Round, places_of, rounds_of
from gpudyno.suites.nccl.job import common_version, describe, notes_on_job, notes_on_tuning
from gpudyno.suites.nccl.library import Communicator
from gpudyno.suites.nccl.log import SOCKETS, Log
from gpudyno.suites.nccl.watch import Watch
from gpudyno.topology.machine import this_machine


class NcclProgram:
    """The Program of NCCL's benchmarks. `grouping` is the value of --groups."""

    needs_fresh_process = True

    def __init__(self, specs: Sequence[Spec], request: Request, grouping: str) -> None:
        self._specs, self._request, self._grouping = specs, request, grouping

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
        group.expect_collectives()
        # Only now, so that under torchrun it is PyTorch's copy of NCCL.
        version = common_version(group)
        require_same_cases(group, [self._grouping, *self._specs])
        gpu, local = self._device.gpu, LocalRank.current()
        assert gpu, "the command has refused the CPU"
        own = RankGpu(group.hosts[group.rank], local.number if local else 0, str(gpu.pci))
        self._gpus = group.exchange("gpu", own, RankGpu)
        self._places = places_of(self._gpus)
        self._rounds = rounds_of(self._grouping, self._places)
        largest = max(len(ranks) for groups in self._rounds for ranks in groups.values())
        self._cases = cases_of(self._specs, largest)
        self._sharing = sharing_of(group, [gpu]).ranks
        environment.allow_shared_gpus(group, self._sharing)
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
        self._watch = Watch(self._job, self._parent, self._request.hang_timeout, self._log.read)
        every: list[Result] = []
        for groups in self._rounds:
            for case, own in zip(self._cases, self._in_own_group(groups), strict=True):
                run = Run(results=self._of_all_groups(own))
                every += run.results
                if groups is self._rounds[-1] and case is self._cases[-1]:
                    run.notes += conclusions(every)
                yield Measured(run)

    def close(self) -> None:
        self._stack.close()

    def _header(self) -> Run:
        job = self._job
        header, self._wheres = describe(job, self._device)
        header.notes += notes_on_job(job, self._request.devices, self._sharing)
        header.notes += notes_on_tuning(job)
        in_groups = {rank for one in self._rounds for ranks in one.values() for rank in ranks}
        if left_out := [rank for rank in range(job.size) if rank not in in_groups]:
            header.notes.append(f"No group could be formed for {job.name(left_out)}.")
        return header

    def _in_own_group(self, groups: Round) -> Iterator[Result | None]:
        """For each case, the result of this rank's group in the round, if it is the first there."""
        name = next((name for name, ranks in groups.items() if self._job.rank in ranks), None)
        if name is None:
            yield from (None for _ in self._cases)
            return
        self._parent.tell(Doing("starting NCCL"))
        self._log.forget()
        members = groups[name]
        communicator = Communicator(self._job.subgroup(members), self._device.label)
        watched = partial(self._watch.over, communicator, self._watch.group_of(members))
        with watched():
            communicator.connect()
        self._parent.tell(Doing("measuring"))
        self._sampling = sampling_for(communicator.group, self._request.sampling)
        for case in self._cases:
            with watched():
                result = self._measure(case, communicator, name, members)
            yield result if communicator.group.rank == 0 else None
        communicator.close()

    def _measure(
        self, case: NcclCase, communicator: Communicator, name: str, members: list[int]
    ) -> Result:
        group, device = communicator.group, self._device
        spec, params = case.for_ranks(group.size)
        function = partial(measure_collective, case.collective, communicator, self._sampling)
        overrides = self._request.sampling
        (result,) = Benchmark(spec, function).run_case(
            params, device, overrides, self._pulse, (), group
        )
        if result.status != "ok" and (ruin := ruin_of([device])):
            raise ruin
        for own, rank in zip(result.ranks, members, strict=False):
            own.settings |= {
                "rank": rank,
                **self._places[rank]._asdict(),
                "pci": self._gpus[rank].pci,
            }
        sharing = [at for at, rank in enumerate(members) if rank in self._sharing]
        if sharing and result.status == "ok":  # they share with the ranks of other groups
            mark_shared_gpu(group, result, sharing)
        self._add_transports(result, group)
        for own in [result, *result.ranks] if name else []:
            own.params = params | {"group": name}
        return result

    def _add_transports(self, result: Result, group: Group) -> None:
        own = self._log.transports()
        uses_sockets = SOCKETS in own and not environment.is_on_loopback(self._job, self._sharing)
        idle = active_fabrics(this_machine().root) if uses_sockets else ()
        kind = tuple[list[str], list[str]]
        reports = group.exchange("transports", (own, idle), kind, for_root=True)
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
        """For rank 0, the results of one case."""
        results = list(
            filter(None, self._job.exchange("groups", own, Result | None, for_root=True))
        )
        for of_rank in (one for result in results for one in result.ranks):
            of_rank.where = self._wheres[int(of_rank.settings["rank"] or 0)]
        return results
