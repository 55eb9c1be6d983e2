"""One clock in terms of another: an offset and a drift, with bounds. Times are nanoseconds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class SyncPoint(NamedTuple):
    """One moment as both clocks read it. The shared reading is off by at most `error`."""

    local: int
    shared: int
    error: float


def best_sync_point(
    sent: NDArray[np.int64], answered: NDArray[np.int64], received: NDArray[np.int64]
) -> SyncPoint:
    """The point from the quickest round trip, whose answer came between our two readings."""
    best = int(np.argmin(received - sent))
    before, after = int(sent[best]), int(received[best])
    return SyncPoint((before + after) // 2, int(answered[best]), (after - before + 1) / 2)


class ClockModel(NamedTuple):
    """The shared clock as a linear function of ours: through `point`, with the slope `rate`."""

    point: SyncPoint
    rate: float = 1.0
    rate_error: float = 0.0

    @classmethod
    def through(cls, first: SyncPoint, last: SyncPoint) -> "ClockModel":
        span = last.local - first.local
        return cls(last, (last.shared - first.shared) / span, (first.error + last.error) / span)

    def shared(self, local: int) -> int:
        return self.point.shared + round((local - self.point.local) * self.rate)

    def error(self, local: int) -> float:
        """The most by which `shared` can be off, if the drift is constant."""
        return self.point.error + abs(local - self.point.local) * self.rate_error
