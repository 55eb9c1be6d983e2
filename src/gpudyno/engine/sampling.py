"""The sampling loop: warm up, then take rounds of one sample for each function."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from gpudyno.devices.protocol import Sample, Timer, Work
from gpudyno.engine.rules import Median
from gpudyno.engine.settings import MAX_SAMPLES, Settings
from gpudyno.errors import NoWorkError
from gpudyno.stats.intervals import median_by_ranks

# How long the gate waits, after 0, 1 and 2 calls that outlasted it. One may be a late JIT or
# a pause of the host. The third shows, in about half a second, a function that synchronizes.
PATIENCES = (0.025, 0.1, 0.4)

_LONGEST_COOLING = 4.0  # a locked clock never recovers
_SHARE_OF_TIMEOUT_FOR_COOLING = 0.25
_SAMPLES_TO_SEE_NO_WORK = 5
_FIRST_CLOCKS = 3


class Clock(Protocol):
    """The `time` module, or a script in tests."""

    def perf_counter(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


Curves = list[list[tuple[float, float]]]


class EnergyProbe(Protocol):
    """The sensors of the device."""

    @property
    def notes(self) -> list[str]:
        """What else they cover."""

    def watching(self) -> AbstractContextManager[Callable[[], Curves]]:
        """Gives a function for each sensor's steps so far: the clock's time, and joules."""


@dataclass(frozen=True)
class Bench:
    """What the functions of one measurement share."""

    timer: Timer
    settings: Settings
    setup: Work | None = None
    check: Work | None = None
    on_progress: Callable[[], None] = lambda: None
    probe: EnergyProbe | None = None
    clock: Clock = time

    def restore_inputs(self) -> None:
        if self.setup:
            self.timer.run(self.setup)

    def check_output(self) -> None:
        if self.check:
            self.timer.run(self.check)


@dataclass
class Series:
    """One function's samples."""

    name: str
    work: Work
    patiences: list[float]  # those that are left; with none, there is no gate
    samples: list[Sample] = field(default_factory=list)
    dropped: int = 0
    outlasted_gate: int = 0
    first_clock_shares: list[float] = field(default_factory=list)  # of dropped samples too
    stopped_by: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def gated(self) -> bool:
        return bool(self.patiences)

    @property
    def patience(self) -> float | None:
        return self.patiences[0] if self.patiences else None

    def elapsed(self) -> list[float]:
        return [sample.elapsed for sample in self.samples]

    def clock_shares(self) -> list[float]:
        return [sample.clock_share for sample in self.samples if sample.clock_share]

    def drop_first(self, count: int) -> None:
        self.dropped += count
        del self.samples[:count]


def sample_once(bench: Bench, series: Series) -> None:
    """One call and no warm-up, for a profiler."""
    bench.restore_inputs()
    series.samples.append(bench.timer.once(series.work))
    bench.check_output()
    series.stopped_by = "run-once"


def warm_up(bench: Bench, series: Series) -> None:
    """Call without the gate, so that compiling and loading can wait for the device."""
    began, limit = bench.clock.perf_counter(), bench.settings.cold_max_warmup_walltime
    for _ in range(bench.settings.cold_warmup_runs):
        bench.restore_inputs()
        bench.timer.run(series.work)
        bench.check_output()
        bench.on_progress()
        if 0 < limit <= bench.clock.perf_counter() - began:
            break


def take_sample(bench: Bench, series: Series) -> Sample:
    """One sample, with less of the gate after each call that outlasts it."""
    while True:
        bench.restore_inputs()
        sample = bench.timer.sample(series.work, series.patience)
        bench.check_output()
        bench.on_progress()
        if sample:
            if sample.clock_share and len(series.first_clock_shares) < _FIRST_CLOCKS:
                series.first_clock_shares.append(sample.clock_share)
            return sample
        series.outlasted_gate += 1
        series.dropped += 1
        del series.patiences[0]


def sample_together(bench: Bench, group: Sequence[Series]) -> None:
    """Fill the series, in step, until their rules agree or a limit is reached."""
    gated = all(series.gated for series in group)
    if not gated or not _Attempt(bench, group).run():
        # Samples with and without the gate measure different things: all start over without it.
        for series in group:
            series.patiences.clear()
            series.drop_first(len(series.samples))
        _Attempt(bench, group).run()
    for series in group:
        _require_work(bench.timer, series)


