"""Verdicts on the links between nodes, and whether a node or a link is to blame."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_high

from gpudyno.check.judge.blame import amend, count_against, culprit
from gpudyno.check.judge.facts import NO_REFERENCE, Facts, Judgement
from gpudyno.check.judge.references import median_of, speed, worst
from gpudyno.check.part import Part, Scope, scope_of
from gpudyno.results.model import Flag, Metric, Result, Run, Where
from gpudyno.results.text import abridged

LINKS_OF_A_NODE = "check.links"
ONE_LINK = (
    "Two nodes have only one link, so only --baseline can show that it is slow. "
    "It takes a third node to tell a slow node from a slow link."
)

_SLOW_LINK = "Both nodes have good links to others. Check the switches and cables between them."
_UNPLACED = "No third node shows whether a node or the link is at fault. Check both nodes' ports."
_SLOW_NETWORK = "No link is good. Check the fabric's load, and which network MPI has chosen."
_SLOW_NODE = (
    "This node's partners have good links to others. Check its adapter, cable and switch port, "
    "for example with ibstat or ethtool."
)
ON_TCP = (
    "MPI uses TCP beside an idle fast adapter, which so went untested. Load the site's MPI, and "
    "check the adapter's driver and the limit on locked memory."
)
_SLOWED_RANK = "This node's rank is slowed, which slows its links. See its check.core result first."

_Pair = frozenset[str]


def judge(part: Part, facts: Facts) -> Iterator[Judgement]:
    """A link is compared with the usual link, and with the same pair's link in the baseline."""
    figures = {_pair(link): link.metrics[part.metric] for link in facts.measured(part)}
    usual = median_of(_of_good_nodes(part, figures), "the usual link's") if figures else None
    good = (r for r in facts.baseline.measured(part) if r.verdict == "pass" or not r.finding)
    earlier = {_pair(link): link.metrics[part.metric] for link in good}
    usual_earlier = median_of(earlier.values())
    for link in facts.measured(part):
        figure, same_pair = link.metrics[part.metric], earlier.get(_pair(link))
        of_baseline = median_of([same_pair]) if same_pair else usual_earlier
        references = [own for own in (usual if len(figures) > 1 else None, of_baseline) if own]
        verdict = worst(own.verdict(figure, part.limits.tolerance) for own in references)
        against = "; ".join(own.text for own in references) or NO_REFERENCE
        is_on_tcp = Flag.IDLE_ADAPTER in link.flags
        yield Judgement(
            worst([verdict, "warn"]) if is_on_tcp else verdict,
            part.metric,
            against,
            is_final=is_on_tcp,
            used_baseline=bool(earlier),
            lacks_reference=not references,
        )


def assign_blame(run: Run) -> None:
    """Give each bad link of a judged run its advice, and each node that is to blame a result.

    A node is to blame if all its links are bad, it has several, and a partner has a good one.
    Its bad links lose their verdicts, so that its partners do not fail.
    """
    links = [r for r in run if r.where.device == Scope.LINK and "peer" in r.params]
    partners: dict[str, set[str]] = defaultdict(set)
    bad: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for link in (link for link in links if link.verdict != "skipped"):
        for node, partner in _ends(link), _ends(link)[::-1]:
            partners[node].add(partner)
            if link.verdict != "pass":
                bad[node][partner].append(link)
    sound = {node for node, own in partners.items() if own - set(bad.get(node, ()))}
    slowed = _slowed_nodes(run)
    culprits = {
        node: _of_node(node, own, _SLOWED_RANK if node in slowed else _SLOW_NODE)
        for node, own in bad.items()
        if node in slowed or (node not in sound and len(own) > 1 and not sound.isdisjoint(own))
    }
    for link in (link for link in links if link.verdict in ("warn", "fail")):
        if blamed := sorted(node for node in _pair(link) if node in culprits):
            count_against(" and ".join(blamed), link)
            continue
        if Flag.IDLE_ADAPTER in link.flags:
            advice = ON_TCP
        elif len(partners) > 2 and not sound:
            advice = _SLOW_NETWORK
        else:
            advice = _SLOW_LINK if _pair(link) <= sound else _UNPLACED
        amend(link, advice=advice, culprits=tuple(Where(n, Scope.LINK.value) for n in _ends(link)))
    run.results += culprits.values()
    if len(set(map(_pair, links))) == 1:
        run.notes = list(dict.fromkeys([*run.notes, ONE_LINK]))  # a stored run has it already


def _slowed_nodes(run: Run) -> set[str]:
    """The nodes whose first rank, which measures their links, has a slow or shared core."""
    cores = [result for result in run if scope_of(result.where.device) == Scope.CORE]
    cores.sort(key=lambda core: int(core.where.device.removeprefix("rank:")), reverse=True)
    verdicts = {core.where.host: core.verdict for core in cores}
    return {node for node, verdict in verdicts.items() if verdict in ("warn", "fail")}


def _of_node(node: str, bad: dict[str, list[Result]], advice: str) -> Result:
    """The result of a node that is to blame."""
    links = [link for own in bad.values() for link in own]
    failing = [link for link in links if link.verdict == "fail"]
    is_mostly_failing = 2 * len({_pair(link) for link in failing}) >= len(bad)
    broken = [link for link in failing if link.status == "failed"]
    shown = (broken or (failing if is_mostly_failing else links))[0]
    return culprit(
        LINKS_OF_A_NODE,
        Where(node, Scope.LINK.value),
        "fail" if broken or is_mostly_failing else "warn",
        shown,
        seen=f"its links to {abridged(list(bad), ', ')} are bad",
        advice=ON_TCP if Flag.IDLE_ADAPTER in shown.flags else advice,
    )


def _of_good_nodes(part: Part, figures: dict[_Pair, Metric]) -> list[Metric]:
    """The figures between nodes that are not slow, since a few slow nodes spoil most links."""
    speeds = defaultdict(list)
    for pair, figure in figures.items():
        for node in pair:
            speeds[node].append(speed(figure))
    typical = {node: median_high(own) for node, own in speeds.items()}
    least = median_high(typical.values()) * part.limits.tolerance.warn
    kept = [f for pair, f in figures.items() if all(typical[node] >= least for node in pair)]
    return kept or list(figures.values())


def _ends(link: Result) -> tuple[str, str]:
    return link.where.host, str(link.params.get("peer"))


def _pair(link: Result) -> _Pair:
    return frozenset(_ends(link))
