"""Verdicts on links between nodes, and whether a node or a link is to blame. Pure, and linear."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from statistics import median_high

from msgspec.structs import replace

from gpudyno.check.speeds import is_a_link, judged_metric
from gpudyno.check.yardsticks import Tolerance, baseline_yardstick, merit, worst
from gpudyno.results.kinds import Kind
from gpudyno.results.model import Finding, Health, Metric, Result, Run, Where
from gpudyno.results.text import abridged

SIZES = {"mpi.sendrecv": 8, "mpi.bibw": 2**18}  # both load the two directions alike
DEVICE, OF_A_NODE = "network", "check.links"
ONE_LINK = (
    "Two nodes have one link, and so no other to hold it against: only --baseline can show that "
    "it is slow. It takes a third node to tell a slow node from a slow link."
)

_BANDWIDTH = Tolerance(0.75, 0.6)  # a port at half its width or speed must fail
_LATENCY = Tolerance(0.4, 0.25)  # a healthy far link may take twice as long as a near one

_SLOW_LINK = "Both nodes have good links to others: see the switches and cables between these two."
_UNPLACED = "No third node shows whether a node or the link is at fault: see both nodes' ports."
_SLOW_NETWORK = "No link is good: see the fabric's load, and which network MPI has chosen."
_SLOW_NODE = (
    "Its partners have good links to others: see this node's adapter, cable and switch port, "
    "as with ibstat or ethtool."
)
_SLOWED_RANK = "Its rank is slowed, which slows its links: see its check.core line first."

_Pair = frozenset[str]


def judge(run: Run, baseline: Run | None, slowed: Collection[str] = ()) -> Run:
    """`slowed` has the nodes whose measuring rank is known to be slow.

    A node that is to blame gets a result of its own. Its bad links then have a finding but no
    verdict, so that its partners do not fail.
    """
    due = [r for r in run.results if is_a_link(r) and not (r.verdict or r.finding)]
    if not due:
        return run
    yardsticks = _Yardsticks(due, baseline)
    held = {id(result): yardsticks.hold(result) for result in due}
    blame = _Blame(held.values(), slowed)
    results = [blame.placed(held[id(r)]) if id(r) in held else r for r in run.results]
    notes = [ONE_LINK] * (len({_pair(result) for result in due}) == 1)
    return replace(run, results=[*results, *blame.results()], notes=[*run.notes, *notes])


def suspects(judged: Run) -> list[Result]:
    """The links that a second measurement could clear. Wrong data is never noise."""
    return [r for r in judged.results if is_a_link(r) and r.metrics and not _is_good(r)]


class _Yardsticks:
    def __init__(self, links: list[Result], baseline: Run | None) -> None:
        self._siblings = {
            case: baseline_yardstick(_of_good_nodes(figures), "the usual link's")
            for case, figures in _by_case(links).items()
            if len(figures) > 1
        }
        earlier = _by_case(r for r in baseline.results if _is_good(r)) if baseline else {}
        self._earlier = earlier
        self._usual = {case: baseline_yardstick(own.values()) for case, own in earlier.items()}

    def hold(self, link: Result) -> Result:
        if not (name := judged_metric(link)):
            verdict: Health = "fail" if link.status == "failed" else "skipped"
            return replace(link, verdict=verdict, finding=Finding(None, link.reason or ""))
        case, figure = _case(link), link.metrics[name]
        same_pair = self._earlier.get(case, {}).get(_pair(link))
        earlier = baseline_yardstick([same_pair]) if same_pair else self._usual.get(case)
        yardsticks = [each for each in (self._siblings.get(case), earlier) if each]
        verdict = worst(each.hold(figure, _tolerance(figure)) for each in yardsticks)
        against = "; ".join(each.text for each in yardsticks) or "no sibling or baseline"
        return replace(link, verdict=verdict, finding=Finding(name, against))


class _Blame:
    """A node is slow if all its links are, it has several, and a partner has a good one."""

    def __init__(self, links: Iterable[Result], slowed: Collection[str]) -> None:
        self._slowed = slowed
        self._bad: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
        partners = defaultdict(set)
        for link in (link for link in links if link.verdict != "skipped"):
            for node, partner in _ends(link), _ends(link)[::-1]:
                partners[node].add(partner)
                if link.verdict != "pass":
                    self._bad[node][partner].append(link)
        self._nodes = len(partners)
        self._sound = {node for node, own in partners.items() if own - set(self._bad.get(node, ()))}
        self._culprits = {
            node
            for node, bad in self._bad.items()
            if node in slowed
            or (node not in self._sound and len(bad) > 1 and not self._sound.isdisjoint(bad))
        }

    def placed(self, link: Result) -> Result:
        if link.verdict in ("pass", "skipped") or not link.finding:
            return link
        if culprits := sorted(_pair(link) & self._culprits):
            advice = f"It counts against {' and '.join(culprits)}."
            return replace(link, verdict=None, finding=replace(link.finding, advice=advice))
        advice = _SLOW_LINK if _pair(link) <= self._sound else _UNPLACED
        if self._nodes > 2 and not self._sound:
            advice = _SLOW_NETWORK
        return replace(link, finding=replace(link.finding, advice=advice))

    def results(self) -> list[Result]:
        return [self._of_node(node) for node in self._bad if node in self._culprits]

    def _of_node(self, node: str) -> Result:
        """It shows the figure of one of its links."""
        bad = self._bad[node]
        links = [link for own in bad.values() for link in own]
        failing = [link for link in links if link.verdict == "fail"]
        is_mostly_failing = 2 * len({_pair(link) for link in failing}) >= len(bad)
        broken = [link for link in failing if link.status == "failed"]
        shown = (broken or (failing if is_mostly_failing else links))[0]
        finding = shown.finding or Finding()
        whose = f"its links to {abridged(list(bad), ', ')} are bad"
        return Result(
            benchmark=OF_A_NODE,
            kind=Kind.HEALTH,
            where=Where(node, DEVICE),
            metrics={name: m for name, m in shown.metrics.items() if name == finding.metric},
            verdict="fail" if broken or is_mostly_failing else "warn",
            finding=Finding(
                finding.metric,
                f"{finding.against}; {whose}",
                _SLOWED_RANK if node in self._slowed else _SLOW_NODE,
            ),
        )


def _of_good_nodes(figures: dict[_Pair, Metric]) -> list[Metric]:
    """One slow node of three spoils most links, and so does one of three in a thousand."""
    merits = defaultdict(list)
    for pair, figure in figures.items():
        for node in pair:
            merits[node].append(merit(figure))
    typical = {node: median_high(own) for node, own in merits.items()}
    least = median_high(typical.values()) * _tolerance(next(iter(figures.values()))).warn
    kept = [f for pair, f in figures.items() if all(typical[node] >= least for node in pair)]
    return kept or list(figures.values())


def _by_case(results: Iterable[Result]) -> dict[Hashable, dict[_Pair, Metric]]:
    figures: dict[Hashable, dict[_Pair, Metric]] = defaultdict(dict)
    for result in results:
        if is_a_link(result) and (name := judged_metric(result)):
            figures[_case(result)][_pair(result)] = result.metrics[name]
    return figures


def _tolerance(figure: Metric) -> Tolerance:
    return _LATENCY if figure.unit == "s" else _BANDWIDTH


def _is_good(link: Result) -> bool:
    """Or not yet judged."""
    return link.verdict == "pass" or not (link.verdict or link.finding)


def _case(link: Result) -> Hashable:
    return link.benchmark, link.params.get("size"), judged_metric(link)


def _ends(link: Result) -> tuple[str, str]:
    return link.where.host, str(link.params["peer"])


def _pair(link: Result) -> _Pair:
    return frozenset(_ends(link))
