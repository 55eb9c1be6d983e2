"""Time against energy, which shows whether the fastest case is also the most frugal."""

from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.axes import Axes

from gpudyno.output.html import cases
from gpudyno.output.html.chart import Chart
from gpudyno.output.html.marks import FAINT, Key, points
from gpudyno.output.html.scales import value_axis
from gpudyno.output.html.series import keys_for, marks_for
from gpudyno.results.model import Result
from gpudyno.sequences import grouped

_CAPTION = "The figures are for one call. The lower left is better, and bars are 95% intervals."


def charts(results: Sequence[Result]) -> Iterator[Chart]:
    """A chart for each benchmark with energies. Benchmarks of one case share a chart."""
    groups = cases.by_benchmark(cases.having(cases.having(results, "time"), "energy"))
    if singles := [group[0] for group in groups.values() if len(group) == 1]:
        yield Chart("Time against energy", partial(_draw, singles), _CAPTION)
    for benchmark, group in groups.items():
        if len(group) > 1:
            yield Chart(f"{benchmark}: time against energy", partial(_draw, group), _CAPTION)


def _draw(results: list[Result], axes: Axes) -> list[Key]:
    named = grouped(results, cases.namer(results))
    marks = marks_for(list(named), lambda name: named[name][0].metrics["energy"].value)
    rest = [result for name, own in named.items() if name not in marks for result in own]
    for mark, own in [(FAINT, rest), *((mark, named[name]) for name, mark in marks.items())]:
        times, energies = ([r.metrics[name] for r in own] for name in ("time", "energy"))
        points(axes, [time.value for time in times], energies, mark, rows=False)
        points(axes, [energy.value for energy in energies], times, mark, rows=True)
    for axis, name, unit in (axes.xaxis, "time", "s"), (axes.yaxis, "energy", "J"):
        value_axis(axis, name, unit, (result.metrics[name].value for result in results))
    return keys_for(marks, len(named))
