"""One run from the ranks' reports, with a result for each thing that is missing from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpudyno.check.job_reports import Order, Report, Step, Trouble, checkers
from gpudyno.check.judge import with_repeats
from gpudyno.check.links import DEVICE, OF_A_NODE
from gpudyno.cluster.rank import Rank
from gpudyno.results.merge import merge
from gpudyno.results.model import Finding, Health, Result, Run, Where
from gpudyno.results.text import abridged

UNFINISHED = "check.job"

_ALLOTMENT_ADVICE = (
    "The rest went untested, through no fault of the node. Let its ranks see all of them: "
    "add --gpu-bind=none to srun, or use --ntasks-per-node=1 --gpus-per-node=N."
)
_MPI_ADVICE = (
    "See MPI's own messages, whether the launcher and srun's --mpi= suit the library, and the "
    "nodes' network ports. gpudyno mpi sendrecv tries MPI alone."
)


def measured(reports: dict[int, Report]) -> Run:
    """All results, unjudged."""
    run = merge([report.first for report in reports.values()])
    run.notes = list(dict.fromkeys(run.notes))
    return with_repeats(run, merge([report.again for report in reports.values()]))


def gaps(reports: dict[int, Report], order: Order, rank: Rank, shared: Path) -> list[Result]:
    """What went wrong with the job itself. These results have their verdicts."""
    lost = list(_lost(reports, order.lost, rank, shared))
    refused = [
        _problem("check.node", report.node, "fail", report.refusal, "Check its GPUs and -d.")
        for report in reports.values()
        if report.refusal
    ]
    absent = [result.where.host for result in lost + refused]
    has_links = len({*absent, *checkers(reports, set())}) > 1
    unlinked = _without_links(reports, absent) if has_links else []
    return [*lost, *refused, *_namesakes(reports), *unlinked]


def unseen_gpus(reports: dict[int, Report], devices: str | None) -> Iterator[Result]:
    """A launcher may share a node's GPUs out among its ranks, of which only one measures."""
    wants_all = devices is None or devices.strip().lower() == "all"
    allotted: dict[str, set[str]] = defaultdict(set)
    for report in reports.values():
        allotted[report.node].update(report.gpus)
    for node, rank in checkers(reports, set()).items():
        if (seen := len(set(reports[rank].gpus))) < len(allotted[node]):
            reason = f"its first rank sees only {seen} of its ranks' {len(allotted[node])} GPUs"
            verdict: Health = "fail" if wants_all else "warn"
            yield _problem("check.allotment", node, verdict, reason, _ALLOTMENT_ADVICE)


def unfinished(step: Step, nodes: Iterable[str], *, interrupted: bool = False) -> list[Result]:
    """So that no node of a check that was cut short reads as a pass."""
    reason, advice = f"interrupted while {step.value}", "Run it again."
    if not interrupted:
        reason = f"it did not get past {step.value}"
        advice = "Unless it still runs, it was killed: see the launcher's messages."
    return [_problem(UNFINISHED, node, "fail", reason, advice) for node in nodes]


def _lost(reports: dict[int, Report], lost: set[int], rank: Rank, shared: Path) -> Iterator[Result]:
    advice = "See whether the node is up, and its kernel's log. --wait gives it longer."
    silent = defaultdict(list)
    for number in sorted(lost & reports.keys()):
        silent[reports[number].node].append(str(number))
    for node, numbers in silent.items():
        reason = f"rank {abridged(numbers, ', ')} died or hung"
        yield _problem("check.node", node, "fail", reason, advice)

    missing = sorted(lost - reports.keys())
    heard = {report.node for report in reports.values()}
    unheard = [node for node in rank.nodes() if node not in heard]
    if not 0 < len(unheard) <= len(missing):  # an mpiexec need not use all of a job's nodes
        unheard = [f"rank {number}" for number in missing]
    for node in unheard:
        reason = f"no report from it reached {shared}"
        hint = f"{advice} Every node must be able to write to --shared-dir."
        yield _problem("check.node", node, "fail", reason, hint)


def _namesakes(reports: dict[int, Report]) -> Iterator[Result]:
    """Nodes are told apart by name, so of those that share one, all but the first go untested."""
    by_name = defaultdict(list)
    for report in reports.values():
        by_name[report.node].append(report)
    for name, own in by_name.items():
        first_ranks = sum(report.local_rank == 0 for report in own)
        if (nodes := max(first_ranks, len({report.place.machine for report in own}))) > 1:
            reason = f"{nodes} of the launch's nodes have this name, and only one was checked"
            advice = "Give each node a host name of its own, and list it only once."
            yield _problem("check.node", name, "fail", reason, advice)


def _without_links(reports: dict[int, Report], absent: list[str]) -> list[Result]:
    nodes = [node for node in checkers(reports, set()) if node not in absent]
    if absent:
        reason = f"MPI cannot go on without {abridged(list(dict.fromkeys(absent)), ', ')}"
        advice = "For the links, run it again on the other nodes."
        return [_problem(OF_A_NODE, node, "skipped", reason, advice) for node in nodes]
    causes = _first_causes(reports)
    if not causes:
        return []
    kind, reason = next(iter(causes.values())).kind, _in_words(causes, reports)
    if kind in ("absent", "mismatch"):
        verdict: Health = "skipped" if kind == "absent" and len(causes) == len(reports) else "warn"
        return [_problem(OF_A_NODE, node, verdict, reason) for node in nodes]
    # Of ranks that are stuck with no partner, the first to say so need not be the cause.
    involved = set(causes) if kind == "crashed" else set()
    involved |= {rank for rank, cause in causes.items() if cause.peer is not None}
    involved |= {c.peer for c in causes.values() if c.peer is not None and kind == "stuck"}
    failed = {reports[rank].node for rank in involved} or set(nodes)
    return [
        _problem(OF_A_NODE, node, "fail" if node in failed else "skipped", reason, _MPI_ADVICE)
        for node in nodes
    ]


def _first_causes(reports: dict[int, Report]) -> dict[int, Trouble]:
    """By rank. A crash leaves others stuck, so only troubles of the earliest kind count."""
    troubles = {rank: report.trouble for rank, report in reports.items() if report.trouble}
    kinds = {trouble.kind for trouble in troubles.values()}
    first = next((k for k in ("absent", "mismatch", "crashed", "stuck") if k in kinds), None)
    return {rank: trouble for rank, trouble in troubles.items() if trouble.kind == first}


def _in_words(causes: dict[int, Trouble], reports: dict[int, Report]) -> str:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for rank, cause in causes.items():
        partner = "" if cause.peer is None else f" with {reports[cause.peer].node}"
        places[cause.text][reports[rank].node + partner] = None
    return abridged([f"on {abridged(list(on), ', ')}, {text}" for text, on in places.items()], "; ")


def _problem(benchmark: str, host: str, verdict: Health, reason: str, advice: str = "") -> Result:
    """A result that stands for what could not be measured."""
    return Result(
        benchmark=benchmark,
        where=Where(host, DEVICE if benchmark == OF_A_NODE else "cpu"),
        status="failed" if verdict == "fail" else "skipped",
        reason=reason,
        verdict=verdict,
        finding=Finding(None, reason, advice),
    )
