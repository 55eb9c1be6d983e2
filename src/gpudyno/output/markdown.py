"""Results as Markdown, in which the users' names stay text."""

import re
from collections.abc import Iterator

from gpudyno.output.table import Table
from gpudyno.output.tables import tables
from gpudyno.results.model import Run
from gpudyno.results.text import printable

# Markup, the links that GitHub makes of bare addresses, and a lone underscore but not snake_case.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~#$@!]|:(?=//)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])")
# GitHub makes mentions, references and emoji of these, and no backslash stops it.
_SHORTHAND = re.compile(r"@(?=\w)|#(?=\d)|:(?=(?:[a-z+-][\w\\+-]{0,40}|100|1234):)")
_ZERO_WIDTH_SPACE = "&#8203;"
_START_OF_A_BLOCK = re.compile(r"^(?=[-+])|^\d+(?=[.)](\s|$))")


def to_markdown(run: Run, *, kernels: bool = False) -> str:
    """A heading and a table for each benchmark and device, and with `kernels` for each case."""
    shown = list(tables(run, kernels=kernels))
    blocks = [block for table in shown for block in _blocks(table)]
    # forms.py recognises our file by a table, or else by this heading.
    if not any(table.header and table.rows for table in shown):
        blocks.insert(0, "## No results")
    return "\n\n".join([*blocks, *map(_paragraph, run.notes)]) + "\n"


def _blocks(table: Table) -> Iterator[str]:
    header, *rows = [list(map(_escape, row)) for row in [table.header, *table.rows]]
    yield f"## {_escape(table.title)}"
    rule = [":--" if heading in table.prose else "--:" for heading in table.header]
    if header and rows:
        yield "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
    yield from map(_paragraph, table.footnotes)


def _paragraph(text: str) -> str:
    """The text, escaped so that its start cannot make it a list, a rule or code."""
    return _START_OF_A_BLOCK.sub(r"\g<0>\\", _escape(printable(text).strip()))


def _escape(text: str) -> str:
    return _SHORTHAND.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", _SPECIAL.sub(r"\\\g<0>", text))
