"""Axes whose numbers carry their units."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from textwrap import wrap

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from gpudyno.output.html import cases
from gpudyno.output.html.marks import BLACK, PEAK, Key
from gpudyno.results.metrics import phrase
from gpudyno.results.model import Result
from gpudyno.results.text import clipped, printable, quantity
from gpudyno.sequences import spaced

_MOST_PEAKS = 6
_WIDEST_LINEAR = 30  # the largest value over the smallest
_TRAILING_ZEROS = re.compile(r"(\.\d*?[1-9])0+(?!\d)|\.0+(?!\d)")


def short(value: float, unit: str) -> str:
    """A quantity without trailing zeros, such as `5 us` for `5.000 us`."""
    text = quantity(value, unit) if unit else f"{value:.4g}"
    return printable(_TRAILING_ZEROS.sub(r"\1", text, count=1))


def value_axis(axis: Axis, name: str, unit: str, values: Iterable[float]) -> None:
    """Scale an axis after drawing: logarithmic if the values span much, and else from 0."""
    values = list(values)
    least, most = min(values), max(values)
    if least > 0 and most > _WIDEST_LINEAR * least:
        log_axis(axis, name, unit, decades=most > 1000 * least)
        return
    most = max(most, min(axis.get_data_interval()[1], 1.5 * most))  # room for the intervals
    limits = 1.08 * min(least, 0), 1.08 * max(most, 0) or (1 if least == 0 else 0)
    axis.axes.set(**{f"{_letter(axis)}lim": limits})
    axis.set_major_locator(MaxNLocator(4 if _letter(axis) == "x" else 6, steps=[1, 2, 2.5, 5, 10]))
    label_axis(axis, name, lambda value: short(value, unit))


def metric_axis(axes: Axes, results: Sequence[Result], metric: str) -> list[Key]:
    """The y axis of a metric that all these results have, with their peaks drawn in."""
    unit = results[0].metrics[metric].unit
    every = sorted({peak for result in results if (peak := cases.peak(result, metric))})
    # They come from rounded figures, so those that nearly agree are one.
    distinct = [peak for peak, higher in pairwise([*every, math.inf]) if higher > 1.002 * peak]
    peaks = spaced(distinct, _MOST_PEAKS)
    for peak in peaks:
        axes.axhline(peak, color=BLACK, linestyle="--", linewidth=1)
    values = (result.metrics[metric].value for result in results)
    value_axis(axes.yaxis, phrase(metric), unit, [*values, *peaks])
    return [(PEAK, f"peak: {', '.join(short(peak, unit) for peak in peaks)}")] if peaks else []


def log_axis(axis: Axis, name: str, unit: str, *, decades: bool) -> None:
    """Make an axis logarithmic, with ticks at the powers of ten, or also between them."""
    axis.axes.set(**{f"{_letter(axis)}scale": "log"})
    is_x = _letter(axis) == "x"
    between = (1, 3) if is_x else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=(1,) if decades else between, numticks=5 if is_x else 9))
    label_axis(axis, f"{name} (log scale)", lambda value: short(value, unit))


def label_axis(axis: Axis, name: str, text: Callable[[float], str]) -> None:
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axis.set_label_text(clipped(name, 48))


def row_axis(axes: Axes, labels: Sequence[str]) -> None:
    """A row for each label, from the top."""
    lines = ["\n".join(wrap(clipped(label, 56), 32, break_on_hyphens=False)) for label in labels]
    axes.set_yticks(range(len(labels)), lines, linespacing=0.95)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def _letter(axis: Axis) -> str:
    return "x" if axis is axis.axes.xaxis else "y"
