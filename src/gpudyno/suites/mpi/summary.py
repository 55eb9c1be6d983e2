"""From elapsed times to a result: the four timing modes, rates, and the overlap ratio."""

import math
from enum import Enum
from itertools import product
from typing import NamedTuple

import numpy as np

from gpudyno.engine import metrics
from gpudyno.engine.metrics import Array, Throughput
from gpudyno.engine.notes import below_resolution
from gpudyno.results.model import Metric, Result, Sampling
from gpudyno.stats.intervals import Estimate, median

_LEAST_SHARE_OF_COMPUTE = 0.75  # under 1, as a server that computes has a head start


class Timing(Enum):
    """Which part of an iteration a sample is."""

    HALF = "half round trip"
    FULL = "full"
    MINUS_ACK = "full minus ack"
    MAX = "maximum over ranks"


class Amounts(NamedTuple):
    """What one operation does. An iteration holds `repeats` of them, and its time is shared out."""

    bytes: int | None = None
    items: int | None = None
    bus_factor: float | None = None
    repeats: int = 1


class Scale(NamedTuple):
    """How elapsed seconds become samples."""

    timing: Timing
    timer_cost: float
    ack_latency: float = 0.0
    repeats: int = 1

    @property
    def divisor(self) -> int:
        return self.repeats * (2 if self.timing is Timing.HALF else 1)

    @property
    def resolution(self) -> float:
        """Half of the timer's cost per sample, as how much hides behind the work is unknown."""
        return self.timer_cost / 2 / self.divisor

    def samples(self, elapsed: Array) -> Array:
        return np.maximum(elapsed - self.timer_cost - self.ack_latency, 0.0) / self.divisor

    def time(self, elapsed: Array) -> Estimate:
        value, low, high = median(self.samples(elapsed))
        return Estimate(value, low - self.resolution, high + self.resolution)


def add_times(result: Result, elapsed: Array, scale: Scale, dropped: int = 0) -> None:
    """Add the samples and their metrics."""
    samples, time = scale.samples(elapsed), scale.time(elapsed)
    unresolved = time.value < scale.resolution
    result.samples = {"time": [round(sample, 13) for sample in samples.tolist()]}
    result.sampling = Sampling(
        count=len(samples), dropped=dropped, below_resolution=unresolved, timer="replay"
    )
    result.metrics |= {
        "time": metrics.metric(time),
        **metrics.spread("time", samples, error=scale.resolution),
        "time_min": Metric(samples.min(), "s"),
        "timer_overhead": Metric(scale.timer_cost, "s"),
    }
    if scale.timing is Timing.MINUS_ACK:
        result.metrics["ack_latency"] = Metric(scale.ack_latency, "s")
    if unresolved:
        result.notes.append(below_resolution(scale.resolution))


def add_rates(result: Result, amounts: Amounts) -> None:
    """Add the amounts over the time and over the energy, and the bus bandwidth."""
    metrics.add_rates(result, Throughput(amounts.items or None, amounts.bytes or None), None)
    if amounts.bus_factor and (rate := result.metrics.get("bytes_per_second")):
        result.metrics["bus_bytes_per_second"] = rate.scaled(amounts.bus_factor, rate.unit)


def add_overlap(result: Result, elapsed: Array, alone: Array, scale: Scale, compute: float) -> None:
    """Add the overlap ratio. `alone` has the elapsed times without the computation."""
    # An ack hides behind computation as the message does, so it stays in both times.
    scale = scale._replace(ack_latency=0.0)
    both, communication = scale.time(elapsed), scale.time(alone)
    result.metrics["comm_time"] = metrics.metric(communication)
    if communication.value < scale.resolution:
        result.notes.append("There is no overlap ratio, as the communication is too short to time.")
        return
    if both.value < _LEAST_SHARE_OF_COMPUTE * compute:
        result.notes.append("There is no overlap ratio, as the time does not hold the computation.")
        return
    result.metrics["overlap_ratio"] = overlap_ratio(both, communication, compute)


def overlap_ratio(both: Estimate, communication: Estimate, compute: float) -> Metric:
    """The ratio is 0 where the shorter hides behind the longer, and 1 where they take turns."""

    def ratio(total: float, alone: float) -> float:
        return (total - max(alone, compute)) / min(alone, compute)

    value = ratio(both.value, communication.value)
    if communication.low <= 0 or math.isinf(both.high + communication.high):
        return Metric(value, "x")
    corners = [ratio(total, alone) for total, alone in product(both, communication)]
    return Metric(value, "x", min(corners), max(corners))
