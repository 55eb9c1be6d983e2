"""From a metric's two measurements to a verdict, and to what to do about it."""

import math

from gpudyno.results.compare_metrics import Duel
from gpudyno.results.model import Change, Metric, Result
from gpudyno.stats.intervals import Estimate
from gpudyno.stats.ratios import ratio

_NO_BOUND = (
    "A run gives no bound for it, as with one sample, endless noise or a partial sum: "
    "measure it again."
)
_UNRESOLVED = "A time is below the timer's resolution: give each call more work."
_TOO_WIDE = (
    "The interval reaches across the threshold: measure again with a smaller --precision and a "
    "longer --timeout, give each call more work, or raise --threshold."
)
_VARIES = (
    "Separate runs of a job, or of code on a CPU, can differ by more than their intervals: "
    "compare two runs of the old code to see by how much."
)


def ratio_of(duel: Duel, *, among: int) -> Estimate:
    """New over old. Where a run has no bound, it reaches to 0 or to infinity."""
    old, new = duel.sides
    return ratio(new, old, among=among, shared=duel.shared)


def verdict_of(change: Estimate, threshold: float, *, is_rate: bool) -> Change:
    """The whole interval must lie beyond the threshold, or within it."""
    limit = 1 + threshold
    if change.low > limit:
        return "faster" if is_rate else "slower"
    if change.high < 1 / limit:
        return "slower" if is_rate else "faster"
    return "same" if 1 / limit <= change.low and change.high <= limit else "unsure"


def ratio_metrics(change: Estimate) -> dict[str, Metric]:
    """Nothing where the old value is 0."""
    if math.isinf(change.value):
        return {}
    high = None if math.isinf(change.high) else change.high
    return {"ratio": Metric(change.value, "x", change.low if high or change.low else None, high)}


def advice(verdict: Change, duel: Duel, old: Result, new: Result, threshold: float) -> str:
    """Why it is unsure, or what else may have made it slower."""
    if verdict == "unsure":
        if any(result.sampling and result.sampling.below_resolution for result in (old, new)):
            return _UNRESOLVED
        return _NO_BOUND if any(math.isinf(side.high) for side in duel.sides) else _TOO_WIDE
    if verdict != "slower":
        return ""
    before, after = old.metrics.get("clock"), new.metrics.get("clock")
    if before and after and before.value > after.value * (1 + max(threshold, 0.01)) > 0:
        return "The GPU's clock was lower in the new run: look for heat, a power cap or a lock."
    return "" if new.sampling and new.where.device.startswith("gpu:") else _VARIES
