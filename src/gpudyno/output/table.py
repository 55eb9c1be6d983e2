"""A table of plain text cells, which the terminal, Markdown and HTML each lay out."""

from collections.abc import Collection
from itertools import compress
from typing import NamedTuple

from gpudyno.results.text import printable


class Table(NamedTuple):
    """`prose` has the headings of the columns that hold words, and so are aligned left."""

    title: str
    header: list[str]
    rows: list[list[str]]
    footnotes: list[str]
    prose: Collection[str] = ()


def tidy_table(
    title: str,
    header: list[str],
    rows: list[list[str]],
    footnotes: list[str],
    prose: Collection[str] = (),
) -> Table:
    """Without empty columns, and without control characters."""
    filled = [any(column) for column in zip(*rows, strict=True)]
    header, *rows = [list(map(printable, compress(row, filled))) for row in [header, *rows]]
    return Table(printable(title), header, rows, list(map(printable, footnotes)), prose)
