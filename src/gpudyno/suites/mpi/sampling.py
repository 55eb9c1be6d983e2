"""Batches of samples from the C loop, for the engine's sampling loop, and how each one starts."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudyno import clock as host_clock
from gpudyno.comm.control import ControlComm
from gpudyno.comm.library import MPI
from gpudyno.comm.replay.tape import VOTE, Tape, Times, take_batch
from gpudyno.engine.metrics import Array
from gpudyno.engine.rules import Grain, SampleCount
from gpudyno.engine.sampling import Round, Stop, sample_until_done
from gpudyno.engine.settings import Settings
from gpudyno.stats.drift import slow_start
from gpudyno.suites.mpi.benchmark import Benchmark, has_one_result
from gpudyno.suites.mpi.options import FEWEST_SAMPLES
from gpudyno.suites.mpi.summary import Scale, Timing
from gpudyno.suites.mpi.world import World

_SECONDS_IN_A_BATCH, _SAMPLES_IN_A_BATCH = 0.05, 1024
_WARM_UP_ROUNDS, _WARM_UP_SECONDS = 100, 0.002
# Libraries connect and register memory during their first calls, which may be slow and yet agree.
_ROUNDS_BEFORE_CONVERGING = 32
_STREAK = 32  # brief samples after one barrier
_RECEIVES = {"MPI_Recv", "MPI_Irecv"}
_SHORTEST_LEAD, _LONGEST_LEAD = 4e-6, 2e-3  # from the last rank's arrival to the shared start
_TRIAL_ROUNDS = _TRIES_AT_THE_LONGEST = 8
_WORST_CLOCK_ERROR = 1e-4


class Samples(NamedTuple):
    """The elapsed seconds of iterations, of which all ranks have as many, and how they ended."""

    elapsed: Array
    dropped: int
    stop: Stop
    off_core: float  # the share of the time in which the worst rank did not run


@dataclass
class _Batches:
    """The engine's sampler for one tape. Its round is a batch."""

    take_batch: Callable[[int], Array | None]
    scale: Scale
    control: ControlComm
    elapsed: list[float] = field(default_factory=list)

    def take(self, most: int) -> Round | None:
        if (batch := self.take_batch(min(most, _SAMPLES_IN_A_BATCH))) is None:
            return None
        self.elapsed += batch.tolist()
        return [self.scale.samples(batch).tolist()]

    def on_any_rank(self, flags: list[bool]) -> Sequence[bool]:
        return list(map(bool, self.control.maximum(flags)))


