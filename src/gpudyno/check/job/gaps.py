"""Results that stand for what a job could not measure. Most come with their verdicts."""

from collections import defaultdict
from collections.abc import Iterator

from gpudyno.check.job.allotment import out_of_reach
from gpudyno.check.job.messages import Instruction, MpiFailure, Reports, Step, first_ranks
from gpudyno.check.judge.coverage import gap
from gpudyno.check.judge.facts import chosen_gpus
from gpudyno.check.judge.links import LINKS_OF_A_NODE
from gpudyno.check.judge.rails import RAILS_OF_A_NODE
from gpudyno.check.measures.nccl import is_unfit_for_rails
from gpudyno.check.part import INVENTORY, NODE, Scope, scope_of
from gpudyno.check.request import Request
from gpudyno.cluster.rank import Rank
from gpudyno.cluster.rendezvous import shared_folder
from gpudyno.errors import Cause
from gpudyno.results.model import Health, Result, Where
from gpudyno.results.text import abridged
from gpudyno.sequences import grouped

_DOWN = "Check whether the node is up, and read its kernel's log. --wait gives it longer."
_UNSEEN_GPUS = (
    "The other GPUs went untested, through no fault of the node. Let its ranks see all of them: "
    "add --gpu-bind=none to srun, or use --ntasks-per-node=1 --gpus-per-node=N."
)
_OTHER_FINDINGS = "Deal with the other findings, and check again."
_NO_RESULT = "the job step that was to load it gave no result"
_BROKEN_MPI = (
    "Read MPI's own messages. Check that the launcher and srun's --mpi= suit the library, and "
    "that the nodes' network ports are up. gpudyno mpi sendrecv tries MPI alone."
)


def gaps(reports: Reports, lost: set[int], request: Request) -> list[Result]:
    """A result for each fault of the job itself, such as a silent rank or a broken MPI."""
    absent = [*_silent(reports, lost), *_unheard(reports, lost, request)]
    for report in reports.values():
        if report.refusal:
            advice = "Check that this node has the GPUs that -d names."
            absent.append(gap(NODE, report.place.host, "fail", report.refusal, advice))
    nodes, found = [result.where.host for result in absent], [*absent, *_namesakes(reports)]
    has_all_gpus = any(r.new_step is Step.STEP_WITH_ALL_GPUS for r in reports.values())
    # A new step has reported what it could not measure.
    if not has_all_gpus:
        found += _unseen_gpus(reports)
        found += _without_rails(reports, nodes) if request.parts_in(Scope.RAIL) else []
    if request.parts_in(Scope.LINK) and not any(report.new_step for report in reports.values()):
        found += _without_links(reports, nodes)
    for part in request.parts_in(Scope.TRAFFIC):
        found += _without_traffic(part.name, reports, nodes)
    return found


def unfinished(last: Instruction, reports: Reports) -> list[Result]:
    """A failure for each node, so that none of a check that was cut short reads as a pass."""
    reason = f"the check did not get past {last}"
    advice = "Unless it still runs, it was killed. Read the launcher's messages."
    if any(report.interrupted for report in reports.values()):
        reason, advice = f"the check was interrupted while {last}", "Run it again."
    return [gap("check.job", node, "fail", reason, advice) for node in first_ranks(reports)]


def _silent(reports: Reports, lost: set[int]) -> Iterator[Result]:
    by_node = grouped(sorted(lost & reports.keys()), lambda rank: reports[rank].place.host)
    for node, ranks in by_node.items():
        reason = f"rank {abridged(list(map(str, ranks)), ', ')} died or hung"
        yield gap(NODE, node, "fail", reason, _DOWN)


def _unheard(reports: Reports, lost: set[int], request: Request) -> Iterator[Result]:
    missing, heard = sorted(lost - reports.keys()), first_ranks(reports)
    nodes = [node for node in Rank.current().nodes() if node not in heard]
    if not 0 < len(nodes) <= len(missing):  # an mpiexec need not use all of a job's nodes
        nodes = [f"rank {rank}" for rank in missing]
    reason = f"no report from it reached {shared_folder(request.shared_dir)}"
    advice = f"{_DOWN} Every node must be able to write to --shared-dir."
    return (gap(NODE, node, "fail", reason, advice) for node in nodes)


def _unseen_gpus(reports: Reports) -> Iterator[Result]:
    for rank, gpus in out_of_reach(reports, set()).items():
        seen = len(reports[rank].gpus)
        reason = f"its first rank sees only {seen} of its ranks' {len(gpus)} GPUs"
        yield gap("check.allotment", reports[rank].place.host, "warn", reason, _UNSEEN_GPUS)


