"""Each case's compute rate by its FLOPs per byte, under the roof that the GPU's two peaks set."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from gpudyno.output.html import cases
from gpudyno.output.html.chart import Chart
from gpudyno.output.html.marks import BLACK, FAINT, PEAK, SERIES, Key, points
from gpudyno.output.html.scales import log_axis, short
from gpudyno.output.html.series import keys_for, marks_for
from gpudyno.results.model import Metric, Result
from gpudyno.sequences import grouped

_FIGURES = ("flops_per_second", "compute_utilization", "bytes_per_second", "utilization")
_CLOCK_RANGE = 1.4  # compute peaks closer than this differ by the clock, and not by the dtype
_MOST_STEMS = 48
_CAPTION = "The sloped limit is memory's, and the flat one is compute's. Bars are 95% intervals."


class Point(NamedTuple):
    """A case, with its GPU's peaks at its own clock and dtype."""

    result: Result
    rate: Metric
    intensity: float
    peak_flops: float
    peak_bytes: float

    @property
    def roof(self) -> float:
        return min(self.peak_flops, self.intensity * self.peak_bytes)


def charts(results: Sequence[Result]) -> Iterator[Chart]:
    """A roofline for each benchmark. Benchmarks of one case share a chart."""
    groups = cases.by_benchmark(results)
    singles = [group[0] for group in groups.values() if len(group) == 1]
    sweeps = [(f"{name}: roofline", group) for name, group in groups.items() if len(group) > 1]
    for title, group in [("Roofline", singles), *sweeps]:
        if shown := [point for result in group if (point := _point(result))]:
            missing = 0 if group is singles else len(group) - len(shown)
            yield Chart(title, partial(_draw, shown), _CAPTION + cases.absent(missing), 3.3)


def _point(result: Result) -> Point | None:
    if not all(name in result.metrics and result.metrics[name].value > 0 for name in _FIGURES):
        return None
    rate, share, moved, _ = (result.metrics[name] for name in _FIGURES)
    peaks = rate.value / share.value, result.peak_bytes_per_second()
    return Point(result, rate, rate.value / moved.value, *peaks)


def _draw(shown: list[Point], axes: Axes) -> list[Key]:
    ridges = [point.peak_flops / point.peak_bytes for point in shown]
    intensities = [point.intensity for point in shown]
    left, right = min(*intensities, min(ridges) / 8) / 2, max(*intensities, 8 * max(ridges)) * 2
    lowest = min(*(point.rate.value for point in shown), left * min(p.peak_bytes for p in shown))
    highest = max(max(point.rate.value, point.peak_flops) for point in shown)
    bottom, top = lowest / 1.5, highest * (highest / lowest) ** 0.1
    log_axis(axes.xaxis, "FLOPs per byte", "", decades=True)
    log_axis(axes.yaxis, "compute rate", "FLOP/s", decades=top > 200 * bottom)
    axes.set(xlim=(left, right), ylim=(bottom, top))
    for same_memory in grouped(shown, lambda point: f"{point.peak_bytes:.3g}").values():
        _roof(axes, same_memory, left, right)
    if len(shown) <= _MOST_STEMS:  # they show each case's headroom, and which roof is its own
        rates, roofs = [point.rate.value for point in shown], [point.roof for point in shown]
        axes.vlines(intensities, rates, roofs, color=BLACK, linewidth=0.6, linestyle=":")
    return [*_series(axes, shown), (PEAK, "the peaks")]


def _roof(axes: Axes, shown: list[Point], left: float, right: float) -> None:
    """Draw one memory's slope, and a flat line for each dtype at its fastest clock."""
    moved, flats = shown[0].peak_bytes, _flats(shown)
    ridge = flats[0][0] / moved
    style: dict[str, Any] = {"linestyle": "--", "color": BLACK, "linewidth": 1}
    axes.plot([left, ridge], [left * moved, ridge * moved], **style)
    at = math.sqrt(left * flats[-1][0] / moved)  # halfway to the lowest flat
    label = partial(axes.annotate, xytext=(0, 4), textcoords="offset points", size=7.5)
    label(short(moved, "B/s"), (at, at * moved), ha="right")
    for peaks in flats:
        axes.plot([peaks[0] / moved, right], [peaks[0]] * 2, **style)
        ends = dict.fromkeys(short(peak, "FLOP/s") for peak in (peaks[-1], peaks[0]))
        label(" to ".join(ends), (right, peaks[0]), ha="right")


def _flats(shown: list[Point]) -> list[list[float]]:
    """The compute peaks of each dtype, the highest first."""
    flats: list[list[float]] = []
    for peak in sorted((point.peak_flops for point in shown), reverse=True):
        if not flats or peak * _CLOCK_RANGE < flats[-1][0]:
            flats.append([])
        flats[-1].append(peak)
    return flats


def _series(axes: Axes, shown: list[Point]) -> list[Key]:
    """A mark for each of a few cases, and else for each series along the swept axis."""
    results = [point.result for point in shown]
    is_sweep = len(shown) > len(SERIES) and len(cases.by_benchmark(results)) == 1
    sweep = cases.swept(results) if is_sweep else None
    name_of = cases.namer(results, without=cases.tied_to(sweep, results) if sweep else ())
    named = grouped(shown, lambda point: name_of(point.result) + cases.partial_mark(point.result))
    marks = marks_for(list(named), lambda name: median(p.rate.value for p in named[name]))
    rest = [point for name, own in named.items() if name not in marks for point in own]
    for mark, own in [(FAINT, rest), *((mark, named[name]) for name, mark in marks.items())]:
        points(axes, [p.intensity for p in own], [p.rate for p in own], mark, rows=False)
    return keys_for({name + _share(named[name]): mark for name, mark in marks.items()}, len(named))


def _share(own: list[Point]) -> str:
    """How close a case comes to its roof, or the best of a series."""
    best = max(point.rate.value / point.roof for point in own)
    return f": {'up to ' if len(own) > 1 else ''}{100 * best:.3g}% of its roof"
