"""The timers of several ranks as one, whose every reading is the slowest rank's.

The engine decides each call from what its timer and its clock say. All ranks hear the same from
this one, so they make the same calls in every phase, and a function may hold collectives.
"""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean, median_high
from typing import Any, Generic, NamedTuple, TypeVar

from gpudyno import clock
from gpudyno.comm.group import Group
from gpudyno.devices.protocol import Overhead, Sample, Timer, Work, at_once
from gpudyno.devices.trace import Trace
from gpudyno.engine.verify.verified import Verified
from gpudyno.errors import TraceError, UsageError

T = TypeVar("T")

_REMEMBERED_DELAYS = 7
_MARGIN, _LEAST_LEAD = 1.5, 20e-6
_SECONDS_OF_SPINNING = 2e-3
_LONGEST_CALL_TO_WARM = 1e-3  # cold caches add up to 10 us


class _Traits(NamedTuple):
    queues_work: bool
    traces: bool
    trace_obstacle: str | None
    tick: float
    resolution: float
    nominal_clock: float | None


class _Report(NamedTuple, Generic[T]):
    """One rank's part in a timed step. Moments are on rank 0's clock."""

    reading: T | None
    trace_fault: str | None
    ready: float
    began: float
    clock_error: float


class Lockstep:
    """A Timer and a Clock for the engine. `timer` is this rank's own."""

    def __init__(self, timer: Timer, group: Group, setup: Work | None) -> None:
        self.timer, self.group, self._setup = timer, group, setup
        self._short_works: set[int] = set()  # the ids of functions
        self._coin = random.Random(0)  # the same on all ranks
        self._last_run = 0.0  # the slowest rank's seconds in the last untimed call
        own = _Traits(*(getattr(timer, name) for name in _Traits._fields))
        traits = group.exchange("timer", own, _Traits)
        if len({one.queues_work for one in traits}) > 1:
            on_cpu = [rank for rank, one in enumerate(traits) if not one.queues_work]
            raise UsageError(f"{group.name(on_cpu)} would time the CPU, and the others a GPU")
        self.queues_work, self.flushes = timer.queues_work, timer.flushes
        self.traces = all(one.traces for one in traits)
        self.trace_obstacle = next(filter(None, (one.trace_obstacle for one in traits)), None)
        self.tick = max(one.tick for one in traits)
        self.resolution = max(one.resolution for one in traits)
        self.nominal_clock = traits[0].nominal_clock
        self.start_skews: list[float] = []  # of each sample, at most
        # For each kind of step, how long after an exchange the last rank was ready to start.
        self._delays: dict[Hashable, deque[float]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED_DELAYS)
        )

    def now(self) -> float:
        """Rank 0's time when the ranks last met."""
        return self.group.time

    def sleep(self, seconds: float, /) -> None:
        clock.sleep(seconds)
        self._meet("sleep")

    def run(self, work: Work) -> object:
        began = clock.now()
        result = self.timer.run(work)
        self._last_run = max(self.group.exchange("run", clock.now() - began, float))
        return result

    def once(self, work: Work) -> Sample:
        self._meet("once")
        own = self.timer.once(work)
        return _slowest(self.group.exchange("once", own, Sample), own)

    def sample(
        self,
        work: Work,
        gate_timeout: float | None,
        *,
        traced: bool = False,
        grace: float = 0.0,
        start: Work = at_once,
    ) -> Sample | None:
        own = None

        def take(start: Work, lead: float) -> Sample | None:
            nonlocal own
            timeout = gate_timeout and gate_timeout + lead
            own = self.timer.sample(work, timeout, traced=traced, grace=grace, start=start)
            return own and own.without_details()

        def warm_caches() -> None:
            """The ranks' messages have cooled the CPU's, as nothing does in one process."""
            if id(work) in self._short_works:
                work()
                if self._setup:
                    self._setup()

        # Timing only every second call would miss, or always hit, the slow call of an even period.
        if self._coin.getrandbits(1):
            warm_caches()
        kind = "sample", id(work), bool(gate_timeout), traced, grace
        reports = self._start_together(kind, take, _Report[Sample], warm_caches)
        if not reports or not own:
            return None
        if not own.aligned:
            starts = [report.began for report in reports]
            error = max(report.clock_error for report in reports)
            self.start_skews.append(max(starts) - min(starts) + 2 * error)
        sample = _slowest([report.reading for report in reports if report.reading], own)
        # Warming repeats the setup too, and must end before the common start.
        seconds = sample.elapsed + (self._last_run if self._setup else 0.0)
        is_short = not self.queues_work and seconds < _LONGEST_CALL_TO_WARM
        if is_short and not isinstance(work, Verified):  # whose inputs are for one call
            self._short_works.add(id(work))
        else:
            self._short_works.discard(id(work))
        return sample

    def batch(
        self, work: Work, calls: int, gate_timeout: float | None, start: Work = at_once
    ) -> float | None:
        def take(start: Work, lead: float) -> float | None:
            return self.timer.batch(work, calls, gate_timeout and gate_timeout + lead, start)

        return self._longest(("batch", id(work), calls), take, rehearse=bool(gate_timeout))

    def loop(self, work: Work, calls: int, start: Work = at_once) -> float:
        seconds = self._longest("loop", lambda start, _: self.timer.loop(work, calls, start))
        assert seconds is not None, "only a gate gives up"
        return seconds

    def rest(self, seconds: float) -> None:
        self.timer.rest(seconds)
        self._meet("rest")

    def recover(self) -> None:
        self.timer.recover()
        self._meet("recover")

    def is_shared(self) -> bool:
        return any(self.group.exchange("shared", self.timer.is_shared(), bool))

    def batch_limit(self, probe: Sample) -> int:
        return self.timer.batch_limit(probe)

    def overhead(self, *, gated: bool) -> Overhead:
        """The ranks' mean, with an error that covers them all."""
        each = self.group.exchange("overhead", self.timer.overhead(gated=gated), Overhead)
        value = fmean(one.value for one in each)
        shares = [one.idle_clock_share for one in each if one.idle_clock_share]
        return Overhead(
            value,
            error=max(one.error + abs(one.value - value) for one in each),
            idle=fmean(one.idle for one in each),
            least_work=max(one.least_work for one in each),
            idle_clock_share=min(shares, default=None),
            least_error=max(one.least_error for one in each),
        )

    def _meet(self, step: str) -> None:
        self.group.exchange(step, None, None)

    def _longest(
        self, kind: Hashable, take: Callable[[Work, float], float | None], *, rehearse: bool = False
    ) -> float | None:
        """A rehearsal shows how long the ranks take to queue their calls."""
        is_new = rehearse and kind not in self._delays
        if is_new and not self._start_together(kind, take, _Report[float]):
            return None
        reports = self._start_together(kind, take, _Report[float])
        return max((report.reading or 0.0 for report in reports), default=None)

    def _start_together(
        self,
        kind: Hashable,
        take: Callable[[Work, float], T | None],
        report_type: Any,
        prepare: Work = lambda: None,
    ) -> list[_Report[T]]:
        """Have all ranks begin at one moment. No reports if a gate gave up on any.

        The moment is fixed beforehand, so nothing is sent while a gate is shut.
        """
        group = self.group
        self._meet("start")
        group.read_clocks()
        delays = self._delays.get(kind) or [0.0]
        met, lead = group.time, _MARGIN * median_high(delays) + _LEAST_LEAD
        ready = began = met

        def start() -> None:
            nonlocal ready, began
            due = met + lead - group.clock_offset
            ready = (now := clock.now()) + group.clock_offset
            if due - now > _SECONDS_OF_SPINNING:
                clock.sleep(due - now - _SECONDS_OF_SPINNING)
            awake = clock.now()
            prepare()
            ready += clock.now() - awake
            while (now := clock.now()) < due:
                pass
            began = now + group.clock_offset

        reading = fault = None
        try:
            reading = take(start, lead)
        except TraceError as error:
            fault = str(error)
        own = _Report(reading, fault, ready, began, group.clock_error)
        reports = group.exchange("reading", own, report_type)
        if fault := next(filter(None, (report.trace_fault for report in reports)), None):
            raise TraceError(fault)
        if any(report.reading is None for report in reports):
            return []
        self._delays[kind].append(max(report.ready for report in reports) - met)
        return reports


def _slowest(samples: Sequence[Sample], own: Sample) -> Sample:
    traces = [sample.trace for sample in samples if sample.trace]
    return Sample(
        elapsed=max(sample.elapsed for sample in samples),
        host=max(sample.host for sample in samples),
        clock_share=min((one.clock_share for one in samples if one.clock_share), default=None),
        strayed=any(sample.strayed for sample in samples),
        gated=own.gated,
        trace=_longest_trace(traces) if traces else None,
        left_thread=any(sample.left_thread for sample in samples),
        peak_memory=max(sample.peak_memory or 0 for sample in samples) or None,
        own=own,
    )


def _longest_trace(traces: Sequence[Trace]) -> Trace:
    return max(traces, key=lambda trace: trace.span)._replace(
        launches=max(trace.launches for trace in traces),
        last_start=max(trace.last_start for trace in traces),
        late=any(trace.late for trace in traces),
        uses_other_gpus=any(trace.uses_other_gpus for trace in traces),
    )
