"""Whether a series is still on its way somewhere."""

from gpudyno.stats.intervals import Values, median_by_ranks

_CLEARLY_ABOVE = 1.05  # times the median, which holds even where a busy host delays many values
_FEWEST_IN_A_ROW = 5  # fewer are often above it by chance


def drift(values: Values) -> float:
    """The move from the first third to the last, or 0 where noise can explain it."""
    third = len(values) // 3
    if third < 3:
        return 0.0
    early, late = median_by_ranks(values[:third]), median_by_ranks(values[-third:])
    overlap = early.low <= late.high and late.low <= early.high
    return 0.0 if overlap else late.value - early.value


def settled_from(values: Values, *, tolerance: float, keep: int) -> int | None:
    """Where the steady part begins, of at least `keep` values. None while it still drifts."""
    count = len(values)
    starts = [0, *(start for start in (count // 4, count // 2) if count - start >= keep)]
    return next((start for start in starts if abs(drift(values[start:])) <= tolerance), None)


def slow_start(values: Values) -> int:
    """How many of the first values are all clearly above the last ones, whatever their share."""
    ceiling = _CLEARLY_ABOVE * median_by_ranks(values[-max(len(values) // 4, 3) :]).value
    count = next(index for index, value in enumerate(values) if value <= ceiling)
    return count if count >= _FEWEST_IN_A_ROW else 0
