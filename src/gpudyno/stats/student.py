"""Student's t distribution, far into its tails."""

import math
from functools import cache

_HALVINGS = 60


@cache
def quantile(degrees: int, miss: float) -> float:
    """The t that is exceeded, on either side, with the chance `miss`."""
    low, high = 0.0, math.pi / 2
    for _ in range(_HALVINGS):
        angle = (low + high) / 2
        low, high = (angle, high) if _chance_within(angle, degrees) < 1 - miss else (low, angle)
    return math.sqrt(degrees) * math.tan(high)


def _chance_within(angle: float, degrees: int) -> float:
    """The chance that |t| < sqrt(degrees) tan(angle), by a finite sum of cosine powers."""
    is_odd, cosine = degrees % 2 == 1, math.cos(angle)
    term, total = cosine if is_odd else 1.0, 0.0
    for power in range(degrees % 2, degrees - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if is_odd else total
