"""Power over time, for each sensor or loaded GPU."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from gpudyno.output.html import cases
from gpudyno.output.html.chart import Chart
from gpudyno.output.html.marks import BLACK, GREY, PEAK, Key
from gpudyno.output.html.scales import label_axis, short, value_axis
from gpudyno.output.html.series import keys_for, marks_for
from gpudyno.output.table import by_place
from gpudyno.results.model import Result
from gpudyno.sequences import spaced

_MOST_FAINT = 200


def charts(results: Sequence[Result]) -> Iterator[Chart]:
    traced = [
        result
        for result in results
        if 0 < len(result.samples.get("power", ())) == len(result.samples.get("elapsed", ()))
    ]
    for benchmark, group in cases.by_benchmark(traced).items():
        caption = "Each step is a mean power, read at its end."
        if len(group) > _MOST_FAINT:
            caption += f" Of the grey traces, {_MOST_FAINT} are drawn."
        yield Chart(f"{benchmark}: power over time", partial(_draw, by_place(group)), caption)


def _draw(results: list[Result], axes: Axes) -> list[Key]:
    name_of = cases.namer(results, without=["kind", "sensor"])
    traces = {name_of(result): result for result in results}
    if len(traces) < len(results):
        traces = {f"{name_of(r)} ({number})": r for number, r in enumerate(results, 1)}
    marks = marks_for(list(traces), lambda name: fmean(traces[name].samples["power"]))
    if rest := spaced([name for name in traces if name not in marks], _MOST_FAINT):
        lines = [_steps(traces[name]) for name in rest]
        axes.add_collection(LineCollection(lines, color=GREY, linewidth=0.4, rasterized=True))
    for name, mark in marks.items():
        times, watts = _steps(traces[name]).T
        every = len(times) // 8 + 1
        axes.plot(times, watts, color=mark.colour, marker=mark.marker, markevery=every, ms=4)
    extremes = [pick(r.samples["power"]) for r in results for pick in (min, max)]
    limits = {
        result.metrics["power_limit"].value for result in cases.having(results, "power_limit")
    }
    for limit in limits:
        axes.axhline(limit, color=BLACK, linestyle="--", linewidth=1)
    value_axis(axes.yaxis, "power", "W", [0, *extremes, *limits])
    axes.set_xlim(left=0)
    axes.locator_params(axis="x", nbins=6)
    label_axis(axes.xaxis, "time from the start", lambda seconds: short(seconds, "s"))
    keys = keys_for(marks, len(traces))
    return [*keys, (PEAK, "power limit")] if limits else keys


def _steps(result: Result) -> NDArray[np.float64]:
    edges = np.repeat([0.0, *result.samples["elapsed"]], 2)[1:-1]
    return np.column_stack([edges, np.repeat(result.samples["power"], 2)])
