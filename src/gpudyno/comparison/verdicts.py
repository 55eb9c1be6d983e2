"""From the two measurements of a case to its verdicts."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpudyno.comparison.advice import advice_on
from gpudyno.comparison.cases import CasePair, failure, is_measured
from gpudyno.comparison.differences import setting_changes
from gpudyno.comparison.fastest import ratio_of_fastest
from gpudyno.comparison.kernels import kernel_changes
from gpudyno.comparison.metrics import MetricPair, is_uneven, own_metrics
from gpudyno.comparison.spread import (
    at_worst,
    spread_of,
    waited,
    widened,
)
from gpudyno.comparison.turns import ratio_of_turns
from gpudyno.results.model import Change, Finding, Flag, Metric, Result
from gpudyno.results.ranks import slowest_text
from gpudyno.results.text import sentence
from gpudyno.stats.intervals import Estimate
from gpudyno.stats.ratios import ratio

_MIXED = "The amount of work changed, so its cost and its rate disagree: judge which one counts."
_FEW_LONG_CALLS = "Some calls cost far more than the median, so the mean is compared too."
_LOST = "Only the old run measured it. If that is intended, make the new run the baseline."
_NOT_SELECTED = "The new run's options or nodes left it out."


class _Outcome(NamedTuple):
    metric: MetricPair
    change: Estimate
    verdict: Change


@dataclass(frozen=True)
class Judge:
    """Gives the verdicts of one comparison of two runs."""

    threshold: float
    spread: float | None
    among: int  # how many metrics are compared in all, which widens each interval
    said: Collection[str]  # the changes of settings that the run's own notes tell
    is_left_out: Callable[[Result], bool]  # of the new run, by the user's choice
    names: Mapping[str, str]  # of the runs, under "old" and "new", if they have any

    def results(self, pair: CasePair, metrics: list[MetricPair]) -> Iterator[Result]:
        """The case's verdicts. There are none if neither run measured it."""
        old, new = pair
        if reason := failure(new):
            failed = self._listed(pair, "failed", status="failed", reason=reason)
            failed.settings["failed_before"] = bool(failure(old))
            yield failed
        elif old and new and is_measured(old) and is_measured(new):
            yield from self._judged(old, new, metrics)
            compared = {metric.name for metric in metrics}
            lost, gained = ([n for n in own_metrics(r) if n not in compared] for r in (old, new))
            for name in lost:
                missing = self._listed(pair, "missing", name)
                if not metrics:  # nothing is left to judge the case by
                    missing.flag(Flag.LOST, _LOST)
                yield missing
            yield from (self._listed(pair, "new", name) for name in gained)
        elif is_measured(new):
            yield self._listed(pair, "fixed" if failure(old) else "new")
        elif old and (is_measured(old) or failure(old)):
            missing = self._listed(pair, "missing")
            if new is None and self.is_left_out(old):
                missing.flag(Flag.NOT_SELECTED, _NOT_SELECTED)
            elif is_measured(old):
                missing.flag(Flag.LOST, _LOST)
            yield missing

    def _judged(self, old: Result, new: Result, metrics: list[MetricPair]) -> Iterator[Result]:
        found = [self._outcome(metric, old, new) for metric in metrics]
        outcomes = [one for one in found if not one.metric.is_loop or _adds_to_time(one, found)]
        # Less traffic in less time, or more work at a better rate, may be just what was wanted.
        gains = {metric.is_rate for metric, _, verdict in outcomes if verdict == "faster"}
        work_changed = any(metric.amount_ratio is not None for metric in metrics)
        settings = [sentence(c) for c in setting_changes(old, new) if c not in self.said]
        against = f"the old run, with a threshold of {100 * self.threshold:g}%"
        kernels = kernel_changes(old, new, self.threshold, spread_of(old, new, self.spread))
        for metric, change, verdict in outcomes:
            spread = spread_of(old, new, self.spread, metric.name)
            advice = advice_on(verdict, metric, old, new, spread)
            if work_changed and verdict == "slower" and (not metric.is_rate) in gains:
                verdict, advice = "unsure", _MIXED
            notes = [*_gaps(CasePair(old, new)), *settings]
            if metric.amount_ratio is not None:
                notes.insert(0, f"The declared amount is {metric.amount_ratio:.4g} times the old.")
            if verdict == "slower" and (slowest := slowest_text(new)):
                notes.append(f"The slowest rank of the new run is {slowest}.")
            if metric.name == "time_mean" and is_uneven(old, new):
                notes.insert(0, _FEW_LONG_CALLS)
            yield self._result(
                new,
                verdict=verdict,
                finding=Finding(metric.name, against, advice),
                metrics={"old": metric.old, "new": metric.new, **_ratio_metric(change)},
                notes=notes,
                kernel_changes=kernels if metric is metrics[0] else [],
            )

    def _outcome(self, metric: MetricPair, old: Result, new: Result) -> _Outcome:
        spread = spread_of(old, new, self.spread, metric.name)
        before, after = (
            at_worst(side, is_rate=metric.is_rate) if spread and waited(result) else side
            for side, result in zip(metric.sides, (old, new), strict=True)
        )
        if of_repeats := ratio_of_turns(old, new, metric.name, among=self.among):
            spread = 0.0
        elif not spread:
            of_repeats = ratio_of_fastest(old, new, metric, self.among)
        value, low, high = of_repeats or ratio(
            after, before, among=self.among, shared=metric.shared
        )
        least, most = metric.bias
        biased = Estimate(value, low * least, math.inf if math.isinf(most) else high * most)
        change = widened(biased, spread)
        return _Outcome(metric, change, self._verdict(metric, change))

    def _verdict(self, metric: MetricPair, change: Estimate) -> Change:
        """The whole interval must lie beyond the threshold, or within it."""
        limit = 1 + self.threshold
        if change.low > limit:
            return "faster" if metric.is_rate else "slower"
        if change.high < 1 / limit:
            return "slower" if metric.is_rate else "faster"
        return "same" if 1 / limit <= change.low and change.high <= limit else "unsure"

    def _listed(
        self, pair: CasePair, verdict: Change, name: str | None = None, **fields: Any
    ) -> Result:
        """A verdict without a ratio. It has the values of the named metric, or of the first."""
        sides = {age: side for age, side in pair._asdict().items() if side}
        found = {age: own_metrics(side) for age, side in sides.items()}
        name = name or next((name for metrics in found.values() for name in metrics), None)
        return self._result(
            sides.get("new") or sides["old"],
            verdict=verdict,
            finding=Finding(name),
            metrics={age: metrics[name] for age, metrics in found.items() if name in metrics},
            notes=[] if verdict == "failed" else _gaps(pair),
            **fields,
        )

    def _result(self, case: Result, **fields: Any) -> Result:
        return Result(
            benchmark=case.benchmark,
            kind=case.kind,
            params=dict(case.params),
            pow2_axes=list(case.pow2_axes),
            x_axis=case.x_axis,
            where=case.where,
            settings={"threshold": self.threshold, **self.names},
            **fields,
        )


