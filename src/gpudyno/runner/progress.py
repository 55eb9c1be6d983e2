"""The log and the progress bar of a sweep, on standard error."""

import sys
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from gpudyno.output.terminal import log_line
from gpudyno.results.model import Run
from gpudyno.results.text import printable


def logged(runs: Iterable[Run], total: int, *, quiet: bool) -> Iterator[Run]:
    """Pass the runs on, with a line for each case. Quiet leaves only the failures."""
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    hidden = quiet or not sys.stderr.isatty()
    said: set[str] = set()
    # The bar is redrawn only between cases, so that it takes no time from one.
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=hidden
    ) as bar:
        task = bar.add_task("", total=total)
        for number, run in enumerate(runs, 1):
            yield run
            (result,) = run.results
            if not quiet or result.status == "failed":
                warnings = [f"    {printable(note)}" for note in result.notes if note not in said]
                console.out(
                    f"[{number}/{total}] {log_line(result)}", *warnings, sep="\n", highlight=False
                )
                said.update(result.notes)
            bar.update(task, advance=1, refresh=True)
