"""Turning event readings into samples, and measuring what the events themselves cost."""

from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any

from gpudyno.devices.cuda.driver import check, cu
from gpudyno.devices.cuda.rig import Reading, Rig
from gpudyno.devices.protocol import Overhead, Sample, Work
from gpudyno.stats.intervals import median_by_ranks

_EVENT_RESOLUTION = 0.5e-6  # as CUDA documents it

# An empty kernel adds 1.4 to 1.9 us to a pair of events. Part of that is the kernel's own
# duration, which must stay in `time`, and events cannot tell how much. This share was fitted to
# CUPTI's records on Hopper; its error goes into every interval.
_OWN_SHARE = 0.4
_OWN_SHARE_ERROR = 0.2

_FIRST_REFERENCES = 6
_SAMPLES_PER_REFERENCE = 8
_REFERENCE_PATIENCE = 0.4

_QUEUED_LAUNCHES = 512  # the driver blocks at about twice as many
_FASTEST_LAUNCH_ON_HOST = 1.5e-6
_FASTEST_LAUNCH_ON_GPU = 1e-6


@dataclass
class _References:
    """Readings of no work and of an empty kernel, taken between the samples."""

    idle: list[float] = field(default_factory=list)
    kernel: list[float] = field(default_factory=list)
    clock_shares: list[float] = field(default_factory=list)
    samples: int = 0

    def due(self) -> bool:
        return len(self.idle) < _FIRST_REFERENCES + self.samples // _SAMPLES_PER_REFERENCE


class CudaTimer:
    queues_work = True

    def __init__(self, rig: Rig, stream: Any, *, flush: bool) -> None:
        self._rig = rig
        self._stream = stream
        self._gated, self._ungated = _References(), _References()
        self._event_cost = 0.0
        self.flushes = flush
        self.tick = rig.tick
        self.resolution = max(_EVENT_RESOLUTION, rig.tick)
        self.nominal_clock = rig.gpu.clock_hz

    def run(self, work: Work) -> None:
        work()
        check(cu.cuCtxSynchronize())

    def once(self, work: Work) -> Sample:
        if self.flushes:
            self.run(partial(self._rig.flush, self._stream))
        cu.cuProfilerStart()
        try:
            reading = self._rig.read_bare(work, self._stream)
        finally:
            cu.cuProfilerStop()
        return Sample(reading.all_streams, reading.host)

    def sample(self, work: Work, patience: float | None) -> Sample | None:
        reading = self._read_cold(work, patience)
        if reading is None or not self._calibrate(gated=patience is not None):
            return None
        share = self._clock_share(reading)
        if patience is None:
            return Sample(reading.all_streams, reading.host, share)
        elapsed = self._elapsed(reading)
        return Sample(elapsed, reading.host, share, strayed=elapsed != reading.own_stream)

    def batch(self, work: Work, calls: int, patience: float | None) -> float | None:
        def all_calls() -> None:
            for _ in repeat(None, calls):
                work()

        reading = self._rig.read(all_calls, self._stream, patience)
        return self._elapsed(reading) if reading else None

    def batch_limit(self, probe: Sample) -> int:
        launches = min(probe.host / _FASTEST_LAUNCH_ON_HOST, probe.elapsed / _FASTEST_LAUNCH_ON_GPU)
        return max(1, int(_QUEUED_LAUNCHES / max(launches, 1)))

    def overhead(self, *, gated: bool) -> Overhead:
        references = self._gated if gated else self._ungated
        idle, kernel = median_by_ranks(references.idle), median_by_ranks(references.kernel)
        added = max(kernel.value - idle.value, 0.0)
        # A tiny memset, the least work there is, adds about half of what a kernel does.
        least_work = idle.value + min(added / 4, 1e-6)
        clock = median_by_ranks(references.clock_shares).value if references.clock_shares else None
        if gated:
            cost = kernel.value - _OWN_SHARE * added
            error = _OWN_SHARE_ERROR * added + max(kernel.half_width, self.tick)
        else:  # launching is part of such a time, so only the events' cost goes
            cost, error = idle.value, idle.half_width + self.tick
        return Overhead(cost, error, idle.value, least_work, clock)

    def _clock_share(self, reading: Reading) -> float | None:
        clock, nominal = reading.clock_hz, self.nominal_clock
        return clock / nominal if clock and nominal else None

    def _read_cold(self, work: Work, patience: float | None) -> Reading | None:
        if patience is not None:
            self._rig.shift_queue(self._stream)
        if self.flushes:
            self._rig.flush(self._stream)
        return self._rig.read(work, self._stream, patience)

    def _elapsed(self, reading: Reading) -> float:
        """The plain event time, or what it would be if the last work were on our stream."""
        everywhere = reading.all_streams - self._event_cost
        strayed = everywhere - reading.own_stream > self.resolution + self.tick
        return everywhere if strayed else reading.own_stream

    def _calibrate(self, *, gated: bool) -> bool:
        """Take the references that are due. False if the gate gave up on them."""
        references = self._gated if gated else self._ungated
        references.samples += 1
        patience = _REFERENCE_PATIENCE if gated else None
        while references.due():
            idle = self._read_cold(lambda: None, patience)
            kernel = idle and self._read_cold(partial(self._rig.empty, self._stream), patience)
            if not idle or not kernel:
                return False
            references.idle.append(idle.own_stream if gated else idle.all_streams)
            references.kernel.append(kernel.own_stream if gated else kernel.all_streams)
            if share := self._clock_share(kernel):
                references.clock_shares.append(share)
            if gated and len(references.idle) == _FIRST_REFERENCES:
                self._event_cost = median_by_ranks(references.idle).value
        return True
