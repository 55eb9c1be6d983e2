"""The numbers that launchers put in the environment."""

import re
from collections.abc import Callable, Mapping

from gpudyno.errors import UsageError
from gpudyno.topology.sysfs import number

Environment = Mapping[str, str]
Count = str | Callable[[Environment], int | None]  # a variable's name, or a way to work it out

_LARGEST_COUNT = 10_000_000  # more ranks than any machine has run


def count(source: Count, environment: Environment) -> int | None:
    """The number that a variable or function gives. None where the launcher does not say."""
    if callable(source):
        return source(environment)
    if not (text := environment.get(source, "").strip()):
        return None
    if (value := number(text)) is None or value > _LARGEST_COUNT:
        raise UsageError(
            f"{source} is {text[:40]!r}, and must be a number from 0 to {_LARGEST_COUNT:,}"
        )
    return value


def first_of(*sources: Count) -> Count:
    """The first of these that the launcher gives."""

    def first(environment: Environment) -> int | None:
        values = (count(source, environment) for source in sources)
        return next((value for value in values if value is not None), None)

    return first


def of_node(listed: str, node: int) -> int | None:
    """A node's entry in one of Slurm's lists, such as `8(x3),4`. The last holds for the rest."""
    entry = None
    for entry, times in re.findall(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", listed):
        if (node := node - int(times or 1)) < 0:
            return int(entry)
    return int(entry) if entry else None
