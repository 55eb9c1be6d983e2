"""What would settle an unsure verdict, and what may explain a slower one."""

import math

from gpudyno.comparison.metrics import MetricPair
from gpudyno.comparison.spread import ENOUGH_REPEATS, repeats, waited
from gpudyno.comparison.timers import NO_BIAS
from gpudyno.comparison.turns import ran_in_turns
from gpudyno.results.kinds import ENERGY
from gpudyno.results.model import PYTEST_TEST, Change, Result

_NO_BOUND = (
    "One run has no upper bound for this figure, as happens with a single sample, heavy noise "
    "or an incomplete sum: measure it again."
)
_UNRESOLVED = "A time is below the timer's resolution: give each call more work."
_TOO_WIDE = (
    "The interval reaches across the threshold: measure again with more samples, "
    "give each call more work, or raise --threshold."
)
_COARSE_SENSOR = "The sensor's error reaches across the threshold: raise --threshold for energy."
_LOW_CLOCK = "The GPU's clock was lower in the new run: look for heat, a power cap or a lock."
_VARIES = "Single runs of such work can differ by {:g}%: {}."
_TOO_FEW_RUNS = f"Fewer than {ENOUGH_REPEATS} runs cannot show how far such work varies: {{}}."
_REPEAT = "measure each side with --repeats 20"
_TAKE_TURNS = f"use gpudyno run --against, or {_REPEAT}"
_JOIN = f"run each side {ENOUGH_REPEATS} times or more, and join its files with gpudyno show"
_WAITED = f"A rank waited for its core in one of the runs: use idle CPUs, or {_REPEAT}."
_FEW_REPEATS = "The interval reaches across the threshold: {}, or raise --threshold."
_FEW_TURNS = "The turns are too few to tell: raise --budget, or --threshold."
_OTHER_TIMER = (
    "The timer changed between the runs, and the interval allows for that: "
    "measure both with the same timer."
)
_ONLY_A_CEILING = (
    "The timer changed between the runs, and events overstate this work or include the host's "
    "time, so their figure is only a ceiling: measure both with the same timer."
)
_IN_A_LOOP = (
    "A call takes longer in a plain loop, by more than its time on the GPU explains: "
    "look at the host's code, and at waits."
)
_NOTABLE_CLOCK_RATIO = 1.02


def advice_on(verdict: Change, metric: MetricPair, old: Result, new: Result, spread: float) -> str:
    """Why it is unsure, or what else may have made it slower."""
    if verdict == "unsure":
        if any(math.isinf(side.high) for side in metric.sides):
            return _NO_BOUND
        is_energy = metric.new.unit.endswith("J")
        if not is_energy and any(r.sampling and r.sampling.below_resolution for r in (old, new)):
            return _UNRESOLVED
        if metric.bias != NO_BIAS:
            is_open = not metric.bias.least or math.isinf(metric.bias.most)
            return _ONLY_A_CEILING if is_open else _OTHER_TIMER
        if ran_in_turns(new):
            return _FEW_TURNS
        if spread and (waited(old) or waited(new)):
            return _WAITED
        if spread:
            return _on_the_spread(old, new, spread)
        if max(map(repeats, (old, new))) > 1:
            remedy = "take more --repeats" if _is_of_a_sweep(new) else "join more runs"
            return _FEW_REPEATS.format(remedy)
        return _COARSE_SENSOR if is_energy else _TOO_WIDE
    if metric.is_loop:
        return _IN_A_LOOP if verdict == "slower" else ""
    before, after = old.metrics.get("clock"), new.metrics.get("clock")
    is_lower = before and after and before.value > _NOTABLE_CLOCK_RATIO * after.value
    return _LOW_CLOCK if verdict == "slower" and is_lower else ""


def _is_of_a_sweep(result: Result) -> bool:
    """Whether a sweep measured it, and not `energy`, `check` or pytest."""
    return not (result.kind in ENERGY or result.is_judged or PYTEST_TEST in result.settings)


def _on_the_spread(old: Result, new: Result, spread: float) -> str:
    """Only a sweep has --repeats, and only that of a user's file has --against."""
    remedy = _REPEAT if new.kind else _TAKE_TURNS
    if not _is_of_a_sweep(new):
        remedy = _JOIN
    if min(map(repeats, (old, new))) > 1:
        return _TOO_FEW_RUNS.format(remedy)
    return _VARIES.format(100 * spread, remedy)
