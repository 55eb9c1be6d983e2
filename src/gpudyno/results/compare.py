"""One run against another. docs/compare.md has the method."""

import math
import os
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from numbers import Real
from typing import Any, get_args

from msgspec.structs import replace

from gpudyno.errors import UsageError
from gpudyno.results.compare_cases import Pair, pair_up, spans_hosts
from gpudyno.results.compare_differences import differences, setting_changes
from gpudyno.results.compare_metrics import Duel, duels, own_metrics
from gpudyno.results.compare_verdicts import advice, ratio_metrics, ratio_of, verdict_of
from gpudyno.results.load import load
from gpudyno.results.model import Change, Finding, Result, Run
from gpudyno.results.text import clipped

Source = Run | Result | str | os.PathLike[str]

_MOST_NOTES = 20
_LONGEST_NOTE = 300
_NVBENCH_FAILURE = "Unexpected error:"  # nvbench stores a case that threw as skipped
_MIXED = "The work changed, and its cost and its rate disagree: judge which one counts."


def compare(old: Source, new: Source, *, threshold: float = 0.02) -> Run:
    """A result with a verdict for each case and metric of two runs, results or files.

    `threshold` is the share by which they may differ and still be the same.
    """
    if not (isinstance(threshold, Real) and 0 <= threshold < math.inf):
        raise UsageError("the threshold must be a finite number, 0 or more")
    before, after = _run_of(old, "old"), _run_of(new, "new")
    pairs = pair_up(before, after)
    matched = [(a, b) for a, b in pairs if a and b]
    if not matched:
        raise UsageError(_no_match(before, after))
    contests = _contests(before, after, pairs)
    among = sum(map(len, contests))
    if not among and not any(_failure(result) for pair in matched for result in pair):
        raise UsageError("no case has a time, a rate or an energy in both runs")
    results = [
        result
        for pair, its_duels in zip(pairs, contests, strict=True)
        for result in _outcomes(pair, its_duels, among, float(threshold))
    ]
    for result in results:
        result.settings["threshold"] = float(threshold)
    return Run(
        command=list(sys.argv),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=dict(after.versions),
        notes=_notes(before, after, matched),
        hosts=list(after.hosts),
        results=results,
    )


def is_regression(result: Result) -> bool:
    """Whether a result of `compare` is slower, or fails as it did not before."""
    fails_now = result.verdict == "failed" and not result.settings.get("failed_before")
    return fails_now or result.verdict == "slower"


def _run_of(source: Source, age: str) -> Run:
    if isinstance(source, Result):
        source = replace(source.origin, results=[replace(source)])
    if not isinstance(source, Run | str | os.PathLike):
        raise UsageError(f"{age} must be a run, a result or a path, not {type(source).__name__}")
    run = source if isinstance(source, Run) else load(source)
    if not run.results:
        raise UsageError(f"the {age} run has no results")
    if any(result.verdict in get_args(Change) for result in run.results):
        raise UsageError(f"the {age} run is itself a comparison: compare the runs that measured")
    return run


def _no_match(old: Run, new: Run) -> str:
    by_host = spans_hosts(old, new)

    def example(run: Run) -> str:
        first = run.results[0]
        return clipped(first.title() + f" of {first.where.host}" * by_host, _LONGEST_NOTE)

    basis = "parameters, device and host" if by_host else "parameters and device"
    return (
        f"no case matches by benchmark, {basis}: "
        f"the old run starts with {example(old)}, and the new with {example(new)}"
    )


def _contests(before: Run, after: Run, pairs: list[Pair]) -> list[list[Duel]]:
    """The duels of each pair."""
    old_models, new_models = (
        {where: gpu.name for where, gpu in run.gpus().items()} for run in (before, after)
    )
    return [
        list(duels(old, new, same_timer=old_models.get(old.where) == new_models.get(new.where)))
        if old and new and _is_measured(old) and _is_measured(new)
        else []
        for old, new in pairs
    ]


def _failure(result: Result | None) -> str | None:
    if result is None:
        return None
    if result.status == "failed" or (result.reason or "").startswith(_NVBENCH_FAILURE):
        return result.reason or "no reason was stored"
    if result.verdict == "fail":
        return (
            f"the check fails ({result.finding.against})" if result.finding else "the check fails"
        )
    return None


