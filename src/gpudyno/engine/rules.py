"""Stopping rules. Each sees plain times, in seconds, and knows no device."""

import math
import sys
from collections import Counter, deque
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from gpudyno.results.text import quantity
from gpudyno.stats.drift import settled_from
from gpudyno.stats.intervals import mean, median, median_by_ranks
from gpudyno.stats.skew import is_skewed


@runtime_checkable
class Rule(Protocol):
    """Decides when there are samples enough."""

    def add(self, seconds: float) -> None:
        """Take a sample."""

    def done(self) -> bool:
        """Whether to stop. Asked after each sample, once there are `min_samples`."""

    def unmet(self) -> list[str]:
        """A sentence for each goal that is not reached. Asked when time runs out."""


class Grain(NamedTuple):
    """What an instrument's samples can show."""

    resolution: float
    # Ten short samples can agree by luck, and span too little time to show a drift.
    fewest: int = 64
    # A mean so many times the median is the function's own, and not the host's noise.
    skew: float = 1.5
    # Samples that add up to this are enough, even if they are fewer than `fewest`.
    enough_seconds: float = 0.05


class Median:
    """Stops when the median's interval is tight and the samples no longer drift."""

    _PRECISION_OF_A_MEAN = 0.1

    def __init__(self, *, precision: float, grain: Grain, min_samples: int) -> None:
        self._precision = precision
        self._grain = grain
        self._keep = min_samples
        self._times: list[float] = []
        self._total = 0.0
        self._next_look = 0
        self._satisfied = False

    def add(self, seconds: float) -> None:
        self._times.append(seconds)
        self._total += seconds

    def done(self) -> bool:
        count = len(self._times)
        too_few = count < self._grain.fewest and self._total < self._grain.enough_seconds
        if not too_few and count >= self._next_look:
            # Every look is a chance to stop on a lucky streak, and costs a sort.
            self._next_look = count + count // 4
            self._satisfied = not self.unmet()
        return self._satisfied

    def unmet(self) -> list[str]:
        start = self.steady_from()
        estimate, goal = median(self._times[start or 0 :]), self._tolerance()
        goals = ["The calls were still getting faster or slower."] if start is None else []
        if math.isinf(estimate.half_width):
            goals.append("One sample gives no interval.")
        elif estimate.half_width > goal:
            reached, wanted = quantity(estimate.half_width, "s"), quantity(goal, "s")
            goals.append(f"The median's margin is +/-{reached}, and the goal is +/-{wanted}.")
        if self._lacks_a_mean(self._times[start or 0 :]):
            goals.append(
                "Some calls cost far more than the rest, and the mean is not known to 10%."
            )
        return goals

    def steady_from(self) -> int | None:
        """How many of the first samples were still warming up. None if all drift."""
        return settled_from(self._times, tolerance=self._tolerance(), keep=self._keep)

    def _lacks_a_mean(self, times: list[float]) -> bool:
        """More samples either dilute one slow call, or show how often they come."""
        if not is_skewed(times, self._grain.skew, slack=self._grain.resolution):
            return False
        estimate = mean(times)
        return estimate.half_width > self._PRECISION_OF_A_MEAN * estimate.value

    def _tolerance(self) -> float:
        return max(self._precision * median_by_ranks(self._times).value, self._grain.resolution)


class Stdrel:
    """nvbench's default: stops when the noise is low, or has stopped changing."""

    def __init__(self, *, min_time: float, max_noise: float) -> None:
        self._min_time = min_time
        self._max_noise = max_noise
        self._count = 0
        self._total = self._mean = self._squares = 0.0
        self._noises: deque[float] = deque(maxlen=512)
        self._invalid_streak = 0

    def add(self, seconds: float) -> None:
        self._count += 1
        self._total += seconds
        step = seconds - self._mean
        self._mean += step / self._count
        self._squares += step * (seconds - self._mean)
        if self._count < 5:
            return
        if self._mean > 0:
            self._noises.append(math.sqrt(self._squares / (self._count - 1)) / self._mean)
            self._invalid_streak = 0
        else:
            self._invalid_streak += 1

    def done(self) -> bool:
        if self._invalid_streak >= 64:
            return True
        if self._total <= self._min_time or not self._noises or self._invalid_streak:
            return False
        if self._noises[-1] < self._max_noise:
            return True
        if len(self._noises) <= 64 or self._count % 16:
            return False
        noises = np.array(self._noises)
        return bool(noises.std() < 0.05 * noises.mean())

    def unmet(self) -> list[str]:
        goals = []
        if self._total <= self._min_time:
            total, wanted = quantity(self._total, "s"), quantity(self._min_time, "s")
            goals.append(f"The samples add up to {total}, and min-time asks for {wanted}.")
        if not self._noises:
            goals.append("The samples are too few to judge their noise.")
        elif (noise := self._noises[-1]) >= self._max_noise:
            goals.append(f"The noise is {noise:.2%}, and max-noise allows {self._max_noise:.2%}.")
        return goals


class Entropy:
    """nvbench's: stops when new samples bring no more new information."""

    def __init__(self, *, max_angle: float, min_r2: float) -> None:
        self._max_angle = max_angle
        self._min_r2 = min_r2
        self._count = 0
        self._seen: Counter[float] = Counter()
        self._weight = 0.0  # the sum of c log2(c) over the counts c of each distinct time
        self._entropies: deque[float] = deque(maxlen=299)

    def add(self, seconds: float) -> None:
        self._count += 1
        self._seen[seconds] = times = self._seen[seconds] + 1
        if times > 1:
            self._weight += times * math.log2(times) - (times - 1) * math.log2(times - 1)
        self._entropies.append(max(0.0, math.log2(self._count) - self._weight / self._count))

    def done(self) -> bool:
        return self._count % 2 == 0 and not self.unmet()

    def unmet(self) -> list[str]:
        if self._count < 2:
            return ["One sample has no entropy to follow."]
        angle, r2 = self._fit()
        goals = []
        if angle > self._max_angle:
            goals.append(f"The entropy rises at {angle:.3g} degrees, over {self._max_angle}.")
        if r2 < self._min_r2:
            goals.append(f"The entropy fits a line with R^2 {r2:.2f}, under {self._min_r2}.")
        return goals

    def _fit(self) -> tuple[float, float]:
        """The angle in degrees and the R^2 of a line through the recent entropies."""
        y = np.array(self._entropies)
        y -= y.mean()
        x = np.arange(len(y)) - (len(y) - 1) / 2
        slope = (x @ y) / (x @ x)
        flat = (y @ y) / len(y) < sys.float_info.epsilon
        return math.degrees(math.atan(slope)), 1.0 if flat else slope * (x @ y) / (y @ y)


class SampleCount:
    """nvbench's: stops at a fixed number of samples."""

    def __init__(self, *, target_samples: int) -> None:
        self._target = target_samples
        self._count = 0

    def add(self, seconds: float) -> None:
        self._count += 1

    def done(self) -> bool:
        return self._count >= self._target

    def unmet(self) -> list[str]:
        shortfall = f"There are {self._count} samples, and target-samples asks for {self._target}."
        return [] if self.done() else [shortfall]
