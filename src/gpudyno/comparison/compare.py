"""One run against another. docs/method/comparing.md has the method."""

import math
import os
import sys
from datetime import UTC, datetime
from numbers import Real

from gpudyno.comparison.absent import left_out_of
from gpudyno.comparison.cases import CasePair, failure, is_measured, pair_up, spans_hosts
from gpudyno.comparison.differences import common_changes, differences
from gpudyno.comparison.metrics import MetricPair, metric_pairs
from gpudyno.comparison.repeats import pooled
from gpudyno.comparison.verdicts import Judge
from gpudyno.errors import UsageError
from gpudyno.results.command import without_secrets
from gpudyno.results.history import name_of
from gpudyno.results.load import load
from gpudyno.results.model import Result, Run
from gpudyno.results.text import abridged, clipped, counted

Source = Run | Result | str | os.PathLike[str]

_MOST_NOTES = 20
_LONGEST_NOTE = 300
# From here up, a share was more likely meant as a percentage. MPI's default spread reaches 4.
_LIKELY_PERCENT = {"threshold": 1, "spread": 5}


def compare(
    old: Source, new: Source, *, threshold: float = 0.02, spread: float | None = None
) -> Run:
    """A result with a verdict for each case and metric of two runs, results or files.

    `threshold` is the share by which they may differ and still be the same. `spread` is the share
    by which single runs of the same CPU code, MPI or job may differ. Its default is a noisy host's.
    """
    for name, share in ("threshold", threshold), ("spread", spread):
        if isinstance(share, int | float) and _LIKELY_PERCENT[name] <= share < math.inf:
            raise UsageError(
                f"{name} is a share, so {share:g} would mean {share:.0%}: "
                f"for {share:g}%, pass {name}={share / 100:g}"
            )
    return compare_runs(old, new, threshold=threshold, spread=spread)


def compare_runs(
    old: Source,
    new: Source,
    *,
    threshold: float,
    spread: float | None,
    strict: bool = False,
    among: int = 0,
) -> Run:
    """Compare as `compare` does, but without refusing shares that look like percentages.

    If these runs are part of larger ones, `among` is the `count_of_metrics` of the whole.
    """
    for name, share in ("threshold", threshold), ("spread", 0 if spread is None else spread):
        if not (isinstance(share, Real) and 0 <= float(share) < math.inf):
            raise UsageError(f"the {name} must be a finite number, 0 or more")
    before, after = _run_of(old, "old"), _run_of(new, "new")
    pairs = pair_up(before, after)
    matched = [(a, b) for a, b in pairs if a and b]
    if not matched:
        raise UsageError(_no_match(before, after))
    by_case = _metrics_by_case(before, after, pairs)
    count = _count(by_case)
    if not count and not any(map(_has_a_verdict_without_figures, pairs)):
        raise UsageError("no case has a time, a rate or an energy in both runs")
    judge = Judge(
        threshold=float(threshold),
        spread=spread and float(spread),
        among=among or count,
        said=common_changes(matched),
        is_left_out=left_out_of(after, before, by_host=spans_hosts(before, after)),
        names=_names(before, after),
    )
    outcomes = [list(judge.results(*case)) for case in zip(pairs, by_case, strict=True)]
    return Run(
        command=without_secrets(sys.argv),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=dict(after.versions),
        interrupted=after.interrupted,
        fail_on="unsure" if strict else None,
        notes=_notes(before, after, matched, unlisted=outcomes.count([])),
        hosts=list(after.hosts),
        results=[result for results in outcomes for result in results],
    )


def count_of_metrics(run: Run) -> int:
    """How many metrics the intervals must allow for, when a repeat of this run is compared."""
    return _count(_metrics_by_case(run, run, [CasePair(result, result) for result in run]))


def _count(by_case: list[list[MetricPair]]) -> int:
    # A loop's interval is mostly its allowance, and counting it would widen every other.
    return sum(not metric.is_loop for metrics in by_case for metric in metrics)


def _has_a_verdict_without_figures(pair: CasePair) -> bool:
    """Whether the case failed in either run, or the new one newly skips it."""
    is_newly_skipped = pair.new and is_measured(pair.old) and not is_measured(pair.new)
    return bool(is_newly_skipped or any(map(failure, pair)))


def _run_of(source: Source, age: str) -> Run:
    if isinstance(source, Result):
        source = source.as_run()
    if not isinstance(source, Run | str | os.PathLike):
        raise UsageError(f"{age} must be a run, a result or a path, not {type(source).__name__}")
    run = source if isinstance(source, Run) else load(source)
    if not run.results:
        raise UsageError(f"the {age} run has no results")
    if any(result.is_comparison for result in run.results):
        raise UsageError(f"the {age} run is itself a comparison: compare the runs that measured")
    return pooled(run)


def _names(old: Run, new: Run) -> dict[str, str]:
    """The runs' names, unless they tell nothing apart."""
    names = {"old": name_of(old), "new": name_of(new)}
    return {age: name for age, name in names.items() if name and names["old"] != names["new"]}


def _no_match(old: Run, new: Run) -> str:
    by_host = spans_hosts(old, new)
    before, after = (
        clipped(run.results[0].title(with_host=by_host), _LONGEST_NOTE) for run in (old, new)
    )
    basis = "parameters, device and host" if by_host else "parameters and device"
    return (
        f"no case matches by benchmark, {basis}: "
        f"the old run starts with {before}, and the new with {after}"
    )


def _metrics_by_case(before: Run, after: Run, pairs: list[CasePair]) -> list[list[MetricPair]]:
    """The metrics to compare in each case."""
    old_models, new_models = (
        {where: gpu.name for where, gpu in run.gpus().items()} for run in (before, after)
    )

    def metrics_of(old: Result | None, new: Result | None) -> list[MetricPair]:
        if not (old and new and is_measured(old) and is_measured(new)):
            return []
        same_model = old_models.get(old.places[0]) == new_models.get(new.places[0])
        return list(metric_pairs(old, new, same_timer=same_model))

    return [metrics_of(*pair) for pair in pairs]


def _notes(old: Run, new: Run, matched: list[tuple[Result, Result]], *, unlisted: int) -> list[str]:
    idle = f"The table leaves out {counted(unlisted, 'case')} without a time, a rate or an energy."
    notes = [
        *([idle] if unlisted else []),
        *_new_warnings(matched),
        *(["The old run was interrupted."] if old.interrupted else []),
        *differences(old, new, matched),
    ]
    rest = len(notes) - _MOST_NOTES
    kept = [clipped(note, _LONGEST_NOTE) for note in notes[:_MOST_NOTES]]
    return [*kept, f"There are {rest} more differences."] if rest > 0 else kept


def _new_warnings(matched: list[tuple[Result, Result]]) -> list[str]:
    """A note on the new warnings of a check, since some have no metric and so get no row."""
    lines = [
        f"{new.benchmark} on {new.where.host} {new.where.device}"
        for old, new in matched
        if new.verdict == "warn" and old.verdict not in ("warn", "fail")
    ]
    return [f"Only the new check warns of {abridged(lines, ', ')}."] if lines else []
