"""What a GPU did for one call, from a profiler's record of each kernel, copy and memset."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpudyno.errors import TraceError

TICK = 32e-9  # of the records' clock
MOST_IN_A_TIMELINE = 1000

_GATE, _STAMP = "gpudyno_gate", "gpudyno_stamp"
BETWEEN_SAMPLES = {
    "gpudyno_displace",
    "gpudyno_flush",
    "gpudyno_empty",
    "gpudyno_watch",
}
_OUR_KERNELS = {_GATE, _STAMP, *BETWEEN_SAMPLES}


class Shape(NamedTuple):
    """How a kernel was launched."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    registers: int
    shared_memory: int


class Activity(NamedTuple):
    """A kernel, a copy or a memset. Times are in seconds, from any origin."""

    start: float
    end: float
    name: str
    kind: Literal["kernel", "copy", "memset"]
    device: int
    stream: int
    shape: Shape | None = None

    @property
    def duration(self) -> float:
        return self.end - self.start


class Total(NamedTuple):
    """The activities of one name in one call."""

    launches: int
    seconds: float
    longest: Activity


class Trace(NamedTuple):
    """One call's work on the timer's GPU."""

    span: float  # from the first start to the last end
    kernel_time: float
    launches: int
    totals: dict[str, Total]
    timeline: list[Activity]
    last_start: float = 0.0  # after the gate opened
    strayed: bool = False  # it ended on another stream than the timer's
    late: bool = False  # some work fell outside the sample, so another thread launched it
    uses_other_gpus: bool = False

    def without_details(self) -> "Trace":
        return self._replace(totals={}, timeline=[])


def trace_of(activities: Sequence[Activity]) -> Trace:
    """One sample's trace, from all records since the last. They include its gate and stamp."""
    gate, stamp = _only(activities, _GATE), _only(activities, _STAMP)
    theirs = [one for one in activities if one.name not in _OUR_KERNELS]
    here = [one for one in theirs if one.device == gate.device]
    work = [one for one in here if gate.end <= one.start + TICK and one.end <= stamp.end]
    late, uses_other_gpus = len(work) < len(here), len(here) < len(theirs)
    if not work:
        return Trace(0.0, 0.0, 0, {}, [], late=late, uses_other_gpus=uses_other_gpus)
    work.sort(key=lambda one: one.start)
    last = max(work, key=lambda one: one.end)
    totals = _totals(work)
    return Trace(
        span=last.end - work[0].start,
        kernel_time=sum(total.seconds for total in totals.values()),
        launches=len(work),
        totals=totals,
        timeline=work[:MOST_IN_A_TIMELINE],
        last_start=work[-1].start - gate.end,
        strayed=last.stream != gate.stream,
        late=late,
        uses_other_gpus=uses_other_gpus,
    )


def _only(activities: Sequence[Activity], name: str) -> Activity:
    found = [one for one in activities if one.name == name]
    if len(found) != 1:
        raise TraceError("CUPTI's records lack kernels that ran, so another tool may take them")
    return found[0]


def _totals(work: Sequence[Activity]) -> dict[str, Total]:
    by_name: dict[str, list[Activity]] = {}
    for one in work:
        by_name.setdefault(one.name, []).append(one)
    return {
        name: Total(
            len(own), sum(one.duration for one in own), max(own, key=lambda one: one.duration)
        )
        for name, own in by_name.items()
    }
