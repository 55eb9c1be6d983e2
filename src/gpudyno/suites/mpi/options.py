"""The series of sizes and parameters, and the limits on sampling, as in MadMPI's benchmark."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpudyno.engine.axes import MAX_CASES
from gpudyno.engine.settings import MAX_SAMPLES
from gpudyno.errors import UsageError

LARGEST_MESSAGE = 2**31 - 1
_MOST_BYTES_IN_A_CASE = 512 * 2**20
_ITERATIONS, _ITERATIONS_WITH_A_PARAMETER = 1000, 50
FEWEST_SAMPLES = 2
_SECONDS_FOR_A_CASE = 3.0


@dataclass(frozen=True)
class Bounds:
    """From `first` to at most `last`. The next is floor(value * multiplier + increment), and at
    least one more."""

    first: int
    last: int
    multiplier: float = 1
    increment: int = 0

    def values(self) -> list[int]:
        values, value = [], math.ceil(self.first)  # which may be written as 1e3
        while value <= self.last:
            values.append(value)
            if len(values) > MAX_CASES:
                raise UsageError(
                    f"from {self.first:,} to {self.last:,} in such steps is over "
                    f"{MAX_CASES:,} values: raise -M or -I"
                )
            following = min(value * self.multiplier + self.increment, 2 * self.last + 1)
            value = max(value + 1, math.floor(following))
        return values


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user chose. None leaves it to each benchmark."""

    start: int | None = None
    end: int | None = None
    multiplier: float | None = None
    increment: int | None = None
    iterations: int | None = None
    param: int | None = None
    axes: dict[str, list[int]] = field(default_factory=dict)  # lists in the place of a series
    timeout: float | None = None
    calibration_acks: int = 10_000

    def __post_init__(self) -> None:
        if self.start is not None and self.end is not None and self.start > self.end:
            raise UsageError(f"the first size, {self.start:,}, is past the last, {self.end:,}")
        if self.multiplier is not None and not 1 <= self.multiplier < math.inf:
            raise UsageError("-M must be a finite number of 1 or more")
        for name, count in ("-N", self.iterations), ("MPI_BENCH_CALIBRATE", self.calibration_acks):
            if count is not None and not 1 <= count <= MAX_SAMPLES:
                raise UsageError(f"{name} must be from 1 to {MAX_SAMPLES:,}")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise UsageError("--timeout must be a finite number above 0")
        if "size" in self.axes and {self.start, self.end, self.multiplier, self.increment} != {
            None
        }:
            raise UsageError("-a size lists the sizes, so it cannot go with -S, -E, -M or -I")
        if min(self.axes.get("size", [0])) < 0:
            raise UsageError("a size cannot be negative")

    @property
    def seconds(self) -> float:
        """The limit of one case's sampling."""
        return self.timeout or _SECONDS_FOR_A_CASE

    @property
    def keeps_the_steps(self) -> bool:
        return self.multiplier is None and self.increment is None and "size" not in self.axes

    def params(self, label: str) -> list[int]:
        """The values that the user gave the parameter, if any."""
        return self.axes.get(label, [] if self.param is None else [self.param])

    def sizes(self, default: Bounds) -> list[int]:
        """A benchmark's own bounds, with the user's in their place."""
        if "size" in self.axes:
            return sorted(self.axes["size"])
        steps = {"multiplier": self.multiplier, "increment": self.increment}
        first = default.first if self.start is None else self.start
        last = max(default.last, first) if self.end is None else self.end
        given = {name: step for name, step in steps.items() if step is not None}
        return replace(default, first=min(first, last), last=last, **given).values()  # type: ignore[arg-type]

    def iterations_for(self, size: int, *, has_param: bool) -> int:
        asked = self.iterations or (_ITERATIONS_WITH_A_PARAMETER if has_param else _ITERATIONS)
        return min(asked, max(FEWEST_SAMPLES, _MOST_BYTES_IN_A_CASE // max(size, 1)))


def parse_size(text: str) -> int:
    """Bytes, as `4096`, `64K`, `1MiB` or `1.5G`. The prefixes are powers of 1,024."""
    match = re.fullmatch(r"([0-9]{1,18})(\.[0-9]{1,9})?(?: ?([KMGT])i?)?B?", text.strip(), re.I)
    if match:
        whole, decimals, prefix = match[1], (match[2] or ".")[1:], (match[3] or " ").upper()
        size, rest = divmod(
            int(whole + decimals) << 10 * " KMGT".index(prefix), 10 ** len(decimals)
        )
        if not rest:
            return int(size)
    raise UsageError(f"{text!r} is no size: write a whole number of bytes, as 4096, 64K or 1M")


def thinned(values: Sequence[int], most: int) -> list[int]:
    """Evenly spread over the series, with both of its ends."""
    if len(values) <= most:
        return list(values)
    return [values[round(index * (len(values) - 1) / (most - 1))] for index in range(most)]
