"""Rank 0's clock on every rank, corrected for offset and drift."""

import time

from gpudyno.comm.clock_model import ClockModel, SyncPoint, best_sync_point
from gpudyno.comm.control import ControlComm
from gpudyno.comm.replay.tape import VOTE, Times, read_clock, take_batch

_TRIPS, _SECONDS_FOR_TRIPS = 100, 0.005
_SECONDS_TO_SEE_DRIFT = 0.1


class SharedClock:
    """A model of rank 0's clock. All ranks call its methods together.

    The time passes down a binomial tree, so a thousand ranks take ten rounds.
    """

    def __init__(self, control: ControlComm) -> None:
        self._control = control
        self.model = ClockModel(SyncPoint(0, 0, 0.0))
        self._first: SyncPoint | None = None
        self.synchronize()
        time.sleep(_SECONDS_TO_SEE_DRIFT)
        self.synchronize()

    def synchronize(self) -> None:
        """Measure the offset again. The drift comes from the first offset and this one."""
        rank, size = self._control.rank, self._control.size
        self._control.barrier()
        if rank:
            self._adopt(self._ask(rank - (1 << rank.bit_length() - 1)))
        for level in range(rank.bit_length(), size.bit_length()):
            if (child := rank + (1 << level)) < size:
                self._answer(child)

    def error(self) -> float:
        """The most seconds by which this rank's reading of the shared clock can be off now."""
        return self.model.error(read_clock()) * 1e-9

    def _adopt(self, point: SyncPoint) -> None:
        first = self._first or point
        if point is first:
            self.model = ClockModel(point, rate_error=1.0)
        elif point.error <= self.model.error(point.local):  # else the scheduler spoiled every trip
            self.model = ClockModel.through(first, point)
        # A spoiled first point would blur the drift for good.
        self._first = point if point.error < first.error / 10 else first

    def _ask(self, parent: int) -> SyncPoint:
        ended = self._round_trips(parent, "Send", "Recv").ended
        answered, model = self._control.comm.recv(source=parent)
        # A trip's question leaves after the previous trip has ended.
        local, theirs, error = best_sync_point(ended[:-1], answered[1:], ended[1:])
        if abs(theirs - local) <= error:  # two nodes never agree so well, so it is one clock
            theirs = local
        return SyncPoint(local, model.shared(theirs), error + model.error(theirs))

    def _answer(self, child: int) -> None:
        self._control.comm.send((self._round_trips(child, "Recv", "Send").began, self.model), child)

    def _round_trips(self, other: int, question: str, answer: str) -> Times:
        """The question is the barrier, and carries the asker's vote to stop."""
        asking = self._control.tape((question, VOTE, other, 0))
        answering = self._control.tape((answer, None, other, 0))
        return take_batch(asking, answering, least=3, most=_TRIPS, seconds=_SECONDS_FOR_TRIPS)
