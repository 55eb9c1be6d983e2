"""The page's section on kernels: for each case a timeline and a table, as far as there is room."""

from typing import NamedTuple

from gpudyno.output.html import cases
from gpudyno.output.html.chart import Picture, picture_of
from gpudyno.output.html.charts import timeline
from gpudyno.output.kernels import kernel_table
from gpudyno.output.table import Table
from gpudyno.results.model import Run
from gpudyno.sequences import spaced

_MOST_CASES = 100
_MOST_ROWS = 2000  # of all tables together
_MOST_TIMELINES = 20
_MOST_OPEN = 4


class Case(NamedTuple):
    table: Table
    timeline: Picture | None
    is_open: bool


class Breakdown(NamedTuple):
    """The cases whose kernels are shown, and the number of those that are left out."""

    cases: list[Case]
    left_out: int


def of(run: Run) -> Breakdown:
    """The run's section on kernels. In a large run, evenly spaced cases stand for the rest."""
    traced = [result for result in run.results if result.kernels]
    listed = cases.shared_out(traced, _MOST_CASES, spaced)
    chains = [result for result in listed if len(result.timeline) > 1]
    drawn = cases.shared_out(chains, _MOST_TIMELINES, spaced)
    timelines = {id(result): picture_of(timeline.chart(result)) for result in drawn}
    candidates = listed if len(listed) <= _MOST_OPEN else drawn
    opened = set(map(id, cases.shared_out(candidates, _MOST_OPEN, spaced)))
    shown = [
        Case(
            kernel_table(result, with_host=len(run.hosts) > 1, most=_MOST_ROWS // len(listed)),
            timelines.get(id(result)),
            id(result) in opened,
        )
        for result in listed
    ]
    return Breakdown(shown, len(traced) - len(listed))
