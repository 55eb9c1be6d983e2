"""Taking samples in batches: how each sample starts, and when the ranks agree to stop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpudyno.comm.clock import SharedClock
from gpudyno.comm.control import ControlComm
from gpudyno.comm.library import MPI
from gpudyno.comm.replay.recorded_calls import Comm
from gpudyno.comm.replay.recorder import Recorder
from gpudyno.comm.replay.stand_ins import Buffer
from gpudyno.comm.replay.tape import Barrier, Tape, Times, new_vote, take_batch
from gpudyno.engine.metrics import Array
from gpudyno.engine.rules import Grain, Median
from gpudyno.engine.settings import Settings
from gpudyno.suites.mpi.options import FEWEST_SAMPLES

_SECONDS_IN_A_BATCH = 0.05
_WARM_UP_ROUNDS, _WARM_UP_SECONDS = 100, 0.002
_FEWEST_FOR_THE_RULE = 4
_STREAK = 32
_RECEIVES = {"MPI_Recv", "MPI_Irecv"}
_NARROWEST_WINDOW, _WIDEST_WINDOW = 4e-6, 2e-3
_TRIAL_ROUNDS = _TRIES_AT_THE_WIDEST = 8
_WORST_CLOCK_ERROR = 1e-4


def _vote_barrier(control: ControlComm, peer: int | None, is_server: bool) -> Barrier:
    """All ranks vote, which is also a barrier. Then each server tells its client that it waits."""
    vote, recorder = new_vote(), Recorder()
    comm = Comm("control", control.comm, recorder)
    comm.Allreduce(MPI.IN_PLACE, Buffer("vote", vote), MPI.MAX)
    if peer is not None:
        (comm.Send if is_server else comm.Recv)(None, peer, 1)
    return Barrier(recorder.tape(), vote)


class Limits(NamedTuple):
    """`precise` lets the median's stopping rule end it sooner."""

    iterations: int
    seconds: float
    precise: bool


@dataclass
class Samples:
    """Elapsed seconds. They are equal in number on all ranks."""

    elapsed: Array = field(default_factory=lambda: np.empty(0))
    dropped: int = 0
    stopped_by: str = ""
    off_core: float = 0.0  # the share of the time in which the worst rank did not run


