"""Rank 0's clock on every rank, corrected for offset and drift."""

import time

from gpudyno.comm.clock_model import Fix, Line, best_fix
from gpudyno.comm.replay.recorded_calls import Comm
from gpudyno.comm.replay.recorder import Recorder
from gpudyno.comm.replay.stand_ins import Buffer
from gpudyno.comm.replay.tape import Gate, Times, new_vote, read_clock, take_batch
from gpudyno.comm.team import Team

_ROUND_TRIPS, _SECONDS_FOR_ROUND_TRIPS = 100, 0.005
_SECONDS_TO_SEE_DRIFT = 0.1


class SharedClock:
    """Time passes down a binomial tree, so a thousand ranks take ten rounds. All ranks call
    its methods together."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self.line = Line(Fix(0, 0, 0.0))
        self._first: Fix | None = None
        self.synchronize()
        time.sleep(_SECONDS_TO_SEE_DRIFT)
        self.synchronize()

    def synchronize(self) -> None:
        """Take a new fix. The drift comes from the first fix and this one."""
        rank, size = self._team.rank, self._team.size
        self._team.meet()
        if rank:
            self._adopt(self._ask(rank - (1 << rank.bit_length() - 1)))
        for level in range(rank.bit_length(), size.bit_length()):
            if (child := rank + (1 << level)) < size:
                self._answer(child)

    def error(self) -> float:
        """In seconds, the most by which this rank's idea of the shared time is off now."""
        return self.line.error(read_clock()) * 1e-9

    def _adopt(self, fix: Fix) -> None:
        first = self._first or fix
        if fix is first:
            self.line = Line(fix, rate_error=1.0)
        elif fix.error <= self.line.error(fix.local):  # else the scheduler spoiled every trip
            self.line = Line.through(first, fix)
        # A spoiled first fix would blur the drift for good.
        self._first = fix if fix.error < first.error / 10 else first

    def _ask(self, parent: int) -> Fix:
        ended = self._round_trips(parent, "Send", "Recv").ended
        answered, line = self._team.comm.recv(source=parent)
        # A trip's question leaves after the previous trip has ended.
        local, theirs, error = best_fix(ended[:-1], answered[1:], ended[1:])
        if abs(theirs - local) <= error:  # two nodes never agree so well, so it is one clock
            theirs = local
        return Fix(local, line.shared(theirs), error + line.error(theirs))

    def _answer(self, child: int) -> None:
        self._team.comm.send((self._round_trips(child, "Recv", "Send").began, self.line), child)

    def _round_trips(self, other: int, question: str, answer: str) -> Times:
        """The question is the gate, and carries the asker's vote to stop."""
        vote = new_vote()
        tapes = []
        for name, content in (question, Buffer("vote", vote)), (answer, None):
            recorder = Recorder()
            getattr(Comm("clock", self._team.comm, recorder), name)(content, other, 0)
            tapes.append(recorder.tape())
        gate, work = Gate(tapes[0], vote), tapes[1]
        return take_batch(gate, work, least=3, most=_ROUND_TRIPS, seconds=_SECONDS_FOR_ROUND_TRIPS)
