"""What the parts of one measurement share: its timer and settings, and each function's samples."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from gpudyno import clock as host_clock
from gpudyno.clock import Clock
from gpudyno.comm.group import Group
from gpudyno.devices.frameworks import wait_for
from gpudyno.devices.protocol import Sample, Timer, Work
from gpudyno.devices.trace import Trace
from gpudyno.engine.lazy import require_done
from gpudyno.engine.lockstep import Lockstep
from gpudyno.engine.settings import Settings

T = TypeVar("T")

# How long the gate waits, after 0, 1 and 2 calls that outlasted it. One may be a late JIT or
# a pause of the host. The third shows, in about half a second, a function that synchronizes.
GATE_TIMEOUTS = (0.025, 0.1, 0.4)

DETAILED_TRACES = 256  # older ones keep only their sums, which bounds the memory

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
    clock: Clock = host_clock
    lockstep: Lockstep | None = None  # among ranks, it is the timer and the clock too
    ranks_share_device: bool = False

    def on_ranks(self, group: Group, *, share_device: bool = False) -> "Bench":
        """The same, for a measurement that all ranks of the group take together."""
        lockstep = Lockstep(self.timer, group, self.setup)
        return replace(
            self, timer=lockstep, clock=lockstep, lockstep=lockstep, ranks_share_device=share_device
        )

    def exchange(self, step: str, value: T, kind: Any) -> list[T]:
        """Every rank's value, for a decision that does not follow from the timer and the clock."""
        return self.lockstep.group.exchange(step, value, kind) if self.lockstep else [value]

    def run(self, work: Work) -> object:
        """Call a user's function without timing it, and wait for all its work."""
        result = self.timer.run(work)
        require_done(result)
        wait_for(result)
        return result

    def restore_inputs(self) -> None:
        if self.setup:
            self.run(self.setup)

    def check_output(self) -> None:
        if self.check:
            self.timer.run(self.check)


@dataclass
class Series:
    """One function's samples. `samples` give its time, and `others` are of the other instrument."""

    name: str
    work: Work
    gate_timeouts: list[float]  # those that are left; with none, there is no gate
    traced: bool = False  # CUPTI's records give its time, and not the events
    launches: int = 0  # in one call, as far as records show
    trace_fault: str | None = None
    grace: float = 0.0  # how long after its return its threads may still launch
    late_calls: int = 0  # whose threads launched later than that
    samples: list[Sample] = field(default_factory=list)
    others: list[Sample] = field(default_factory=list)
    peak_memory: int | None = None
    dropped: int = 0
    first_clock_shares: list[float] = field(default_factory=list)  # of dropped samples too
    uneven: bool = False
    stopped_by: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def gated(self) -> bool:
        return bool(self.gate_timeouts)

    @property
    def gate_timeout(self) -> float | None:
        return self.gate_timeouts[0] if self.gate_timeouts else None

    @property
    def method(self) -> tuple[object, ...]:
        """Samples measure the same thing only while this stays the same."""
        return self.gated, self.traced, self.late_calls

    @property
    def includes_host_time(self) -> bool:
        """Without the gate, only the record of a lone kernel is free of it."""
        return not self.gated and not (self.traced and self.launches == 1)

    @property
    def traced_samples(self) -> list[Sample]:
        return self.samples if self.traced else self.others

    @property
    def untraced_samples(self) -> list[Sample]:
        return self.others if self.traced else self.samples

    def traces(self) -> list[Trace]:
        """The newest, which have their details."""
        return [one.trace for one in self.traced_samples[-DETAILED_TRACES:] if one.trace]

    def seconds(self) -> list[float]:
        return [sample.seconds for sample in self.samples]

    def clock_shares(self) -> list[float]:
        return [sample.clock_share for sample in self.samples if sample.clock_share]

    def add(self, sample: Sample) -> None:
        self.samples.append(sample)
        oldest = len(self.samples) - DETAILED_TRACES - 1
        if oldest >= 0 and self.samples[oldest].trace:
            self.samples[oldest] = self.samples[oldest].without_details()

    def of_this_rank(self) -> "Series":
        """The same calls as this rank alone saw them."""
        samples, others = ([one.own or one for one in part] for part in (self.samples, self.others))
        peaks = (sample.peak_memory for sample in [*others, *samples])
        return replace(
            self,
            samples=samples,
            others=others,
            notes=[],
            peak_memory=next(filter(None, peaks), None),
        )

    def drop_first(self, count: int) -> None:
        self.dropped += count
        del self.samples[:count]
