"""Following sensors from background threads, often enough to see every wrap."""

import random
import threading
from collections.abc import Sequence
from copy import deepcopy
from functools import partial

from gpudyno import clock
from gpudyno.energy.accumulator import Accumulator
from gpudyno.energy.sensor import Sensor
from gpudyno.threads import in_background, join_all

_MEAN_SECONDS_BETWEEN_POWER_READINGS = 0.02
_SECONDS_FOR_A_READING = 5.0


class Recorder:
    """A thread for each sensor, so that a stuck one holds up neither the others nor us."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._stop = threading.Event()
        self._accumulators = [Accumulator(sensor.info) for sensor in sensors]
        started = [threading.Event() for _ in sensors]
        self._threads = [
            in_background(partial(self._follow, *parts))
            for parts in zip(sensors, self._accumulators, started, strict=True)
        ]
        deadline = clock.now() + _SECONDS_FOR_A_READING
        for event in started:
            event.wait(deadline - clock.now())

    def so_far(self) -> list[Accumulator]:
        """A copy of each sensor's readings so far."""
        return deepcopy(self._accumulators)

    def stop(self) -> list[Accumulator]:
        """Take the last readings."""
        self._stop.set()
        return _finished(self._accumulators, self._threads)

    def _follow(self, sensor: Sensor, accumulator: Accumulator, started: threading.Event) -> None:
        # Whole periods apart, so that each point of the trace spans as many of its steps.
        # A read of NVML's counter keeps a CPU busy for 3 to 14 ms, which may be the job's only one.
        interval = max(0.25, 20 * sensor.info.period)
        began = clock.now()
        accumulator.poll(sensor)
        started.set()
        stopped = False
        while not stopped:
            pause = interval - (clock.now() - began) % interval
            if accumulator.needs_power:  # at a fixed rate, it would alias with periodic work
                pause = random.SystemRandom().expovariate(1 / _MEAN_SECONDS_BETWEEN_POWER_READINGS)
            stopped = self._stop.wait(pause)
            accumulator.poll(sensor)


def read_all(sensors: Sequence[Sensor]) -> list[Accumulator]:
    """Read each sensor once, side by side."""
    accumulators = [Accumulator(sensor.info) for sensor in sensors]
    pairs = zip(accumulators, sensors, strict=True)
    return _finished(accumulators, [in_background(partial(a.poll, sensor)) for a, sensor in pairs])


def _finished(
    accumulators: list[Accumulator], threads: list[threading.Thread]
) -> list[Accumulator]:
    join_all(threads, _SECONDS_FOR_A_READING)
    copies = deepcopy(accumulators)  # a stuck thread may yet write to its own
    for accumulator, thread in zip(copies, threads, strict=True):
        if thread.is_alive():
            accumulator.error = "its driver does not answer"
    return copies
