"""Metering a window that may be shorter than a step of the counters."""

from collections.abc import Sequence
from itertools import pairwise

from gpudyno import clock
from gpudyno.energy.accumulator import Accumulator, Estimate
from gpudyno.energy.poller import Poller
from gpudyno.energy.recorder import Recorder
from gpudyno.energy.sensor import Sensor
from gpudyno.energy.steps import LAG, Step, window_energy

_COARSE_PERIOD = 0.01
_PAUSE = 0.0005
_PERIODS_TO_WAIT = 6


class Window:
    """A metered time, from its creation. Each end waits for steps that show the power outside."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._coarse = [
            sensor
            for sensor in sensors
            if sensor.info.joules_per_count and sensor.info.period > _COARSE_PERIOD
        ]
        self._before = _poll_two_steps(self._coarse, after=clock.now() + LAG)
        self._recorder = Recorder(sensors)
        self._start = clock.now()

    def close(self) -> list[Accumulator]:
        """End the window, and give each sensor's readings."""
        end = clock.now()
        accumulators = self._recorder.stop()
        after = _poll_two_steps(self._coarse, after=end + LAG)
        refined = {
            sensor.info.id: _estimate(earlier, later, self._start, end)
            for sensor, earlier, later in zip(self._coarse, self._before, after, strict=True)
        }
        for accumulator in accumulators:
            if not accumulator.flaw and not accumulator.error:
                accumulator.known = refined.get(accumulator.info.id)
        return accumulators


def _poll_two_steps(sensors: Sequence[Sensor], *, after: float) -> list[Poller]:
    pollers = [Poller(sensor, _PAUSE) for sensor in sensors]
    began = clock.now()
    try:
        for poller in pollers:
            deadline = began + _PERIODS_TO_WAIT * poller.accumulator.info.period
            while clock.now() < deadline and sum(s.at >= after for s in poller.steps()) < 2:
                clock.sleep(0.001)
    finally:
        for poller in pollers:
            poller.stop()
    return pollers


def _estimate(before: Poller, after: Poller, start: float, end: float) -> Estimate | None:
    first, second = _absolute(before), _absolute(after)
    if len(first) < 2 or len(second) < 2 or second[0].joules < first[-1].joules:
        return None
    # Nobody watched the last step within the window. Its value is the first that was read after.
    unseen = second[0]._replace(at=2 * second[0].at - second[1].at, joules=_origin(after))
    steps = [*first, *([unseen] if unseen.joules > first[-1].joules + 1e-4 else []), *second]
    if any(a.at >= b.at for a, b in pairwise(steps)):
        return None
    return window_energy(steps, start, end, after.accumulator.info.max_watts)


def _absolute(poller: Poller) -> list[Step]:
    steps = [] if poller.accumulator.flaw else poller.steps()
    return [step._replace(joules=step.joules + _origin(poller)) for step in steps]


def _origin(poller: Poller) -> float:
    first, unit = poller.accumulator.first, poller.accumulator.info.joules_per_count
    return (first.count or 0) * (unit or 0.0) if first else 0.0
