"""The tables of `gpudyno check`: the worst first, and of a large job's passes only a summary."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from gpudyno.output.table import Footnotes, Table, by_place, counts_text, tidy_table
from gpudyno.results.kinds import Kind
from gpudyno.results.model import Finding, Flag, Metric, Result, Run
from gpudyno.results.text import abridged, counted
from gpudyno.sequences import grouped

_WORST_FIRST = ("fail", "warn", "pass", "skipped")
_MOST_ROWS = 128  # all of a node with eight GPUs
_MOST_TROUBLES = 50
_LONGEST_REMARK = 500
FIGURES = {  # what the figure of each part is
    "affinity": "copy from the best node",
    "check.core": "share of a core",
    "check.ecc": "memory errors",
    "check.gpus": "GPUs found",
    "check.idle": "others' use of the GPU",
    "check.launch": "wait for a kernel",
    "check.load": "bytes computed on",
    "check.nvlink": "NVLinks up",
    "check.pcie": "the link's peak",
    "hash": "bytes hashed",
    "mpi.bibw": "two-way bandwidth",
    "mpi.sendrecv": "latency",
    "transfer.d2h": "copy to the host",
    "transfer.h2d": "copy to the GPU",
    "transfer.host": "copy in host memory",
    "transfer.local": "copy in GPU memory",
    "transfer.peer_write": "copy to another GPU",
}


def health_tables(run: Run, results: list[Result]) -> Iterator[Table]:
    """A check's table under its summary, and for a large job a second one of all parts."""
    ordered = [r for verdict in _WORST_FIRST for r in _of(results, verdict)]
    has_hosts = len(run.hosts) > 1 or len({result.where.host for result in results}) > 1
    if len(results) <= _MOST_ROWS:
        yield _table(_summary(results), _in_order(ordered), [], has_hosts=has_hosts)
        return
    troubles = [result for result in ordered if result.verdict in ("fail", "warn")]
    shown = _one_of_each_first(troubles)[:_MOST_TROUBLES]
    remarks = [
        f"Nodes that {verdict}: {abridged(hosts, ', ')}."
        for verdict in ("fail", "warn")
        if (hosts := sorted({result.where.host for result in _of(troubles, verdict)}))
    ]
    if left := len(troubles) - len(shown):
        remarks.append(f"{left:,} more results fail or warn: --csv and --json have them all.")
    yield _table(_summary(results), shown, remarks, has_hosts=has_hosts)
    yield _by_part(results)


def _summary(results: list[Result]) -> str:
    """The title, such as `FAIL on n1: 1 fail, 11 pass`. A check of only skips is no pass."""
    counts = _counts(results)
    worst = next(verdict for verdict, count in counts.items() if count)
    hosts = {result.where.host for result in results}
    place = f"{len(hosts):,} nodes" if len(hosts) > 1 else min(hosts)
    title = f"{worst.upper()} on {place}: {counts_text(counts)}"
    limits = []
    if bare := sum(map(_found_no_gpu, results)):
        limits.append("no GPU was found" + (f" on {bare:,} of them" if bare < len(hosts) else ""))
    if alone := sum(Flag.NOT_COMPARED in result.flags for result in results):
        limits.append(f"{counted(alone, 'speed')} had nothing to be compared with")
    return f"{title} ({'; '.join(limits)})" if limits else title


def _found_no_gpu(result: Result) -> bool:
    is_inventory = "gpus" in result.metrics
    return is_inventory and not any(count.value for count in result.metrics.values())


def _counts(results: list[Result]) -> dict[str, int]:
    return {verdict: len(_of(results, verdict)) for verdict in _WORST_FIRST}


def _of(results: list[Result], verdict: str) -> list[Result]:
    return [result for result in results if result.verdict == verdict]


def _in_order(results: list[Result]) -> list[Result]:
    """The results with siblings side by side, in whichever order they ended."""
    groups = grouped(results, lambda result: (result.verdict, result.benchmark))
    return [result for group in groups.values() for result in by_place(group)]


def _one_of_each_first(troubles: list[Result]) -> list[Result]:
    """The troubles in an order in which no node's or part's many rows can hide the others."""
    seen: Counter[object] = Counter()
    order = []
    for result in troubles:
        keys = (result.verdict, result.where.host), (result.verdict, result.benchmark)
        order.append((result.verdict != "fail", min(seen[key] for key in keys), seen[keys[1]]))
        seen.update(keys)
    return [troubles[at] for at in sorted(range(len(troubles)), key=order.__getitem__)]


def _table(title: str, results: list[Result], remarks: list[str], *, has_hosts: bool) -> Table:
    rows, footnotes = [], Footnotes()
    for result in results:
        finding = result.finding or Finding(against=result.reason or "")
        against, own = finding.against, [finding.advice, *result.notes]
        if not finding.metric:  # nothing was compared, so this is a reason
            against, own = "", [against, *own]
        figure = _figure(result)
        where = result.where
        rows.append(
            {
                "Verdict": str(result.verdict),
                "Where": f"{where.host} {where.device}" if has_hosts else where.device,
                "Part": _part(result, with_places=True),
                "Figure": FIGURES.get(result.benchmark, "") if figure else "",
                "Measured": figure.text() if figure else "",
                "Notes": footnotes.marks(filter(None, own)),
                "Compared with": against,
            }
        )
    prose = ["Verdict", "Where", "Part", "Figure", "Notes", "Compared with"]
    return tidy_table(title, rows, [*footnotes.lines(_LONGEST_REMARK), *remarks], prose)


def _by_part(results: list[Result]) -> Table:
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        kind = "links" if isinstance(result.params.get("peer"), str) else result.where.device
        groups[_part(result, with_places=False), kind.partition(":")[0]].append(result)
    rows = []
    for (part, kind), group in list(groups.items())[:_MOST_ROWS]:
        row = {"Part": part, "Runs on": kind}
        for verdict, count in _counts(group).items():
            row[verdict.capitalize()] = f"{count:,}" if count else ""
        figures = [figure for result in _of(group, "pass") if (figure := _figure(result))]
        figures = sorted((f for f in figures if f.unit == figures[0].unit), key=lambda f: f.value)
        for heading, at in ("Lowest", 0), ("Median", len(figures) // 2), ("Highest", -1):
            row[heading] = figures[at].text() if figures else ""
        rows.append(row)
    footnote = "The lowest, median and highest figures are of the results that pass."
    return tidy_table("All parts", rows, [footnote], prose=["Part", "Runs on"])


def _figure(result: Result) -> Metric | None:
    return result.metrics.get(result.finding.metric or "") if result.finding else None


def _part(result: Result, *, with_places: bool) -> str:
    """The part's name, with the parameters that tell one row from another."""
    params, words = result.params, [result.benchmark]
    if "size" in params and result.kind is Kind.MESSAGES:
        words.append(f"{result.param_text('size')} B")
    if with_places and "cpu_node" in params:
        words.append(f"NUMA node {params['cpu_node']}")
    if with_places and (peer := params.get("peer")) is not None:
        words.append(f"to {peer}" if isinstance(peer, str) else f"to gpu:{peer}")
    return " ".join(words)
