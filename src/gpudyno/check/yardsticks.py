"""Holding a figure against its siblings' or a baseline's, with allowance for their noise.

A time is better low, and any other figure high. Both become merits here, which are better high.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpudyno.results.model import Health, Metric
from gpudyno.results.text import quantity

SEVERITY: dict[Health, int] = {"pass": 0, "skipped": 1, "warn": 2, "fail": 3}

_FEWEST_FOR_A_SPREAD = 5
_QUARTILES_OF_SPREAD = 3  # about two standard deviations


class Tolerance(NamedTuple):
    """The shares of a yardstick under which a figure warns, and fails."""

    warn: float
    fail: float

    def verdict(self, best_share: float) -> Health:
        return "fail" if best_share < self.fail else "warn" if best_share < self.warn else "pass"


class Yardstick(NamedTuple):
    """What is usual, as a merit. `floor` is the least that noise lets it be."""

    usual: float
    floor: float
    text: str

    def hold(self, metric: Metric, tolerance: Tolerance) -> Health:
        """It fails only if the best that it may be is short of the least that the others may."""
        value, best = merits(metric)
        verdict = tolerance.verdict(best / self.floor if self.floor else math.inf)
        # Noise that could hide a failure is no pass.
        return "warn" if verdict == "pass" and value < tolerance.fail * self.usual else verdict


class Siblings:
    """Figures that should agree. Each is held against the median of the others."""

    def __init__(self, metrics: Iterable[Metric], noun: str = "sibling") -> None:
        ordered = sorted(metrics, key=merit)
        self._yardsticks: list[Yardstick] = []
        if (others := len(ordered) - 1) > 0:
            name = f"its {noun}'s" if others == 1 else f"{others:,} {noun}s' median"
            middle = (others - 1) // 2  # of two others the worse, since the better may be luck
            self._split = merit(ordered[middle])
            self._yardsticks = [_yardstick(ordered, at, name) for at in (middle, middle + 1)]

    def yardstick(self, metric: Metric) -> Yardstick | None:
        """For one of them. None if it is the only one."""
        return self._yardsticks[merit(metric) <= self._split] if self._yardsticks else None


def baseline_yardstick(metrics: Iterable[Metric], name: str = "the baseline's") -> Yardstick:
    """Of one figure or more, for a figure that is not among them."""
    ordered = sorted(metrics, key=merit)
    return _yardstick(ordered, (len(ordered) - 1) // 2, name)


def merit(metric: Metric) -> float:
    return _inverse(metric.value) if metric.unit == "s" else metric.value


def merits(metric: Metric) -> tuple[float, float]:
    """Its merit, and the best that its interval allows."""
    if metric.unit == "s":
        return _inverse(metric.value), _inverse(metric.value if metric.low is None else metric.low)
    return metric.value, metric.value if metric.high is None else metric.high


def worst(verdicts: Iterable[Health]) -> Health:
    return max(verdicts, key=SEVERITY.__getitem__, default="pass")


def _yardstick(ordered: Sequence[Metric], at: int, name: str) -> Yardstick:
    chosen, usual = ordered[at], merit(ordered[at])
    certainties = sorted(map(_certainty, ordered[at:]))
    floor = usual * certainties[(len(certainties) - 1) // 2]
    if len(ordered) >= _FEWEST_FOR_A_SPREAD and usual > 0:
        # The spread is that of the better half, which the faulty ones cannot widen.
        quartile = merit(ordered[(at + len(ordered) - 1) // 2])
        floor *= (usual / quartile) ** _QUARTILES_OF_SPREAD
    return Yardstick(usual, floor, f"{name} {quantity(chosen.value, chosen.unit)}")


def _certainty(metric: Metric) -> float:
    """The worst merit that its interval allows, as a share of its merit."""
    if metric.unit == "s":
        return metric.value / metric.high if metric.high else 1.0
    return metric.low / metric.value if metric.low is not None and metric.value else 1.0


def _inverse(seconds: float) -> float:
    return 1 / max(seconds, 1e-12)
