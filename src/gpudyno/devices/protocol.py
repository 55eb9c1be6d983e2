"""What the engine needs of a device. All times are in seconds."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from gpudyno.results.model import Gpu

Work = Callable[[], object]


class Sample(NamedTuple):
    """One reading of the timer, with its own cost still in it."""

    elapsed: float
    host: float
    clock_share: float | None = None  # the clock meanwhile, as a share of the nominal one
    strayed: bool = False  # the work ended on another stream than the timer's


class Overhead(NamedTuple):
    """What the timer adds to a reading."""

    value: float
    error: float
    idle: float  # the reading of a function that does nothing
    least_work: float  # a reading below this holds no work for the device
    idle_clock_share: float | None = None  # the clock between the samples


class Timer(Protocol):
    """Times calls on one device. `patience` is how long a gate may stay shut; None is no gate."""

    @property
    def queues_work(self) -> bool:
        """Whether calls return before their work is done, so that a gate can hold it back."""

    @property
    def flushes(self) -> bool:
        """Whether each sample starts with a cold cache."""

    @property
    def tick(self) -> float:
        """The step of its clock."""

    @property
    def resolution(self) -> float:
        """The shortest time that it can vouch for."""

    @property
    def nominal_clock(self) -> float | None:
        """The device's clock in Hz, where samples report a share of it."""

    def run(self, work: Work) -> None:
        """Call without timing, and wait for the device."""

    def once(self, work: Work) -> Sample:
        """Time one call with as little around it as can be, for a profiler to watch."""

    def sample(self, work: Work, patience: float | None) -> Sample | None:
        """Time one call alone. None if the gate ran out of patience."""

    def batch(self, work: Work, calls: int, patience: float | None) -> float | None:
        """Time calls back to back, warm. None if the gate ran out of patience."""

    def batch_limit(self, probe: Sample) -> int:
        """How many such calls are sure to fit in one batch."""

    def overhead(self, *, gated: bool) -> Overhead:
        """The timer's cost, as measured between the samples of that kind so far."""


class Device(Protocol):
    """Something to measure on."""

    @property
    def label(self) -> str:
        """`cpu` or `gpu:N`."""

    @property
    def gpu(self) -> Gpu | None:
        """Its entry in the result file."""

    @property
    def versions(self) -> dict[str, str]:
        """The versions of its driver."""

    def selected(self) -> AbstractContextManager[object]:
        """Make it the current device, for the user's framework too."""

    def timer(self, *, stream: object, flush: bool) -> AbstractContextManager[Timer]:
        """A timer for one measurement."""

    def synchronize(self) -> None:
        """Wait for all its work. Raises MeasurementError if that work has ruined it."""
