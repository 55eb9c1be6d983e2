"""Results as aligned text. Lines are never wrapped or cut, so a number is always whole."""

from collections.abc import Iterator

from rich.cells import cell_len

from gpudyno.output.table import Table
from gpudyno.output.tables import tables, time_text
from gpudyno.results.model import Result, Run
from gpudyno.results.text import printable, quantity


def to_text(run: Run) -> str:
    """A table for each benchmark and device."""
    blocks = ["\n".join(_lines(table)) for table in tables(run)] or ["There are no results."]
    return "\n\n".join([*blocks, *map(printable, run.notes)]) + "\n"


def log_line(result: Result) -> str:
    """A case's outcome on one line."""
    if not result.sampling:
        return printable(f"{result.title()}: {result.status}: {result.reason}")
    wall = quantity(result.metrics["wall_time"].value, "s")
    line = f"{result.title()}: {time_text(result)}, {result.sampling.count} samples in {wall}"
    return printable(f"{line}; {result.reason}") if result.reason else line


def _lines(table: Table) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(table.header, *table.rows, strict=True)]
    is_prose = [heading in table.prose for heading in table.header]
    yield table.title
    for row in [table.header, ["-" * w for w in widths], *table.rows] if table.rows else []:
        yield "  ".join(map(_padded, row, widths, is_prose)).rstrip()
    yield from table.footnotes


def _padded(cell: str, width: int, is_prose: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return cell + padding if is_prose else padding + cell
