"""One clock in terms of another: an offset and a drift, with bounds. Times are nanoseconds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Fix(NamedTuple):
    """One moment on both clocks. The shared reading is off by at most `error`."""

    local: int
    shared: int
    error: float


def best_fix(
    sent: NDArray[np.int64], answered: NDArray[np.int64], received: NDArray[np.int64]
) -> Fix:
    """From the quickest round trip. The other clock gave its answer between our two readings."""
    best = int(np.argmin(received - sent))
    before, after = int(sent[best]), int(received[best])
    return Fix((before + after) // 2, int(answered[best]), (after - before + 1) / 2)


class Line(NamedTuple):
    """The shared clock passes through the fix, at `rate` times our clock's pace."""

    fix: Fix
    rate: float = 1.0
    rate_error: float = 0.0

    @classmethod
    def through(cls, first: Fix, last: Fix) -> "Line":
        span = last.local - first.local
        return cls(last, (last.shared - first.shared) / span, (first.error + last.error) / span)

    def shared(self, local: int) -> int:
        return self.fix.shared + round((local - self.fix.local) * self.rate)

    def error(self, local: int) -> float:
        """The most by which `shared` can be off, if the drift is constant."""
        return self.fix.error + abs(local - self.fix.local) * self.rate_error
