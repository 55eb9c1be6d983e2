"""The sampling loop: it takes rounds of samples until the rules are met or a limit is reached."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gpudyno.clock import Clock
from gpudyno.engine.rules import Median, Rule
from gpudyno.engine.settings import MAX_SAMPLES, Settings

Round = Sequence[Sequence[float]]


class Sampler(Protocol):
    """A source of samples for one or more series: single calls, or batches from a C loop."""

    def take(self, most: int) -> Round | None:
        """Up to `most` new times for each series, as many for all, and as many on every rank.

        None means that the method of sampling has changed, so that the times so far are void.
        """

    def on_any_rank(self, flags: list[bool]) -> Sequence[bool]:
        """For each flag, whether some rank has set it. One process returns its own."""


class Stop(NamedTuple):
    """How the sampling ended."""

    reason: str  # the rule's name, "timeout" or "sample-limit"
    warm_up: int  # how many of the first samples came before the times had settled
    notes: list[list[str]]  # for each series, the goals that it did not reach


def sample_until_done(
    sampler: Sampler,
    rules: Sequence[Rule],
    settings: Settings,
    clock: Clock,
    *,
    fewest: int = 1,
    most: int | None = None,
) -> Stop | None:
    """Sample with a rule for each series. None if the method changed on the way.

    All ranks stop after the same round. Not even the timeout stops it short of `fewest` samples.
    """
    began, count, most = clock.now(), 0, most or MAX_SAMPLES
    while (taken := sampler.take(most - count)) is not None:
        for rule, times in zip(rules, taken, strict=True):
            for seconds in times:
                rule.add(seconds)
        count += len(taken[0])
        if not taken[0] or count < min(fewest, most):
            continue
        too_few = count < min(settings.min_samples, most)
        unfinished = [rule for rule in rules if too_few or not rule.done()]
        timeout = settings.timeout if too_few else settings.soft_timeout
        wants_more, is_late = sampler.on_any_rank(
            [bool(unfinished), clock.now() - began >= timeout]
        )
        if not wants_more:
            return Stop(settings.rule_name, _warm_up(rules), [[] for _ in rules])
        if is_late or count >= most:
            notes = _notes(rules, unfinished, settings, count, is_late)
            return Stop("timeout" if is_late else "sample-limit", _warm_up(rules), notes)
    return None


def _warm_up(rules: Sequence[Rule]) -> int:
    return max((rule.steady_from() or 0 for rule in rules if isinstance(rule, Median)), default=0)


def _notes(
    rules: Sequence[Rule], unfinished: Sequence[Rule], settings: Settings, count: int, is_late: bool
) -> list[list[str]]:
    """For each rule, one note on the goals that it has missed, if there are any."""
    limit = "time limit" if is_late else f"limit of {count:,} samples"
    advice = ["Raise the timeout to sample for longer."] if is_late else []
    goals = []
    if is_late and count < settings.min_samples:
        goals.append(f"It took {count} of the {settings.min_samples} samples that it needs.")
    missed = ([*goals, *rule.unmet()] if rule in unfinished else [] for rule in rules)
    return [
        [" ".join([f"Sampling reached its {limit}.", *own, *advice])] if own else []
        for own in missed
    ]