def _adds_to_time(loop: _Outcome, outcomes: list[_Outcome]) -> bool:
    """Whether a loop surely changed, in a way that the GPU's time did not, or by surely more."""
    alike = [
        change
        for metric, change, verdict in outcomes
        if metric.name in ("time", "time_mean") and verdict == loop.verdict
    ]
    if loop.verdict == "slower":
        return all(loop.change.low > change.high for change in alike)
    return loop.verdict == "faster" and all(loop.change.high < change.low for change in alike)


def _ratio_metric(change: Estimate) -> dict[str, Metric]:
    """The ratio as a result's metric. There is none where the old value is 0."""
    if math.isinf(change.value):
        return {}
    high = None if math.isinf(change.high) else change.high
    return {"ratio": Metric(change.value, "x", change.low if high or change.low else None, high)}


def _gaps(pair: CasePair) -> list[str]:
    """Notes on a side that failed, is incomplete or has a warning of the check."""
    gaps = []
    for age, side in pair._asdict().items():
        if reason := failure(side):
            gaps.append(f"In the {age} run it failed: {reason}")
        elif side and side.reason:
            gaps.append(f"In the {age} run it is {side.status}: {side.reason}")
        elif side and side.verdict == "warn" and side.finding:
            gaps.append(f"In the {age} run the check warns. {side.finding.advice}")
    return gaps