def _is_measured(result: Result) -> bool:
    return result.status != "skipped" and result.verdict != "skipped" and not _failure(result)


def _outcomes(pair: Pair, its_duels: list[Duel], among: int, threshold: float) -> Iterator[Result]:
    old, new = pair
    was_measured, is_measured = (bool(result and _is_measured(result)) for result in pair)
    if reason := _failure(new):
        failed = _listed(pair, "failed", status="failed", reason=reason)
        failed.settings["failed_before"] = bool(_failure(old))
        yield failed
    elif old and new and was_measured and is_measured:
        yield from _judged(old, new, its_duels, among, threshold)
        before, after, compared = own_metrics(old), own_metrics(new), {d.name for d in its_duels}
        yield from (_listed(pair, "missing", name) for name in before if name not in compared)
        yield from (_listed(pair, "new", name) for name in after if name not in compared)
    elif is_measured:
        yield _listed(pair, "fixed" if _failure(old) else "new")
    elif was_measured or _failure(old):
        yield _listed(pair, "missing")


def _judged(
    old: Result, new: Result, its_duels: list[Duel], among: int, threshold: float
) -> Iterator[Result]:
    changes = [ratio_of(duel, among=among) for duel in its_duels]
    verdicts = [
        verdict_of(change, threshold, is_rate=duel.is_rate)
        for duel, change in zip(its_duels, changes, strict=True)
    ]
    # Less traffic in less time, or more work at a better rate, may be just what was wanted.
    gains = {d.is_rate for d, v in zip(its_duels, verdicts, strict=True) if v == "faster"}
    work_changed = any(duel.amount_ratio is not None for duel in its_duels)
    remarks = [*_remarks(Pair(old, new)), *(f"Its {c}." for c in setting_changes(old, new))]
    for duel, change, verdict in zip(its_duels, changes, verdicts, strict=True):
        is_mixed = work_changed and verdict == "slower" and (not duel.is_rate) in gains
        against = f"the old run, with a threshold of {100 * threshold:g}%"
        hint = _MIXED if is_mixed else advice(verdict, duel, old, new, threshold)
        amount = f"The declared amount is {duel.amount_ratio or 0:.4g} times the old one."
        yield _result(
            new,
            verdict="unsure" if is_mixed else verdict,
            finding=Finding(duel.name, against, hint),
            metrics={"old": duel.old, "new": duel.new, **ratio_metrics(change)},
            notes=[*remarks, *[amount] * (duel.amount_ratio is not None)],
        )


def _listed(pair: Pair, verdict: Change, name: str | None = None, **fields: Any) -> Result:
    """Without a ratio, and with the values that there are: by default, of its first metric."""
    found = {age: own_metrics(r) for age, r in zip(Pair._fields, pair, strict=True) if r}
    name = name or next((name for metrics in found.values() for name in metrics), None)
    case = pair.new or pair.old
    assert case
    return _result(
        case,
        verdict=verdict,
        finding=Finding(name),
        metrics={age: metrics[name] for age, metrics in found.items() if name in metrics},
        notes=_remarks(pair._replace(new=None) if verdict == "failed" else pair),
        **fields,
    )


def _result(case: Result, **fields: Any) -> Result:
    params, axes = dict(case.params), list(case.pow2_axes)
    return Result(
        benchmark=case.benchmark, params=params, pow2_axes=axes, where=case.where, **fields
    )


def _remarks(pair: Pair) -> list[str]:
    """Why a side is not whole."""
    remarks = []
    for age, result in zip(Pair._fields, pair, strict=True):
        if reason := _failure(result):
            remarks.append(f"In the {age} run it failed: {reason}")
        elif result and result.reason:
            remarks.append(f"In the {age} run it is {result.status}: {result.reason}")
    return remarks


def _notes(old: Run, new: Run, matched: list[tuple[Result, Result]]) -> list[str]:
    notes = [
        *(f"The new run says: {note}" for note in new.notes[:3]),
        *(f"The old run says: {note}" for note in old.notes[:3]),
        *differences(old, new, matched),
    ]
    rest = len(notes) - _MOST_NOTES
    kept = [clipped(note, _LONGEST_NOTE) for note in notes[:_MOST_NOTES]]
    return [*kept, f"There are {rest} more differences."] if rest > 0 else kept
