"""The series of sizes and parameters, and the limits on sampling, as in MadMPI's benchmark."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from gpudyno.engine.axes import MAX_CASES, Axis
from gpudyno.engine.axis_syntax import AxisOption
from gpudyno.engine.settings import MAX_SAMPLES, RULE_OPTIONS, Settings
from gpudyno.errors import UsageError
from gpudyno.results.model import Param

LARGEST_MESSAGE = 2**31 - 1
_MOST_BYTES_IN_A_CASE = 512 * 2**20
_ITERATIONS, _ITERATIONS_WITH_A_PARAMETER = 1000, 50
FEWEST_SAMPLES = 2
_SECONDS_FOR_A_CASE = 3.0
_SAMPLING = {*RULE_OPTIONS, "timeout", "cold_warmup_runs", "cold_max_warmup_walltime", "energy"}
_SIZE_IN_AN_AXIS = re.compile(r"\b[0-9.]+[KMGT]i?B?\b(?!.*=)", re.I)


@dataclass(frozen=True)
class Bounds:
    """A series from `first` to at most `last`.

    The next value is floor(value * multiplier + increment), and at least one more.
    """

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
    axes: dict[str, Axis] = field(default_factory=dict)  # lists in the place of a series
    sampling: dict[str, Any] = field(default_factory=dict)  # options of the engine's Settings
    calibration_acks: int = 10_000

    @classmethod
    def parse(
        cls, series: dict[str, Any], axes: Sequence[str], sampling: dict[str, Any]
    ) -> "Options":
        """The options of a command line, whose sizes may be written as 64K."""
        given = {n: parse_size(v) if isinstance(v, str) else v for n, v in series.items()}
        if acks := os.environ.get("MPI_BENCH_CALIBRATE"):
            given["calibration_acks"] = int(acks) if acks.isdecimal() else 0
        texts = (_SIZE_IN_AN_AXIS.sub(lambda size: str(parse_size(size[0])), a) for a in axes)
        parsed = {option.name: option.axis(int) for option in map(AxisOption.parse, texts)}
        if len(parsed) < len(axes):
            raise UsageError("an axis is given twice: list its values once, as in size=[8,64]")
        return cls(**given, axes=parsed, sampling=sampling)

    def __post_init__(self) -> None:
        if self.start is not None and self.end is not None and self.start > self.end:
            raise UsageError(f"the first size, {self.start:,}, is past the last, {self.end:,}")
        if self.multiplier is not None and not 1 <= self.multiplier < math.inf:
            raise UsageError("-M must be a finite number of 1 or more")
        for name, count in ("-N", self.iterations), ("MPI_BENCH_CALIBRATE", self.calibration_acks):
            if count is not None and not 1 <= count <= MAX_SAMPLES:
                raise UsageError(f"{name} must be from 1 to {MAX_SAMPLES:,}")
        series = {self.start, self.end, self.multiplier, self.increment}
        if "size" in self.axes and series != {None}:
            raise UsageError("-a size lists the sizes, so it cannot go with -S, -E, -M or -I")
        if any(size < 0 for size in self._listed("size")):
            raise UsageError("a size cannot be negative")
        Settings.of(self.sampling)  # which refuses bad values

    @property
    def has_rule(self) -> bool:
        """Whether the user chose a stopping rule, in the place of MadMPI's numbers of samples."""
        return not self.sampling.keys().isdisjoint(RULE_OPTIONS)

    @cached_property
    def settings(self) -> Settings:
        """The engine's settings. Alone, -N is a count to reach, and beside a rule it is a limit."""
        count = {"target_samples": self.iterations} if self.iterations and not self.has_rule else {}
        return Settings.of({"timeout": _SECONDS_FOR_A_CASE}, count, self.sampling)

    def recorded(self) -> dict[str, Param | None]:
        """Those of the engine's settings that bear on MPI, for the result file."""
        return {name: v for name, v in self.settings.recorded().items() if name in _SAMPLING}

    @property
    def keeps_the_steps(self) -> bool:
        return self.multiplier is None and self.increment is None and "size" not in self.axes

    def params(self, label: str) -> list[int]:
        """The values that the user gave the parameter, if any."""
        return self._listed(label) or ([] if self.param is None else [self.param])

    def sizes(self, default: Bounds) -> list[int]:
        """A benchmark's own bounds, with the user's in their place."""
        if "size" in self.axes:
            return sorted(self._listed("size"))
        steps = {"multiplier": self.multiplier, "increment": self.increment}
        first = default.first if self.start is None else self.start
        last = max(default.last, first) if self.end is None else self.end
        given = {name: step for name, step in steps.items() if step is not None}
        return replace(default, first=min(first, last), last=last, **given).values()  # type: ignore[arg-type]

    def most_samples(self, size: int, *, has_param: bool) -> int:
        """The number of samples at which a case ends, whatever its rule says."""
        settings = self.settings
        if self.has_rule:
            is_counted = settings.stopping_criterion == "sample-count"
            most = max(settings.target_samples, settings.min_samples) if is_counted else MAX_SAMPLES
            return min(most, self.iterations or MAX_SAMPLES)
        asked = self.iterations or (_ITERATIONS_WITH_A_PARAMETER if has_param else _ITERATIONS)
        return min(asked, max(FEWEST_SAMPLES, _MOST_BYTES_IN_A_CASE // max(size, 1)))

    def _listed(self, name: str) -> list[int]:
        return list(dict.fromkeys(map(int, self.axes[name].values))) if name in self.axes else []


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
