"""Telling series apart, however many there are."""

from collections.abc import Callable, Mapping, Sequence

from gpudyno.output.html.marks import FAINT, SERIES, Key, Mark

_EXTREMES = 3


def marks_for(names: Sequence[str], level: Callable[[str], float]) -> dict[str, Mark]:
    """A mark for each, or where those would run out, for the highest and the lowest only."""
    if len(names) > len(SERIES):
        ranked = sorted(names, key=level, reverse=True)
        names = [*ranked[:_EXTREMES], *ranked[-_EXTREMES:]]
    return dict(zip(names, SERIES, strict=False))


def keys_for(marks: Mapping[str, Mark], total: int) -> list[Key]:
    keys = [(mark, name) for name, mark in marks.items()]
    rest = total - len(marks)
    return [*keys, (FAINT, f"{rest:,} more, between the highest and the lowest")] if rest else keys
