"""Comparing a figure with its siblings' or a baseline's, with allowance for the noise of both.

Siblings are results of one check that healthy hardware would make alike. All comparisons are of
speeds, which are better high: a rate is its own speed, and a time's speed is its inverse.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpudyno.results.model import Health, Metric
from gpudyno.results.text import quantity

_BEST_FIRST = ("pass", "skipped", "warn", "fail")
_FEWEST_FOR_A_SPREAD = 5
_QUARTILES_OF_SPREAD = 3  # about two standard deviations


class Tolerance(NamedTuple):
    """The shares of a reference under which a figure warns, and fails."""

    warn: float
    fail: float

    def verdict(self, share: float) -> Health:
        return "fail" if share < self.fail else "warn" if share < self.warn else "pass"


class Reference(NamedTuple):
    """The speed that a figure should have, and the lowest that noise allows that speed to be."""

    usual: float
    lowest: float
    text: str

    def verdict(self, figure: Metric, tolerance: Tolerance) -> Health:
        """A figure fails only if it is too slow even at the favourable end of its interval."""
        verdict = tolerance.verdict(best_speed(figure) / self.lowest if self.lowest else math.inf)
        is_saved_by_noise = verdict == "pass" and speed(figure) < tolerance.fail * self.usual
        return "warn" if is_saved_by_noise else verdict


class Siblings:
    """Figures that should agree. The reference of each is the median of the others."""

    def __init__(self, figures: Iterable[Metric], noun: str = "sibling") -> None:
        ordered = sorted(figures, key=speed)
        self._references: list[Reference] = []
        if (others := len(ordered) - 1) > 0:
            name = f"its {noun}'s" if others == 1 else f"{others:,} {noun}s' median"
            middle = (others - 1) // 2  # of two others the slower, since the faster may be luck
            self._split = speed(ordered[middle])
            self._references = [_reference(ordered, at, name) for at in (middle, middle + 1)]

    def reference(self, figure: Metric) -> Reference | None:
        """The reference for one of the figures, or None if it is the only one."""
        if not self._references:
            return None
        lower, upper = self._references
        return upper if speed(figure) <= self._split else lower


def median_of(figures: Iterable[Metric], name: str = "the baseline's") -> Reference | None:
    """The reference for a figure that is not among these, or None if there are none."""
    ordered = sorted(figures, key=speed)
    return _reference(ordered, (len(ordered) - 1) // 2, name) if ordered else None


def speed(figure: Metric) -> float:
    return _inverse(figure.value) if figure.unit == "s" else figure.value


def best_speed(figure: Metric) -> float:
    """The highest speed that the figure's interval allows."""
    if figure.unit == "s":
        return _inverse(figure.value if figure.low is None else figure.low)
    return figure.value if figure.high is None else figure.high


def worst(verdicts: Iterable[Health]) -> Health:
    return max(verdicts, key=_BEST_FIRST.index, default="pass")


def _reference(ordered: Sequence[Metric], at: int, name: str) -> Reference:
    chosen, usual = ordered[at], speed(ordered[at])
    certainties = sorted(map(_certainty, ordered[at:]))
    lowest = usual * certainties[(len(certainties) - 1) // 2]
    if len(ordered) >= _FEWEST_FOR_A_SPREAD and usual > 0:
        # The spread is that of the faster half, which the faulty ones cannot widen.
        quartile = speed(ordered[(at + len(ordered) - 1) // 2])
        lowest *= (usual / quartile) ** _QUARTILES_OF_SPREAD
    return Reference(usual, lowest, f"{name} {quantity(chosen.value, chosen.unit)}")


def _certainty(figure: Metric) -> float:
    """The lowest speed that the figure's interval allows, as a share of its speed."""
    if figure.unit == "s":
        return figure.value / figure.high if figure.high else 1.0
    return figure.low / figure.value if figure.low is not None and figure.value else 1.0


def _inverse(seconds: float) -> float:
    return 1 / max(seconds, 1e-12)