def _without_rails(reports: Reports, absent: list[str]) -> Iterator[Result]:
    """A warning for each node with GPUs that had no partner, although the job should have one."""
    results = [result for report in reports.values() for result in report.run]
    with_gpus = [r.where.host for r in results if r.benchmark == INVENTORY and chosen_gpus(r)]
    rails = [result for result in results if scope_of(result.where.device) == Scope.RAIL]
    rails = [r for r in rails if r.status != "failed" or r.params["peer"] not in absent]
    done = {*absent, *(node for rail in rails for node in (rail.where.host, rail.params["peer"]))}
    done |= {report.place.host for report in reports.values() if is_unfit_for_rails(report.run)}
    reason = "no rail was tested: that takes NCCL and an idle, sound GPU here and on another node"
    for node in with_gpus if len({*with_gpus, *absent}) > 1 else []:
        if node not in done:
            yield gap(RAILS_OF_A_NODE, node, "warn", reason, _OTHER_FINDINGS)


def _namesakes(reports: Reports) -> Iterator[Result]:
    """A failure for each name that several nodes share, since only one of them was checked."""
    for name, own in grouped(reports.values(), lambda report: report.place.host).items():
        local_firsts = sum(report.local_rank == 0 for report in own)
        if (nodes := max(local_firsts, len({report.place.machine for report in own}))) > 1:
            reason = f"{nodes} of the launch's nodes have this name, and only one was checked"
            advice = "Give each node a host name of its own, and list it only once."
            yield gap(NODE, name, "fail", reason, advice)


def _without_links(reports: Reports, absent: list[str]) -> list[Result]:
    nodes = [node for node in first_ranks(reports) if node not in absent]
    if absent:
        reason = f"untested: MPI cannot go on without {abridged(sorted(set(absent)), ', ')}"
        advice = "To measure the links, run the check again on the other nodes."
        return [gap(LINKS_OF_A_NODE, node, "warn", reason, advice) for node in nodes]
    failures = {rank: report.mpi_failure for rank, report in reports.items() if report.mpi_failure}
    if not failures:
        return []
    # A crash leaves others stuck, so only the failures of the earliest kind count.
    kinds = {failure.kind for failure in failures.values()}
    kind = min(kinds, key=("absent", "mismatch", "no-space", "crashed", "stuck").index)
    failures = {rank: failure for rank, failure in failures.items() if failure.kind == kind}
    reason = _in_words(failures, reports)
    if kind in ("absent", "mismatch"):
        has_none = kind == "absent" and len(failures) == len(reports)
        verdict: Health = "skipped" if has_none else "warn"
        return [gap(LINKS_OF_A_NODE, node, verdict, reason) for node in nodes]
    # Of ranks that are stuck with no partner, the first to say so need not be the cause.
    pairs = [(rank, failure.peer) for rank, failure in failures.items() if failure.peer is not None]
    involved = {rank for pair in pairs for rank in pair} if kind == "stuck" else set(failures)
    failed = {reports[rank].place.host for rank in involved} or set(nodes)
    return [
        gap(LINKS_OF_A_NODE, node, "fail" if node in failed else "warn", reason, _BROKEN_MPI)
        for node in nodes
    ]


def _without_traffic(name: str, reports: Reports, absent: list[str]) -> Iterator[Result]:
    """The result of each node whose burn lacks the network. It fails where its links would."""
    results = (result for report in reports.values() for result in report.run)
    done = {*absent, *(r.where.host for r in results if r.where.device == Scope.TRAFFIC)}
    nodes = first_ranks(reports)
    causes = {link.where.host: link for link in _without_links(reports, absent)}
    for node in nodes if len({*nodes, *absent}) > 1 else []:
        if node not in done:
            cause = causes.get(node) or gap(name, node, "warn", _NO_RESULT)
            yield Result(
                benchmark=name,
                where=Where(node, Scope.TRAFFIC.value),
                status="failed" if cause.verdict == "fail" else "skipped",
                reason=f"the network was not loaded for the whole burn ({cause.reason})",
                cause=Cause.NOT_RUN,
            )


def _in_words(failures: dict[int, MpiFailure], reports: Reports) -> str:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for rank, failure in failures.items():
        partner = "" if failure.peer is None else f" with {reports[failure.peer].place.host}"
        places[failure.text][reports[rank].place.host + partner] = None
    return abridged([f"on {abridged(list(on), ', ')}, {text}" for text, on in places.items()], "; ")
