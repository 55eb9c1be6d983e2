"""Adding up one sensor's readings, two or a million, and judging how far to trust the sum."""

import math
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct, field

from gpudyno.energy.sensor import Info, Reading, Sensor
from gpudyno.errors import SensorError

MAX_TRACE_POINTS = 1024
SAMPLED_POWER = "sampled power"

_POWER_READING_ERROR = 0.05
_SECONDS_TO_CALL_STILL = 2.0
_LEAP = 10  # times `max_watts`, which for some sensors is a guess


class Estimate(NamedTuple):
    """Joules and their bounds. `flaw` says what they leave out, if anything."""

    joules: float
    low: float
    high: float | None
    seconds: float
    method: str
    flaw: str | None = None


class Trace(Struct):
    """The running sum of joules over time. When full it drops every other point."""

    points: list[tuple[float, float]] = []
    spacing: float = 0.2

    def add(self, at: float, joules: float) -> None:
        if not self.points or at - self.points[-1][0] >= self.spacing:
            self.points.append((at, joules))
        if len(self.points) > MAX_TRACE_POINTS:
            self.points = self.points[::2]
            self.spacing = 0.9 * (at - self.points[0][0]) / len(self.points)


class Accumulator(Struct):
    """The readings of one sensor so far."""

    info: Info
    first: Reading | None = None
    last: Reading | None = None
    error: str | None = None  # of the latest attempt to read
    flaw: str | None = None
    counted: int = 0
    possible_wraps: int = 0
    last_moved_at: float = 0.0
    power_readings: int = 0
    integrated: float = 0.0  # joules
    integrated_squares: float = 0.0
    by_counter: Trace = field(default_factory=Trace)
    by_power: Trace = field(default_factory=Trace)
    known: Estimate | None = None  # where the energy is known better than the readings tell

    def poll(self, sensor: Sensor) -> None:
        """Read the sensor, and add that or the error."""
        try:
            reading = sensor.read()
            if reading.count is None and self.last and self.last.count is not None:
                raise SensorError("its counter became unreadable")
        except SensorError as error:
            self.error = str(error)
        else:
            self.add(reading)

    def add(self, reading: Reading) -> None:
        """Add the next reading."""
        if self.last:
            self._count(self.last, reading)
            self._integrate(self.last, reading)
        else:
            self.first, self.last_moved_at = reading, reading.at
            self.flaw = self.error and f"it could not be read at first: {self.error}"
        self.last, self.error = reading, None
        self.by_counter.add(reading.at, self.counter_joules)
        if not self.counted:
            self.by_power.add(reading.at, self.integrated)

    def start_from(self, reading: Reading) -> None:
        """Add the time since an earlier reading, which another process took."""
        if self.first and reading != self.first:
            gap = Accumulator(self.info)
            gap._count(reading, self.first)
            self.counted += gap.counted
            self.possible_wraps += gap.possible_wraps
            self.first, self.flaw = reading, self.flaw or gap.flaw

    @property
    def counter_joules(self) -> float:
        return self.counted * (self.info.joules_per_count or 0.0)

    @property
    def needs_power(self) -> bool:
        """Whether it has power, and no counter or one that has not moved when it should have."""
        if not self.first or not self.last or self.last.watts is None or self.counted:
            return False
        return self.last.count is None or self.last.at - self.first.at > 3 * self.info.period

    @property
    def is_silent(self) -> bool:
        """Whether it is a second die that has only ever read zero."""
        counts = [reading and reading.count for reading in (self.first, self.last)]
        return self.info.may_be_silent and counts == [0, 0]

    def power_trace(self) -> list[tuple[float, float]]:
        """Pairs of the seconds from the start, and the mean watts since the pair before."""
        points = (self.by_counter if self.counted else self.by_power).points
        return [
            (end - points[0][0], (after - before) / (end - start))
            for (start, before), (end, after) in pairwise(points)
        ]

    def estimate(self) -> Estimate:
        """The energy between the first and last readings. Raises SensorError if it is unknown."""
        if self.known:
            return self.known
        first, last = self.first, self.last
        if not first or not last or first == last:
            raise SensorError(self.error or "it was read only once")
        seconds = _device_seconds(first, last) or last.at - first.at
        flaw = self.flaw or (self.error and f"it could not be read to the end: {self.error}")
        if self.counted:
            return self._by_counter(first, last, seconds, flaw)
        if self.flaw and last.count is not None:
            raise SensorError(self.flaw)
        if self.needs_power and self.integrated and self._power_was_followed(last.at - first.at):
            return self._by_power(last.at - first.at, flaw)
        if last.count is None:
            raise SensorError(
                "it has power but no energy counter, so only `gpudyno energy -- CMD` "
                "or an EnergyMeter can follow it"
            )
        if seconds <= 3 * self.info.period:
            raise SensorError(f"{seconds:.2g} s is shorter than its counter resolves")
        raise SensorError(f"its counter is frozen at {last.count}")

    def _count(self, before: Reading, after: Reading) -> None:
        if before.count is None or after.count is None or not self.info.joules_per_count:
            return
        info, step = self.info, after.count - before.count
        device_seconds = _device_seconds(before, after, forward_only=False)
        seconds = max(after.at - before.at, device_seconds or 0.0) + info.period
        most = info.max_watts * seconds / self.info.joules_per_count
        # A counter may also just fall, which is no wrap unless it was near its end.
        if step < 0 and info.wrap and step + info.wrap <= max(most, info.wrap / 16):
            step += info.wrap
        if step < 0 or (self.flaw and step > most):  # after a fall, it may leap back
            self.flaw = (
                self.flaw or f"its counter went backwards, from {before.count} to {after.count}"
            )
        elif step > _LEAP * most and (device_seconds or 0.0) >= 0:
            self.flaw = f"its counter leapt from {before.count} to {after.count}, beyond its power"
        elif (device_seconds or 0.0) < 0:
            self.flaw = "its clock went backwards, as after a reset of the device"
        elif step:
            self.counted, self.last_moved_at = self.counted + step, after.at
            if info.wrap:
                self.possible_wraps += max(0, int((most - step) // info.wrap))
        elif self.counted and after.at - self.last_moved_at > _SECONDS_TO_CALL_STILL:
            self.flaw = self.flaw or "its counter stood still for a time"

    def _integrate(self, before: Reading, after: Reading) -> None:
        if before.watts is not None and after.watts is not None:
            half = (after.at - before.at) / 2
            self.power_readings += 1
            self.integrated += (before.watts + after.watts) * half
            self.integrated_squares += (before.watts**2 + after.watts**2) * half

    def _power_was_followed(self, seconds: float) -> bool:
        return seconds <= 0.5 * self.power_readings and self.power_readings > 1

    def _by_counter(
        self, first: Reading, last: Reading, seconds: float, flaw: str | None
    ) -> Estimate:
        info, joules = self.info, self.counter_joules
        unit = info.joules_per_count or 0.0
        slack = info.period * info.max_watts + unit  # each reading is up to a period old
        high = None if flaw else joules + slack + self.possible_wraps * (info.wrap or 0) * unit
        if not flaw and self.possible_wraps:
            flaw = (
                f"its counter may have wrapped up to {self.possible_wraps} more times unseen, "
                "which `gpudyno energy -- CMD` would follow"
            )
        least_watts = min(first.watts or 0.0, last.watts or 0.0)
        if not flaw and self.power_readings == 1 and joules + slack < least_watts * seconds / 4:
            flaw, high = (
                f"its counter seems to have restarted: its power reads {least_watts:.0f} W",
                None,
            )
        return Estimate(joules, max(joules - slack, 0.0), high, seconds, "counter", flaw)

    def _by_power(self, seconds: float, flaw: str | None) -> Estimate:
        mean = self.integrated / seconds
        deviation = math.sqrt(max(self.integrated_squares / seconds - mean**2, 0.0))
        updates = max(min(self.power_readings, seconds / self.info.period), 1)
        error = (2 * deviation / math.sqrt(updates) + _POWER_READING_ERROR * mean) * seconds
        if seconds < 3 * self.info.period:  # the readings may all be from before the start
            low, high = 0.0, self.info.max_watts * seconds
        else:
            low, high = max(self.integrated - error, 0.0), self.integrated + error
        return Estimate(self.integrated, low, high, seconds, SAMPLED_POWER, flaw)


def _device_seconds(before: Reading, after: Reading, *, forward_only: bool = True) -> float | None:
    start, end = before.device_seconds, after.device_seconds
    if start is None or end is None or before.device_clock != after.device_clock:
        return None
    return None if forward_only and end <= start else end - start