class _Attempt:
    def __init__(self, bench: Bench, group: Sequence[Series]) -> None:
        self._bench = bench
        self._group = group
        self._settings = bench.settings
        self._rules = [bench.settings.new_rule(bench.timer.resolution) for _ in group]
        self._cooling = _Cooling(bench)
        self._began = bench.clock.perf_counter()

    def run(self) -> bool:
        """Sample to the end. False if a function lost its gate on the way."""
        gated = self._group[0].gated
        order, shuffler = list(enumerate(self._group)), random.Random(0)
        while True:
            shuffler.shuffle(order)  # a fixed order would favour one of the functions
            taken = {index: take_sample(self._bench, series) for index, series in order}
            if any(series.gated != gated for series in self._group):
                return False
            spent = self._bench.clock.perf_counter() - self._began
            late = spent >= self._settings.soft_timeout
            # Without the gate the GPU idles, and a low clock is no sign of throttling.
            if gated and not late and self._cooling.rejects(taken.values()):
                for series in self._group:
                    series.dropped += 1
                continue
            count = self._accept(taken)
            too_few = count < self._settings.min_samples
            unfinished = [i for i, rule in enumerate(self._rules) if too_few or not rule.done()]
            if not unfinished:
                return self._stop(self._settings.rule_name, unfinished)
            late = spent >= self._settings.timeout if too_few else late
            if late or count >= MAX_SAMPLES:
                return self._stop("timeout" if late else "sample-limit", unfinished)

    def _accept(self, taken: dict[int, Sample]) -> int:
        for index, sample in taken.items():
            series = self._group[index]
            series.samples.append(sample)
            self._rules[index].add(sample.elapsed)
            if len(series.samples) == _SAMPLES_TO_SEE_NO_WORK:
                _require_work(self._bench.timer, series)
        return len(self._group[0].samples)

    def _stop(self, reason: str, unfinished: list[int]) -> bool:
        count, wanted = len(self._group[0].samples), self._settings.min_samples
        too_few = [f"There are only {count} samples, short of min-samples {wanted}."] * (
            count < wanted
        )
        cause = "Timed out" if reason == "timeout" else f"Stopped at {MAX_SAMPLES:,} samples"
        for index in unfinished:
            goals = [*too_few, *self._rules[index].unmet()]
            self._group[index].notes += [f"{cause}. {goal}" for goal in goals]
        warming = max(
            (rule.steady_from() or 0 for rule in self._rules if isinstance(rule, Median)), default=0
        )
        for series in self._group:
            series.stopped_by = reason
            series.drop_first(warming)
            series.notes += self._cooling.notes()
        return True


class _Cooling:
    """Drops throttled samples and pauses as nvbench does, but gives up in time to get a result."""

    def __init__(self, bench: Bench) -> None:
        self._clock = bench.clock
        self._threshold = bench.settings.throttle_threshold
        self._delay = bench.settings.throttle_recovery_delay
        self._allowance = min(
            _SHARE_OF_TIMEOUT_FOR_COOLING * bench.settings.soft_timeout, _LONGEST_COOLING
        )
        self._streak = self._rejected = 0
        self._round_began = self._clock.perf_counter()

    def rejects(self, samples: Iterable[Sample]) -> bool:
        throttled = [s for s in samples if s.clock_share and s.clock_share < self._threshold]
        if not throttled or self._allowance <= 0:
            self._streak, self._round_began = 0, self._clock.perf_counter()
            return False
        self._rejected += 1
        self._streak += 1
        if self._streak > 3:
            self._delay += min(1.5 * self._delay, 0.5)
        self._clock.sleep(min(self._delay, self._allowance))
        now = self._clock.perf_counter()
        self._allowance -= now - self._round_began
        self._round_began = now
        return True

    def notes(self) -> list[str]:
        dropped = f"The GPU throttled. Samples dropped while it cooled: {self._rejected}."
        return [dropped] if self._rejected else []


def _require_work(timer: Timer, series: Series) -> None:
    if median_by_ranks(series.elapsed()).value < timer.overhead(gated=series.gated).least_work:
        raise NoWorkError(
            f"{series.name} gave this GPU no work. The function must launch its kernels on each "
            'call. For CPU code pass device="cpu" (-d cpu), and for another GPU pass its index.'
        )
