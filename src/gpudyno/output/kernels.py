"""Where a call's time goes: a table of its kernels, copies and memsets."""

from collections.abc import Iterator

from gpudyno.output.table import Table, margin, tidy_table
from gpudyno.results.model import Kernel, Result, Run
from gpudyno.results.ranks import slowest_text
from gpudyno.results.text import clipped, counted, quantity

_LONGEST_NAME = 300  # CUTLASS's run to thousands of characters
_UNEVEN = "The calls are uneven, so counts and times are means."


def kernel_tables(run: Run) -> Iterator[Table]:
    """A table of kernels for each case, and a note on the timed cases that have none."""
    with_host = len(run.hosts) > 1
    yield from (kernel_table(r, with_host=with_host) for r in run.results if r.kernels)
    if missing := sum(1 for r in run.results if r.sampling and not r.kernels):
        title = f"No kernels were recorded for {counted(missing, 'case')}"
        yield Table(title, [], [], ["That needs a GPU, CUPTI, and a timer other than events."])


def kernel_table(result: Result, *, with_host: bool, most: int | None = None) -> Table:
    """The kernels of one call, longest first. Those past `most` are summed in a footnote."""
    shown = result.kernels[:most]
    footnotes = []
    if rest := result.kernels[len(shown) :]:
        share = quantity(sum(kernel.share for kernel in rest), "1")
        footnotes.append(f"The other {len(rest):,} take {share} together.")
    if result.sampling and result.sampling.uneven:
        footnotes.append(_UNEVEN)
    if slowest := slowest_text(result):
        footnotes.append(f"These are the kernels of the slowest rank, {slowest}.")
    if result.reason:
        footnotes.append(f"{result.status}: {result.reason}")
    title = f"Kernels of {result.title(with_host=with_host)}"
    if total := result.metrics.get("kernel_time"):
        title += f", which sum to {total.text()} a call"
    rows = [_row(number, kernel) for number, kernel in enumerate(shown, 1)]
    table = tidy_table(title, rows, footnotes, prose=["Kernel"])
    return table._replace(wrapped=["Kernel"])


def _row(number: int, kernel: Kernel) -> dict[str, str]:
    return {
        "#": str(number),
        "Kernel": clipped(kernel.name, _LONGEST_NAME),
        "Count": quantity(kernel.count, "count"),
        "Time": kernel.time.text(),
        "+/-": margin(kernel.time),
        "Share": quantity(kernel.share, "1"),
        "Grid": _shape(kernel.grid),
        "Block": _shape(kernel.block),
        "Registers": "" if kernel.registers is None else f"{kernel.registers:,}",
        "Shared bytes": "" if kernel.shared_memory is None else f"{kernel.shared_memory:,}",
    }


def _shape(sides: tuple[int, int, int] | None) -> str:
    """A grid or a block as text, such as `128x2` for (128, 2, 1)."""
    return "x".join(map(str, sides or ())).removesuffix("x1").removesuffix("x1")
