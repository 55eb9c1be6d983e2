"""Slurm's lists of hosts, such as `nid[001-003,010],login1`."""

import re
from itertools import product


def expand(hostlist: str) -> list[str]:
    """The names in a host list, in order."""
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        parts = re.split(r"\[([^\]]*)\]", pattern)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        names += map("".join, product(*choices))
    return names


def _numbers(ranges: str) -> list[str]:
    return [
        str(number).zfill(len(first))
        for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges)
        for number in range(int(first), int(last or first) + 1)
    ]
