"""Energy in a window, from a counter that moves in steps of about 100 ms."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gpudyno.energy.accumulator import Estimate

# A GPU's power reaches its counter up to about this much later.
LAG = 0.04

# Steps differ this much under a steady load: little at rest, and more at the power cap. A short
# window needs the narrow test, since a burst within it would hide under the wide one.
_STEADY_IN_A_SHORT_WINDOW = 0.05
_STEADY_IN_A_LONG_WINDOW = 0.15
_STEP_NOISE = 0.03


class Poll(NamedTuple):
    """A reading, which was taken at some time between `began` and `ended`."""

    began: float
    ended: float
    joules: float


class Step(NamedTuple):
    """The counter moved to `joules` within `slack` of `at`."""

    at: float
    joules: float
    slack: float


def steps_of(polls: Sequence[Poll], period: float) -> list[Step]:
    """The times at which the counter moved. If they are a period apart, all are narrowed."""
    moves = [(a.began, b.ended, b.joules) for a, b in pairwise(polls) if b.joules != a.joules]
    if not moves:
        return []
    earliest = max(after - number * period for number, (after, _, _) in enumerate(moves))
    latest = min(before - number * period for number, (_, before, _) in enumerate(moves))
    if earliest <= latest:
        moves = [
            (earliest + n * period, latest + n * period, move[2]) for n, move in enumerate(moves)
        ]
    return [
        Step((after + before) / 2, joules, (before - after) / 2) for after, before, joules in moves
    ]


def window_energy(
    steps: Sequence[Step], start: float, end: float, max_watts: float
) -> Estimate | None:
    """The energy in a window. None without two steps before it, and two from LAG after it."""
    times = [step.at for step in steps]
    head, closing = bisect_right(times, start) - 1, bisect_left(times, end + LAG)
    if head < 1 or closing + 1 >= len(steps):
        return None
    tail = bisect_right(times, end) - 1

    def watts(index: int) -> float:
        return (steps[index + 1].joules - steps[index].joules) / (times[index + 1] - times[index])

    def interpolated_at(moment: float, index: int) -> float:
        return steps[index].joules + (moment - times[index]) * watts(index)

    period, before, after = times[closing + 1] - times[closing], watts(head - 1), watts(closing)
    opening = steps[head].joules + (start - times[head]) * before
    subtracted = steps[closing].joules - (times[closing] - end) * after - opening
    if end - start < period:
        # A burst lifts its steps above those on both sides. Anything less is the load's own wander.
        ceiling = (1 + _STEADY_IN_A_SHORT_WINDOW) * max(before, after)
        steady = all(watts(index) <= ceiling for index in range(head, closing))
        interpolated = interpolated_at(end, tail) - interpolated_at(start, head)
    else:
        changes = (abs(watts(index) - after) for index in range(tail, closing))
        steady = max(changes) <= _STEADY_IN_A_LONG_WINDOW * after
        interpolated = interpolated_at(end, tail) - opening

    slack = max(steps[head].slack, steps[closing].slack)
    outside = (start - times[head]) * before + (times[closing] - end) * after
    error = (_STEP_NOISE + slack / period) * outside + slack * (before + after)
    if steady:  # a small burst may still hide in the noise
        low, high = sorted([interpolated, subtracted])
        joules, method = interpolated, "counter, interpolated between its steps"
    else:
        low = high = joules = subtracted
        method = "counter's enclosing steps, less the power outside"
    # Keeps noise out of a tiny window. A burst of milliseconds can pass the highest steady power.
    most = 2 * max_watts * (end - start)
    joules, low, high = (min(max(j, 0.0), most) for j in (joules, low - error, high + error))
    return Estimate(joules, low, high, end - start, method)
