"""Whether a series is still on its way somewhere."""

from gpudyno.stats.intervals import Values, median_by_ranks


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
