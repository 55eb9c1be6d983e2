"""Lines of `affinity GPU CPU,CPU,...`, in a file that may hold other programs' settings too."""

import difflib
import io
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from gpudyno.errors import UsageError
from gpudyno.files import is_stream, require_replaceable, require_writable, write_output
from gpudyno.forms import AFFINITY
from gpudyno.topology.sysfs import number, parse_list

HEADER = "## affinity <GPU> cpu1,cpu2,etc"

_KEYWORD = "affinity"
_MAX_BYTES = 1 << 20
_BOM = "\ufeff"


class Entry(NamedTuple):
    cpus: frozenset[int]
    line: int


def lines_of(choices: Mapping[int, Collection[int]]) -> list[str]:
    """The lines for these GPUs, with every CPU spelled out, as cudawrapper reads them."""
    return [
        f"{_KEYWORD} {gpu} {','.join(map(str, sorted(choices[gpu])))}" for gpu in sorted(choices)
    ]


def read_entries(
    path: Path, on_foreign: Callable[[int], None] = lambda line: None
) -> dict[int, Entry]:
    """The file's entries by GPU number. `on_foreign` is told each line with another keyword."""
    entries: dict[int, Entry] = {}
    for line, text in enumerate(_lines(_read(path)), 1):
        try:
            if found := _parse(text):
                gpu, cpus = found
                if entries.setdefault(gpu, Entry(cpus, line)).cpus != cpus:
                    raise ValueError(f"GPU {gpu} has other CPUs on line {entries[gpu].line}")
            elif _words(text)[0]:
                on_foreign(line)
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
    if not entries:
        raise UsageError(
            f"{path} has no line such as 'affinity 0 0-7': gpudyno affinity writes them"
        )
    return entries


def require_updatable(path: Path) -> None:
    """Refuse now a file that `update` would fail on."""
    require_writable(path)
    _old_text(path)
    require_replaceable(path, AFFINITY)


def update(path: Path, choices: Mapping[int, Collection[int]], *, keep: Collection[int]) -> None:
    """Replace the affinity lines, but for those of the GPUs to keep. Other bytes stay."""
    text = _old_text(path)
    ending = match[0] if (match := re.search("\r\n|\r|\n", text)) else "\n"
    kept = [
        line if line.endswith(("\r", "\n")) else line + ending
        for line in _lines(text)
        if (words := _words(line))[0].lower() != _KEYWORD or number(words[1]) in keep
    ]
    new = [line + ending for line in lines_of(choices)]
    whole = "".join([_BOM if text.startswith(_BOM) else "", *kept, *new])
    write_output(path, whole.encode(errors="surrogateescape"), AFFINITY)


def _parse(line: str) -> tuple[int, frozenset[int]] | None:
    keyword, gpu, rest = _words(line)
    if keyword.lower() != _KEYWORD:
        is_typo = difflib.get_close_matches(keyword[:20].lower(), [_KEYWORD], cutoff=0.8)
        is_longer = keyword.lower().startswith(f"{_KEYWORD}_")
        if keyword and ((is_typo and not is_longer) or not re.match("[A-Za-z_\\[]", keyword)):
            raise ValueError(f"it starts with {keyword[:40]!r}: write 'affinity GPU CPUS'")
        return None
    if (index := number(gpu)) is None:
        raise ValueError(f"{gpu[:40]!r} is no GPU's number: write 'affinity GPU CPUS'")
    if not (cpus := parse_list(rest)):
        raise ValueError(f"GPU {index} has no CPUs: write them as 0,1,2,3 or 0-3")
    return index, cpus


def _words(line: str) -> list[str]:
    """The first two, and the rest."""
    return [*line.replace(_BOM, "").partition("#")[0].split(None, 2), "", "", ""][:3]


def _lines(text: str) -> list[str]:
    return io.StringIO(text.removeprefix(_BOM), newline="").readlines()


def _old_text(path: Path) -> str:
    return _read(path) if path.exists() and not is_stream(path) else ""


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is past an affinity file's limit of 1 MiB")
    if b"\0" in data:
        raise UsageError(f"{path} is not UTF-8 text: save it as that")
    return data.decode(errors="surrogateescape")
