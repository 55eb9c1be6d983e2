"""How far two times of the same work can differ, where CUPTI took one and events the other."""

import math
from typing import NamedTuple

from gpudyno.engine.instruments import STRETCH_PER_LAUNCH
from gpudyno.results.model import Result


class _Limit(NamedTuple):
    """An error of so many seconds, or of a share of the time if that is more."""

    seconds: float
    share: float

    def at(self, time: float) -> float:
        return max(self.seconds, self.share * time)


# How far events read from CUPTI's figure on an H100.
_FOR_KERNELS = _Limit(0.7e-6, 0.01)
_HIGH_FOR_COPIES = _Limit(10e-6, 0.05)
_LOW_FOR_MEMSETS = _Limit(1.5e-6, 0.01)
# The most that CUPTI adds to a launch: on the GPU as it traces, and on the host once attached.
_ON_THE_GPU, _ON_THE_HOST = 1.5 * STRETCH_PER_LAUNCH, 2e-6
_USUAL_EVENT_COST = 3e-6  # for nvbench's files, which do not give it
_EVENT_COST_DOUBT = 1e-6


class Bias(NamedTuple):
    """The least and the most by which a figure must be multiplied to undo the timers' part."""

    least: float = 1.0
    most: float = 1.0

    def inverse(self) -> "Bias":
        return Bias(1 / self.most, 1 / self.least if self.least else math.inf)


NO_BIAS = Bias()


def timer_of(result: Result) -> str:
    """The result's timer. A file that names none is from before CUPTI's, or is nvbench's."""
    if result.sampling and result.sampling.timer:
        return result.sampling.timer
    return "events" if result.is_on_gpu else "host"


def timers_differ(old: Result, new: Result) -> bool:
    """Whether CUPTI timed one, and events the other."""
    return {timer_of(old), timer_of(new)} == {"cupti", "events"}


def ratio_bias(old: Result, new: Result, name: str) -> Bias:
    """The bias of new over old, for `time`, `time_mean` or `event_time`."""
    top, bottom = _bias(new, old, name), _bias(old, new, name).inverse()
    return Bias(top.least * bottom.least, top.most * bottom.most)


def _bias(result: Result, other: Result, name: str) -> Bias:
    time = result.metrics[name].value
    too_high, too_low = _attaching_cost(result, other), 0.0
    if timers_differ(result, other):
        if timer_of(result) == "cupti":
            too_high += _tracing_cost(result, other, name)
        elif _includes_host_time(result) or _overstates(result, traced=other):
            too_high = math.inf
        elif name != "event_time":  # which events gave on both sides
            too_high += _high_limit(other).at(time)
            too_low = _low_limit(other).at(time)
    if not (too_high or too_low):
        return NO_BIAS
    if time <= 0:  # no factor makes it the other timer's figure
        return Bias(0.0, math.inf)
    return Bias(max(1 - too_high / time, 0.0), 1 + too_low / time)


def _attaching_cost(result: Result, other: Result) -> float:
    """What CUPTI added to a time that includes the host's, and did not add to the other."""
    if _includes_host_time(result) and result.kernels and not other.kernels:
        return _ON_THE_HOST * _launches(result)
    return 0.0


def _tracing_cost(traced: Result, events: Result, name: str) -> float:
    """The most seconds that tracing added, by lengthening the gaps between launches."""
    if name != "event_time":
        return _ON_THE_GPU * (_launches(traced) - 1)
    return math.inf if _overstates(events, traced) else _ON_THE_GPU * _launches(traced)


def _overstates(events: Result, traced: Result) -> bool:
    """Whether events read far too much for this work, as for JAX's. The traced run has both."""
    time, by_events = traced.metrics["time"], traced.metrics.get("event_time")
    cost = events.metrics.get("timer_overhead")
    if by_events is None:
        return False
    excess = by_events.value - time.value - (cost.value if cost else _USUAL_EVENT_COST)
    return excess > _high_limit(traced).at(time.value) + _EVENT_COST_DOUBT


def _high_limit(traced: Result) -> _Limit:
    return _HIGH_FOR_COPIES if any(k.kind == "copy" for k in traced.kernels) else _FOR_KERNELS


def _low_limit(traced: Result) -> _Limit:
    return _LOW_FOR_MEMSETS if any(k.kind == "memset" for k in traced.kernels) else _FOR_KERNELS


def _launches(result: Result) -> float:
    return max(sum(kernel.count for kernel in result.kernels), 1)


def _includes_host_time(result: Result) -> bool:
    return bool(result.sampling and result.sampling.includes_host_time)
