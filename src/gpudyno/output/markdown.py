"""Results as Markdown, in which the users' names stay text."""

import re
from collections.abc import Iterator

from gpudyno.output.table import Table
from gpudyno.output.tables import tables
from gpudyno.results.model import Run
from gpudyno.results.text import printable

# Markup, the links that GitHub makes of bare addresses, and a lone underscore but not snake_case.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~#$@!]|:(?=//)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])")


def to_markdown(run: Run) -> str:
    """A heading and a table for each benchmark and device."""
    blocks = [block for table in tables(run) for block in _blocks(table)]
    return "\n\n".join([*blocks, *(_escape(printable(note)) for note in run.notes)]) + "\n"


def _blocks(table: Table) -> Iterator[str]:
    header, *rows = [list(map(_escape, row)) for row in [table.header, *table.rows]]
    yield f"## {_escape(table.title)}"
    rule = [":--" if heading in table.prose else "--:" for heading in table.header]
    if rows:
        yield "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
    yield from map(_escape, table.footnotes)


def _escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)
