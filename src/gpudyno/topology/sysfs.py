"""The forms in which Linux gives and takes numbers."""

import os
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

MAX_CPUS = 16_384  # twice what Linux can be built for


def read(path: Path) -> str:
    """The file's text, without the NUL of old kernels. It is empty if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def read_fields(path: Path) -> dict[str, str]:
    """A file of `Name: value` lines."""
    lines = (line.partition(":") for line in read(path).splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


def may_open(root: Path, device: str) -> bool:
    """Whether the job's cgroup allows the device file. Opening it would start the device."""
    return not (root / "dev").exists() or os.access(root / "dev" / device, os.R_OK | os.W_OK)


def number(text: str) -> int | None:
    """The whole number in the text. None for anything else, such as a node of -1."""
    return int(text) if re.fullmatch("[0-9]{1,20}", text) else None


def parse_list(text: str) -> frozenset[int]:
    """The numbers of `0-3,8`. Blanks may stand for commas, or around a dash."""
    mask = 0
    for part in re.sub("(?<=[0-9]) ?- ?", "-", " ".join(text.split())).replace(",", " ").split():
        match = re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not match:
            raise ValueError(f"{part[:40]!r} is no number, and no range such as 0-7")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise ValueError(f"the range {part} runs backwards")
        if last >= MAX_CPUS:
            raise ValueError(f"{last} is past the limit of {MAX_CPUS - 1}")
        mask |= (2 << last) - (1 << first)
    return numbers_of(mask)


def list_text(numbers: Iterable[int]) -> str:
    """The numbers as Linux lists them, such as `0-3,8`."""
    groups = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    runs = [[value for _, value in group] for _, group in groups]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else f"{run[0]}" for run in runs)


def read_set(folder: Path, list_name: str, mask_name: str) -> frozenset[int]:
    """The numbers in the list file, or else in the mask file, which old kernels have alone."""
    if text := read(folder / list_name):
        return parse_list(text)
    return numbers_of(int(read(folder / mask_name).replace(",", "") or "0", 16))


def numbers_of(mask: int) -> frozenset[int]:
    return frozenset(bit for bit, digit in enumerate(reversed(f"{mask:b}")) if digit == "1")


def mask_of(numbers: Iterable[int]) -> int:
    return sum(1 << bit for bit in set(numbers))