class Sampler:
    """Takes the samples of one case. All ranks of the benchmark call its methods together.

    A sample starts after a barrier, and the clients' times count. Under `Timing.MAX` it is the
    maximum over the ranks, and starts at one moment on the shared clock where that is possible.
    """

    def __init__(self, world: World, benchmark: Benchmark, fewest: int = FEWEST_SAMPLES) -> None:
        self.world, self.benchmark, self._fewest = world, benchmark, fewest
        self.control = world.group_for(type(benchmark)).control
        self.rounds = 0  # the iterations so far, timed or not
        self.start, self.clock_error = "barrier", 0.0
        self.why_no_clock: str | None = None
        self._lead, self._misses, self._trial = _SHORTEST_LEAD, 0, True
        calls: list[Any] = [("Allreduce", MPI.IN_PLACE, VOTE, MPI.MAX)]
        if not has_one_result(type(benchmark)):  # each server tells its client that it waits
            self.start = "handshake"
            calls.append(("Send" if benchmark.is_server else "Recv", None, benchmark.peer, 1))
        elif benchmark.timing is Timing.MAX and world.is_oversubscribed:
            self.why_no_clock = "ranks share cores"
        elif benchmark.timing is Timing.MAX:
            self.start, self._clock = "clock", world.group_for(type(benchmark)).clock
        self._barrier = self.control.tape(*calls)

    def warm_up(self, tape: Tape, settings: Settings, samples: int) -> None:
        """Run for a moment, or for as many iterations as the settings ask."""
        began, limit = host_clock.now(), settings.cold_max_warmup_walltime
        most = min(1 + samples // 2, _WARM_UP_ROUNDS)
        self._counted(take_batch(self._barrier, tape, most=most, seconds=_WARM_UP_SECONDS))
        while (most := settings.cold_warmup_runs - self.rounds) > 0:
            if self.control.maximum([0 < limit <= host_clock.now() - began])[0]:
                break
            self._counted(take_batch(self._barrier, tape, most=most, seconds=_SECONDS_IN_A_BATCH))

    def sample(self, tape: Tape, settings: Settings, most: int, scale: Scale) -> Samples:
        """Up to `most` samples, without those that were still warming up."""
        began, busy, rounds = host_clock.now(), time.thread_time(), self.rounds
        take = partial(self._batch, tape, min(_SECONDS_IN_A_BATCH, settings.timeout))
        batches = _Batches(take, scale, self.control)
        while not (stop := self._fill(batches, settings, most)):
            batches.elapsed.clear()  # they started in another way, and so measure another thing
        elapsed = np.array(batches.elapsed[stop.warm_up :])
        spent, busy = host_clock.now() - began, time.thread_time() - busy
        (off_core,) = self.control.maximum([(spent - busy) / max(spent, _SECONDS_IN_A_BATCH)])
        return Samples(elapsed, self.rounds - rounds - len(elapsed), stop, off_core)

    def _fill(self, batches: _Batches, settings: Settings, most: int) -> Stop | None:
        deadline = host_clock.now() + settings.timeout
        wanted = _ROUNDS_BEFORE_CONVERGING - self.rounds
        # A rank's rare pauses are the host's, so no skew counts.
        grain = Grain(batches.scale.resolution, wanted, skew=math.inf, enough_seconds=math.inf)
        has_no_say = self.benchmark.is_server  # its own times are no result
        rule = SampleCount(target_samples=1) if has_no_say else settings.new_rule(grain)
        stop = sample_until_done(
            batches, [rule], settings, host_clock, fewest=self._fewest, most=most
        )
        if not stop:
            return None
        own = 0 if has_no_say else max(stop.warm_up, slow_start(batches.elapsed))
        warm_up = int(self.control.maximum([own])[0])
        if warm_up and stop.reason not in ("median", "timeout"):  # the count was the goal
            rest = replace(settings, timeout=deadline - host_clock.now())
            rule = SampleCount(target_samples=warm_up)
            if not (more := sample_until_done(batches, [rule], rest, host_clock, most=warm_up)):
                return None
            stop = Stop("timeout", 0, [[]]) if more.reason == "timeout" else stop
        return stop._replace(warm_up=warm_up)

    def _batch(self, tape: Tape, seconds: float, most: int) -> Array | None:
        if self.start == "clock":
            return self._batch_on_the_clock(tape, seconds, most)
        streak = _STREAK if self._is_own_handshake(tape) else 1
        times = take_batch(self._barrier, tape, most=most, seconds=seconds, streak=streak)
        elapsed = self._counted(times)
        return self.control.maximum(elapsed) if self.benchmark.timing is Timing.MAX else elapsed

    def _is_own_handshake(self, tape: Tape) -> bool:
        """Whether every iteration ends as the barrier does: the server answers the client."""
        if self.start != "handshake":
            return False
        if self.benchmark.is_server:  # one that never waits for the client would run ahead
            suits = tape.calls[-1:] == ["MPI_Send"] and not _RECEIVES.isdisjoint(tape.calls)
        else:
            suits = tape.calls[-1:] == ["MPI_Recv"]
        return not self.control.maximum([not suits])[0]

    def _counted(self, times: Times) -> Array:
        self.rounds += len(times.began)
        self.world.on_progress()
        return (times.ended - times.began) * 1e-9

    def _batch_on_the_clock(self, tape: Tape, seconds: float, most: int) -> Array | None:
        """The samples that all ranks began on time. None if they must start from the barrier."""
        self._clock.synchronize()
        most = min(most, _TRIAL_ROUNDS) if self._trial else most
        start = self._clock.model, self._lead
        times = take_batch(self._barrier, tape, most=most, seconds=seconds, start=start)
        own = self._counted(times), (times.began - times.due) * 1e-9
        error, *rest = self.control.maximum(np.concatenate([[self._clock.error()], *own]))
        elapsed, lateness = np.reshape(rest, (2, -1))
        on_time = lateness <= 1e-7 + 2 * self.world.timer_cost  # the spin sees it only so late
        self.clock_error = max(self.clock_error, error)
        self._lengthen_lead(late=int(np.count_nonzero(~on_time)), of=len(on_time))
        if error > _WORST_CLOCK_ERROR:
            self.why_no_clock = "the ranks could not agree on the time"
        elif self._misses >= _TRIES_AT_THE_LONGEST:
            self.why_no_clock = "ranks kept arriving late"
        else:
            return np.asarray(elapsed[on_time])
        self.start = "barrier"
        return None

    def _lengthen_lead(self, *, late: int, of: int) -> None:
        self._trial = 2 * late > of
        if self._lead >= _LONGEST_LEAD:
            self._misses = self._misses + late if self._trial else 0
        if late:
            self._lead = min(self._lead * (4 if self._trial else 2), _LONGEST_LEAD)
