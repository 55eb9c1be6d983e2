"""Adding energies up: a job's sensors, or the totals of its result files."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpudyno.results.kinds import Kind
from gpudyno.results.model import Metric, Param, Result, Run, Where
from gpudyno.results.text import abridged


def total_of(kind: str, parts: Sequence[Result], gaps: Sequence[str], host: str) -> Result:
    """The sum of these results. `gaps` names what they are known to lack."""
    total = Result(
        benchmark="energy.total",
        kind=Kind.TOTAL_ENERGY,
        params={"kind": kind},
        where=Where(host, kind),
        reason=abridged(gaps, "; ") or None,
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
    )
    if scope := next(filter(None, (part.settings.get("scope") for part in parts)), None):
        total.settings["scope"] = scope
    energies = [part.metrics["energy"] for part in parts if "energy" in part.metrics]
    total.status = "failed" if not energies else "partial" if gaps else "ok"
    if energies:
        total.metrics["energy"] = _sum(energies, is_whole=not gaps)
    return total


def join_totals(runs: Sequence[Run]) -> None:
    """Replace the totals of one job's files by their sum, which goes to the last run.

    Files that share a sensor keep their own totals, since their times may overlap.
    """
    groups: dict[tuple[Param | None, Param], list[tuple[Run, Result]]] = defaultdict(list)
    for run in runs:
        for total in run.results:
            if total.kind is Kind.TOTAL_ENERGY and "kind" in total.params and not total.verdict:
                groups[total.params.get("job"), total.params["kind"]].append((run, total))
    for (_, kind), group in groups.items():
        sensors = [sensor for run, _ in group for sensor in _sensors(run, kind)]
        if len(group) > 1 and len(sensors) == len(set(sensors)):
            for run, total in group:
                run.results.remove(total)
            runs[-1].results.append(_joined(str(kind), [total for _, total in group]))


def _sensors(run: Run, kind: Param) -> Iterable[tuple[str, Param | None]]:
    return (
        (result.where.host, result.params.get("sensor"))
        for result in run.results
        if result.kind is Kind.SENSOR_ENERGY and result.params.get("kind") == kind
    )


def _joined(kind: str, totals: list[Result]) -> Result:
    hosts = {total.where.host for total in totals}
    gaps = list(dict.fromkeys(total.reason for total in totals if total.reason))
    joined = total_of(kind, totals, gaps, hosts.pop() if len(hosts) == 1 else "all")
    joined.params = totals[0].params
    if all("co2" in total.metrics for total in totals):
        joined.metrics["co2"] = _sum([total.metrics["co2"] for total in totals], is_whole=not gaps)
    return joined


def _sum(parts: Sequence[Metric], *, is_whole: bool) -> Metric:
    return Metric(
        sum(part.value for part in parts),
        parts[0].unit,
        sum(part.low or 0.0 for part in parts),
        sum(part.high or part.value for part in parts) if is_whole else None,
    )
