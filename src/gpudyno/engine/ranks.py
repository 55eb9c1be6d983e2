"""What a measurement across ranks adds to its result: each rank's own, and how they started."""

from statistics import median

import numpy as np
from msgspec.structs import replace

from gpudyno.engine.bench import Bench, Series
from gpudyno.engine.doubts import Doubt, widen
from gpudyno.engine.summary import summarize
from gpudyno.results.model import Launch, Metric, Result, Where
from gpudyno.results.ranks import slowest_rank

_NOTABLE_SHARE = 0.05


def where_of(size: int, host: str) -> Where:
    """Of a result for so many ranks, the first of which is on that host."""
    return Where(host, f"ranks:0-{size - 1}")


def add_ranks(bench: Bench, series: Series, result: Result) -> None:
    """Among ranks, turn the result into the group's. Its kernels are the slowest rank's."""
    if not (lockstep := bench.lockstep):
        return
    group = lockstep.group
    own = summarize(bench, series.of_this_rank(), result.where)
    own.status, own.reason, own.cause = result.status, result.reason, result.cause
    own.notes = [note for note in own.notes if note not in result.notes]
    brief = replace(own, settings={}, samples={"time": own.samples["time"]}, timeline=[])
    result.ranks = group.exchange("result", brief, Result)
    result.where = where_of(group.size, group.hosts[0])
    slowest = slowest_rank(result)
    assert slowest is not None, "every rank has a time"
    timeline = own.timeline if group.rank == slowest else []
    result.timeline = group.exchange("timeline", timeline, list[Launch])[slowest]
    result.kernels = result.ranks[slowest].kernels
    if group.start_matters and lockstep.start_skews:
        _allow_for_skew(result, median(lockstep.start_skews[-len(series.samples) :]))


def _allow_for_skew(result: Result, skew: float) -> None:
    """A rank that starts early may wait for a late one, but the last to start waits for none."""
    result.metrics["start_skew"] = Metric(skew, "s")
    times = np.array([one.samples["time"] for one in result.ranks])
    waiting = min(skew, float(np.median(np.ptp(times, axis=0))))
    widen(result, Doubt(None, below=waiting))
    if waiting > _NOTABLE_SHARE * result.metrics["time"].value:
        result.notes.append(
            "The ranks could not start at one moment. If they wait for each other, the time "
            "includes some of start_skew, and its interval allows for that."
        )
