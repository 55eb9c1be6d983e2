"""The ratio of two separate measurements, with an interval that holds among many."""

import math
from typing import NamedTuple

from gpudyno.stats.intervals import Estimate
from gpudyno.stats.student import quantile

_MISS = 0.05


class Side(NamedTuple):
    """A measurement, 0 <= low <= value <= high, and the degrees of freedom of its 95% interval."""

    value: float
    low: float
    high: float
    degrees: int


def ratio(top: Side, bottom: Side, *, among: int = 1, shared: float = 0.0) -> Estimate:
    """Top over bottom. The intervals of `among` such ratios hold all together at 95%.

    `shared` is an error, beyond their bounds, that adds the same amount to both.
    """
    degrees = _degrees(top, bottom)
    factor = quantile(degrees, _MISS / among) / quantile(degrees, _MISS)  # Bonferroni's
    above, below = _widened(top, factor), _widened(bottom, factor)
    pairs = [(_shifted(above, by), _shifted(below, by)) for by in (-shared, shared)]
    low = min(_least(a, b) for a, b in pairs)
    inverse = min(_least(b, a) for a, b in pairs)
    value = top.value / bottom.value if bottom.value else math.inf
    return Estimate(value, min(low, value), max(1 / inverse if inverse else math.inf, value))


def _degrees(*sides: Side) -> int:
    """Welch's degrees of freedom, in which the wider interval has the greater weight."""
    widths = [(side.high - side.low) / side.value if side.value else math.inf for side in sides]
    if not 0 < max(widths) < math.inf:
        return min(side.degrees for side in sides)
    shares = [(width / max(widths)) ** 2 for width in widths]
    weighted = sum(share**2 / side.degrees for share, side in zip(shares, sides, strict=True))
    return int(sum(shares) ** 2 / weighted + 1e-9)


def _widened(side: Side, factor: float) -> Estimate:
    """The interval widened by a factor. The low end moves by a ratio, to stay above 0."""
    value, low, high, _ = side
    return Estimate(value, low and value * (low / value) ** factor, value + factor * (high - value))


def _shifted(estimate: Estimate, by: float) -> Estimate:
    return Estimate(*(max(number + by, 0.0) for number in estimate))


def _least(top: Estimate, bottom: Estimate) -> float:
    """Fieller's bound: the r at which top - r * bottom equals their margins, added as squares."""
    if not top.low or not 0 < bottom.high < math.inf:
        return 0.0
    # In units of top.value and bottom.high, so that no square overflows.
    down, base = 1 - top.low / top.value, bottom.value / bottom.high
    rest = top.low / top.value * (1 + down)
    divisor = base + math.hypot(down * base, (1 - base) * math.sqrt(rest))
    return rest and top.value / bottom.high * rest / divisor
