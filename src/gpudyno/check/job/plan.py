"""What comes next. It follows from the last instruction and the reports, so any rank can lead."""

import shutil

from msgspec.structs import replace

from gpudyno.check.job.allotment import out_of_reach, shared_out
from gpudyno.check.job.messages import SCOPES, Instruction, Reports, Step, first_ranks
from gpudyno.check.judge.verdicts import suspects
from gpudyno.check.measures.nccl import is_unfit_for_rails, usable_gpus
from gpudyno.check.part import Scope, Task, scope_of
from gpudyno.check.request import Request
from gpudyno.cluster.launcher import SLURM, current_launcher
from gpudyno.cluster.mpi_launch import offers_pmi
from gpudyno.cluster.pairs import Round, rings, rounds
from gpudyno.comm.placement import is_oversubscribed
from gpudyno.results.level import Level
from gpudyno.results.merge import merge
from gpudyno.results.model import Run
from gpudyno.sequences import grouped

_MOST_REPEATS = 2  # a repeat that clears some suspects raises the median, and may make new ones
_REPEATED = (Step.CORES, Step.NODES, Step.GPUS, Step.RAILS, Step.LINKS)


def next_instruction(
    last: Instruction, reports: Reports, request: Request, baseline: Run | None
) -> Instruction | None:
    """The instruction that follows once the ranks have answered `last`, or None at the end."""
    if last.step is Step.RAILS and (left := _living(last.rounds[1:], last.lost)):
        return replace(last, rounds=left)
    may_repeat = last.repeat < _MOST_REPEATS and request.level is not Level.PASSIVE
    if last.step in _REPEATED and may_repeat:
        again = _repeat(last, reports, request, baseline)
        if again.ranks:
            return again
    steps, is_done = list(Step), any(report.new_step for report in reports.values())
    for step in steps[steps.index(last.step) + 1 :]:
        if step is Step.END or (_has_parts(step, request) and not is_done):
            instruction = _first(Instruction(step, last.lost), reports, request)
            # In these two, the ranks that do no work have something to say too.
            if instruction.ranks or step in (Step.CORES, Step.END):
                return instruction
    return None


def _has_parts(step: Step, request: Request) -> bool:
    parts = request.parts_in(*SCOPES[step])
    if step in (Step.READINGS, Step.LAST_READINGS):
        return any(part.is_watched for part in parts)
    if step in (Step.BEFORE_BURN, Step.BURN):
        return any(part.level is Level.BURN for part in parts)
    return bool(parts)


def _first(instruction: Instruction, reports: Reports, request: Request) -> Instruction:
    """Fill in who does what in a step. One without ranks has nothing to do."""
    lost, nodes = instruction.lost, first_ranks(reports, instruction.lost)
    match instruction.step:
        case Step.CORES:
            instruction.ranks = _ranks_with_a_core(reports, lost)
        case Step.STEP_WITH_ALL_GPUS:
            if gpus := out_of_reach(reports, lost):
                instruction.gpus = gpus
                _in_new_step(instruction, nodes)
        case Step.BURN:
            _with_traffic(instruction, nodes, reports, request)
            instruction.ranks |= set(nodes.values())
        case Step.BEFORE_BURN | Step.NODES:
            instruction.ranks, barred = set(nodes.values()), out_of_reach(reports, lost)
            instruction.gpus = {
                rank: gpus for rank, gpus in shared_out(reports, lost).items() if rank not in barred
            }
        case Step.GPUS | Step.RAILS:
            _with_nccl(instruction, nodes, reports, request)
        case Step.READINGS:
            instruction.ranks = _after_nccl(nodes, reports)
        case Step.LAST_READINGS:
            if _had_links(reports, lost):
                instruction.ranks = set(nodes.values())
        case _:
            _with_mpi(instruction, nodes, reports)
    return instruction


def _with_nccl(
    instruction: Instruction, nodes: dict[str, int], reports: Reports, request: Request
) -> None:
    usable = {rank: usable_gpus(reports[rank].run, request.parts) for rank in nodes.values()}
    instruction.gpus = {rank: gpus for rank, gpus in usable.items() if gpus}
    if instruction.step is Step.GPUS:
        instruction.ranks = set(instruction.gpus)
        return
    ranks = [rank for rank in instruction.gpus if not is_unfit_for_rails(reports[rank].run)]
    # Each round starts NCCL anew, so there are only those of the nearest and farthest partners.
    every = _rounds(ranks)
    instruction.rounds = [*every[:2], *every[2:][-2:]]
    instruction.ranks = set(ranks) if every else set()
    instruction.nodes = {rank: node for node, rank in nodes.items()}


