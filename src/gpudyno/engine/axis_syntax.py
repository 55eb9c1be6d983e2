"""nvbench's `-a` syntax. Its text gets a meaning only from the type of the axis that it names."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from gpudyno.engine.axes import MAX_CASES, Axis, pow2
from gpudyno.errors import UsageError, unknown
from gpudyno.results.model import Param

HELP = """\
-a NAME=VALUES gives an axis new values, in every selected benchmark that has it.

  n=1024                one value; also 1e6 or 2^20
  n=[1,8,64]            a list; the brackets are optional
  n=[1:4]               1, 2, 3 and 4
  x=[0:1:0.25]          a range with a step, which may be negative
  n[pow2]=[10:20:5]     2^10, 2^15 and 2^20; exponents are 0 to 63

A comma inside a declared value or inside brackets, as in t=map<a, b>, separates nothing.
Spaces around the parts are ignored. Quote the option, as shells expand brackets.

Where a benchmark lists its cases, -a only selects among them. Of
cases=[{"m": 1, "n": 2}, {"m": 3, "n": 4}], -a m=3 runs the second."""

_OPTION = re.compile(r"([^=\[\]]+)(?:\[([^\]]*)\]\s*)?=(.*)", re.DOTALL)
_DECIMAL = re.compile(r"[-+]?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")
_POWER = re.compile(r"2\s*(?:\^|\*\*)\s*([0-9]{1,2})")
_BOOLS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class AxisOption:
    """One `-a`, split but not yet typed."""

    text: str
    name: str
    pow2: bool
    values: str

    @classmethod
    def parse(cls, text: str) -> "AxisOption":
        match = _OPTION.fullmatch(text)
        if not match:
            raise UsageError(f"-a {text}: write NAME=VALUES, as in size=8 or size=[8,64]")
        flag, values = (match[2] or "").strip(), match[3].strip()
        if flag not in ("", "pow2"):
            raise unknown("axis flag", flag, ["pow2"])
        return cls(text, match[1].strip(), bool(flag), values)

    def axis(self, kind: type, declared: Sequence[Param] = ()) -> Axis:
        """The values, for an axis of this type that has those values so far."""
        try:
            if self.pow2 and kind is not int:
                raise UsageError(f"pow2 needs an axis of integers, and this holds {kind.__name__}")
            axis = Axis.of(self.name, _values(self.values, kind, declared))
            return pow2(map(int, axis.values)) if self.pow2 else axis
        except UsageError as error:
            raise UsageError(f"-a {self.text}: {error}") from None


def _values(text: str, kind: type, declared: Sequence[Param]) -> list[Param]:
    known = {_parts(value): value for value in declared if isinstance(value, str)}
    if _parts(text) in known:
        return [text if text in declared else known[_parts(text)]]
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    elif (text.startswith("[") or text.endswith("]")) and text.count("[") != text.count("]"):
        raise UsageError("its brackets do not match")
    parts = _parts(text)
    if not all(parts):
        raise UsageError("a value is missing")
    if kind is str:
        return list(_strings(text, known))
    if kind is bool:
        return [_bool(part) for part in parts]
    if re.search(r"[0-9],0[0-9]{2}(?![0-9.])", text):
        raise UsageError("a comma separates values, so write numbers without one: 1000 or 1e3")
    if ":" in text:
        return [kind(number) for number in _range(text, kind)]
    return [kind(_number(part, kind)) for part in parts]


def _parts(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(","))


def _strings(text: str, known: dict[tuple[str, ...], str]) -> Iterator[str]:
    """Each value is the fewest parts that make a declared value, or else close their brackets."""
    pieces, parts = text.split(","), _parts(text)
    lengths = sorted({len(key) for key in known})
    start = 0
    while start < len(parts):
        runs = (parts[start : start + length] for length in lengths)
        if key := next((run for run in runs if run in known), None):
            yield known[key]
            start += len(key)
        else:
            end = start + _until_closed(pieces[start:])
            yield ",".join(pieces[start:end]).strip()
            start = end


def _until_closed(pieces: list[str]) -> int:
    """How many pieces it takes to close the first one's brackets, or 1 if they never close."""
    depth = 0
    for count, piece in enumerate(pieces, 1):
        depth += sum(map(piece.count, "<([{")) - sum(map(piece.count, ">)]}"))
        if depth <= 0:
            return count
    return 1


def _range(text: str, kind: type) -> list[Fraction]:
    parts = text.split(":")
    if len(parts) > 3 or "," in text:
        raise UsageError("a range is [start:stop] or [start:stop:step], and stands alone")
    start, stop, step = (_number(part.strip(), kind) for part in [*parts, "1"][:3])
    if step == 0:
        raise UsageError("the step is 0")
    steps = (stop - start) / step
    # nvbench pads the end of a float range by half a step.
    count = math.ceil(steps + Fraction(1, 2)) if kind is float else math.floor(steps) + 1
    if count < 1:
        raise UsageError("the range is empty")
    if count > MAX_CASES:
        raise UsageError(f"that is {count:,} values, and a sweep has at most {MAX_CASES:,} cases")
    return [start + index * step for index in range(count)]


def _number(text: str, kind: type) -> Fraction:
    """Exact, so that 1e6 is a million and three steps of 0.1 are 0.3."""
    if power := _POWER.fullmatch(text):
        return Fraction(2 ** int(power[1]))
    if not _DECIMAL.fullmatch(text):
        raise UsageError(f"{text!r} is not a number")
    number = Fraction(text)
    if kind is int and number.denominator != 1:
        raise UsageError(f"{text} is not a whole number, as the values of this axis are")
    return number


def _bool(text: str) -> bool:
    if text.lower() not in _BOOLS:
        raise UsageError(f"{text!r} is neither true nor false")
    return _BOOLS[text.lower()]