class Sampler:
    """Starts each sample right after the barrier. All ranks call its methods together.

    With `slowest`, a sample is the maximum over the ranks. Otherwise the clients' times count.
    """

    def __init__(
        self,
        control: ControlComm,
        on_progress: Callable[[], None],
        *,
        peer: int | None = None,
        is_server: bool = False,
        slowest: bool = False,
    ) -> None:
        self._control, self._on_progress, self._slowest = control, on_progress, slowest
        self._barrier = _vote_barrier(control, peer, is_server)
        self._is_server = is_server
        self.start = "barrier" if peer is None else "handshake"
        self.rounds = 0

    def warm_up(self, tape: Tape, iterations: int) -> None:
        most = min(1 + iterations // 2, _WARM_UP_ROUNDS)
        times = take_batch(self._barrier, tape, least=1, most=most, seconds=_WARM_UP_SECONDS)
        self._counted(times)

    def take(self, tape: Tape, limits: Limits) -> Samples:
        samples, began, rounds = Samples(), time.monotonic(), self.rounds
        busy = time.thread_time()
        grain = Grain(resolution=0.0, skew=math.inf)  # a rank's rare pauses are the host's
        rule = Median(precision=Settings.precision, grain=grain, min_samples=Settings.min_samples)
        while not samples.stopped_by:
            seconds = min(_SECONDS_IN_A_BATCH, limits.seconds)
            batch = self._batch(tape, limits.iterations - len(samples.elapsed), seconds)
            if batch is None:  # samples that started in different ways measure different things
                return self.take(tape, limits)
            samples.elapsed = np.concatenate([samples.elapsed, batch])
            count, spent = len(samples.elapsed), time.monotonic() - began
            if count >= limits.iterations:
                samples.stopped_by = "iterations"
                break
            for sample in batch.tolist():
                rule.add(sample)
            may_stop = limits.precise and count >= _FEWEST_FOR_THE_RULE and spent >= seconds
            wants_more = not self._is_server and not (may_stop and rule.done())
            is_late, wanted = self._control.maximum([spent >= limits.seconds, wants_more])
            if not wanted:
                samples.stopped_by = "median"
            elif is_late and count >= FEWEST_SAMPLES:
                samples.stopped_by = "timeout"
        samples.dropped = self.rounds - rounds - len(samples.elapsed)
        spent, busy = time.monotonic() - began, time.thread_time() - busy
        samples.off_core = self._control.maximum(
            [(spent - busy) / max(spent, _SECONDS_IN_A_BATCH)]
        )[0]
        return samples

    def _batch(self, tape: Tape, most: int, seconds: float) -> Array | None:
        streak = _STREAK if self._is_own_handshake(tape) else 1
        times = take_batch(self._barrier, tape, least=1, most=most, seconds=seconds, streak=streak)
        elapsed = self._counted(times)
        return self._control.maximum(elapsed) if self._slowest else elapsed

    def _is_own_handshake(self, tape: Tape) -> bool:
        """Whether every iteration ends as the barrier does: the server answers the client."""
        if self.start != "handshake":
            return False
        if self._is_server:  # one that never waits for the client would run ahead
            suits = tape.calls[-1:] == ["MPI_Send"] and not _RECEIVES.isdisjoint(tape.calls)
        else:
            suits = tape.calls[-1:] == ["MPI_Recv"]
        return not self._control.maximum([not suits])[0]

    def _counted(self, times: Times) -> Array:
        self.rounds += len(times.began)
        self._on_progress()
        return (times.ended - times.began) * 1e-9


class ClockSampler(Sampler):
    """Starts each sample at one moment on the shared clock, or else falls back on the barrier."""

    def __init__(
        self,
        control: ControlComm,
        on_progress: Callable[[], None],
        clock: SharedClock,
        timer_cost: float,
    ) -> None:
        super().__init__(control, on_progress, slowest=True)
        self.start, self._clock = "clock", clock
        self._tolerance = 1e-7 + 2 * timer_cost  # the spin sees the moment only so late
        self._window = _NARROWEST_WINDOW
        self._misses = 0
        self._trial = True
        self.clock_error = 0.0
        self.gave_up: str | None = None

    def _batch(self, tape: Tape, most: int, seconds: float) -> Array | None:
        if self.gave_up:
            return super()._batch(tape, most, seconds)
        self._clock.synchronize()
        times = take_batch(
            self._barrier,
            tape,
            least=1,
            most=min(most, _TRIAL_ROUNDS) if self._trial else most,
            seconds=seconds,
            window=self._window,
            model=self._clock.model,
        )
        own = self._counted(times), (times.began - times.due) * 1e-9
        error, *rest = self._control.maximum(np.concatenate([[self._clock.error()], *own]))
        elapsed, lateness = np.reshape(rest, (2, -1))
        on_time = lateness <= self._tolerance
        self.clock_error = max(self.clock_error, error)
        self._adapt(late=int(np.count_nonzero(~on_time)), of=len(on_time))
        if error > _WORST_CLOCK_ERROR:
            self.gave_up = "the ranks could not agree on the time"
        if self.gave_up:
            self.start = "barrier"
            return None
        return np.asarray(elapsed[on_time])

    def _adapt(self, *, late: int, of: int) -> None:
        self._trial = 2 * late > of
        if self._window >= _WIDEST_WINDOW:
            self._misses = self._misses + late if self._trial else 0
        if self._misses >= _TRIES_AT_THE_WIDEST:
            self.gave_up = "ranks kept arriving late"
        if late:
            self._window = min(self._window * (4 if self._trial else 2), _WIDEST_WINDOW)