def _with_mpi(instruction: Instruction, nodes: dict[str, int], reports: Reports) -> None:
    if not _may_use_mpi(nodes, reports):
        return
    is_whole = _is_whole(instruction, reports)
    if instruction.step is Step.STEP_OF_THE_LIVING:
        if not is_whole and offers_pmi():
            _in_new_step(instruction, nodes)
    elif is_whole:
        instruction.ranks = set(reports)
        if instruction.step is Step.LINKS:
            instruction.rounds = _rounds(list(nodes.values()))
            instruction.nodes = {rank: node for node, rank in nodes.items()}


def _with_traffic(
    instruction: Instruction, nodes: dict[str, int], reports: Reports, request: Request
) -> None:
    """Under Slurm a new step loads the network, since a node that dies in MPI ends its whole step.

    The check of that step has no part but the traffic, and so uses its own ranks.
    """
    if not (request.parts_in(Scope.TRAFFIC) and _may_use_mpi(nodes, reports)):
        return
    if request.parts_in(Scope.HOST) and offers_pmi() and shutil.which("srun"):
        _in_new_step(instruction, nodes)
    if not instruction.ranks and _is_whole(instruction, reports):
        instruction.ranks, instruction.rings = set(reports), rings(list(nodes.values()))
        instruction.nodes = {rank: node for node, rank in nodes.items()}


def _may_use_mpi(nodes: dict[str, int], reports: Reports) -> bool:
    return len(nodes) > 1 and not any(report.mpi_failure for report in reports.values())


def _is_whole(instruction: Instruction, reports: Reports) -> bool:
    """Whether MPI can start, which it does on all ranks or on none."""
    return not instruction.lost and not any(report.refusal for report in reports.values())


def _in_new_step(instruction: Instruction, nodes: dict[str, int]) -> None:
    if current_launcher() is SLURM:
        instruction.ranks = {min(nodes.values())}
        instruction.nodes = {rank: node for node, rank in nodes.items()}


def _repeat(last: Instruction, reports: Reports, request: Request, base: Run | None) -> Instruction:
    """The instruction to measure a step's suspects again. Links and rails keep their rounds."""
    again = _first(Instruction(last.step, last.lost, repeat=last.repeat + 1), reports, request)
    nodes, slow_pairs = first_ranks(reports, last.lost), set()
    run = merge([report.run for report in reports.values()])
    for result in suspects(run, request.parts, base, request.site):
        task = Task(result.benchmark, result.where.device, result.params)
        scope, _, number = task.device.partition(":")
        rank = int(number) if scope == Scope.CORE else nodes.get(result.where.host)
        if scope not in SCOPES[last.step] or rank is None or rank in last.lost:
            continue
        if scope in (Scope.LINK, Scope.RAIL):
            slow_pairs.add((rank, nodes.get(str(task.params["peer"]))))
        else:
            again.suspects.setdefault(rank, []).append(task)
    every = ([pair for pair in pairs if pair in slow_pairs] for pairs in again.rounds)
    again.rounds = [pairs for pairs in every if pairs]
    if not again.rounds:
        again.ranks = set(again.suspects)
    return again


def _after_nccl(nodes: dict[str, int], reports: Reports) -> set[int]:
    """The first ranks of the nodes on which NCCL has moved data."""
    hosts = set()
    for result in (result for report in reports.values() for result in report.run):
        is_of_nccl = scope_of(result.where.device) in (Scope.LOCAL_NCCL, Scope.RAIL)
        if is_of_nccl and result.status != "skipped":
            hosts |= {result.where.host, result.params.get("peer")}
    return {rank for node, rank in nodes.items() if node in hosts}


def _had_links(reports: Reports, lost: set[int]) -> bool:
    """Whether MPI has measured links, and is sound. If it is not, the ranks may soon be killed."""
    if lost or any(report.mpi_failure for report in reports.values()):
        return False
    return any(r.where.device == Scope.LINK for report in reports.values() for r in report.run)


def _ranks_with_a_core(reports: Reports, lost: set[int]) -> set[int]:
    machines = grouped(reports.keys() - lost, lambda rank: reports[rank].place.machine).values()
    roomy = (own for own in machines if not is_oversubscribed([reports[n].place for n in own]))
    return {rank for ranks in roomy for rank in ranks}


def _rounds(ranks: list[int]) -> list[Round]:
    return [[(ranks[a], ranks[b]) for a, b in pairs] for pairs in rounds(len(ranks))]


def _living(every: list[Round], lost: set[int]) -> list[Round]:
    left = ([pair for pair in pairs if lost.isdisjoint(pair)] for pairs in every)
    return [pairs for pairs in left if pairs]
