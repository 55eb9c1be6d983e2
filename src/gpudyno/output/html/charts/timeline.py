"""One call's kernels, copies and memsets over time, with a row for each stream."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from gpudyno.output.html.chart import PAGE_WIDTH, Chart
from gpudyno.output.html.marks import BLACK, BLUE, COLOURS, MOST_VECTORS, Key, Mark
from gpudyno.output.html.scales import label_axis, short
from gpudyno.results.model import Launch, Result
from gpudyno.results.text import beginning, quantity
from gpudyno.sequences import grouped, spaced

_OTHERS = "#bbbbbb"  # the longest kernels have a colour each
_HALF_BAR = 0.38  # of a row
_ROW_INCHES = 0.36
_MOST_FULL_ROWS = 12  # more streams share the same height
_CHARACTERS = 150  # that fit across the chart
_NOTABLE_STRETCH = 1.05


def chart(result: Result) -> Chart:
    """The chart of the result's timeline, which must not be empty."""
    streams = len({launch.stream for launch in result.timeline})
    height = 0.55 + _ROW_INCHES * min(streams, _MOST_FULL_ROWS)
    title, caption = f"{result.title()}: timeline", " ".join(_sentences(result))
    return Chart(title, partial(_draw, result), caption, height, PAGE_WIDTH)


def _sentences(result: Result) -> Iterator[str]:
    yield "One typical call. A bar's number is its row in the table, and a gap is idle time."
    launches, time = result.metrics.get("launches"), result.metrics.get("time")
    if launches and launches.value >= len(result.timeline) + 1:
        total = quantity(launches.value, "count")
        yield f"It ends after {len(result.timeline):,} launches, of about {total}."
    if time and _span(result) > _NOTABLE_STRETCH * time.value:
        yield (
            f"It spans {quantity(_span(result), 's')}, though the case's time is "
            f"{quantity(time.value, 's')}: tracing and waits for the host lengthen its gaps."
        )


def _span(result: Result) -> float:
    return max(launch.start + launch.duration for launch in result.timeline)


def _draw(result: Result, axes: Axes) -> list[Key]:
    streams = sorted({launch.stream for launch in result.timeline})
    rows = {stream: row for row, stream in enumerate(streams)}
    span = _span(result)
    by_number = grouped(result.timeline, lambda launch: min(launch.kernel, len(COLOURS)))
    keys = []
    for number, launches in sorted(by_number.items()):
        colour = [*COLOURS, _OTHERS][number]
        _bars(axes, launches, rows, colour, len(result.timeline))
        keys.append((Mark("■", colour), _key(result, number)))
    wide = [launch for launch in result.timeline if launch.duration * _CHARACTERS > span / 2]
    _separate(axes, wide, rows)
    if len(streams) <= _MOST_FULL_ROWS:
        for launch in wide:
            _label(axes, launch, result.kernels[launch.kernel].name, rows[launch.stream], span)
    named = spaced(streams, _MOST_FULL_ROWS)
    axes.set_yticks([rows[stream] for stream in named], [f"stream {stream}" for stream in named])
    axes.set(xlim=(-0.002 * span, 1.002 * span), ylim=(len(streams) - 0.45, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.grid(visible=False, axis="y")
    axes.spines.left.set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(10, steps=[1, 2, 5, 10]))
    label_axis(axes.xaxis, "time from the first start", lambda t: short(t, "s") if t else "0")
    return keys


def _key(result: Result, number: int) -> str:
    if number == len(COLOURS):
        return "the others"
    return f"#{number + 1} {beginning(result.kernels[number].name, 44)}"


def _bars(
    axes: Axes, launches: Sequence[Launch], rows: dict[int, int], colour: str, among: int
) -> None:
    """Draw the launches as one path, which is far quicker and smaller than a rectangle each."""
    starts, durations, places = np.array(
        [(launch.start, launch.duration, rows[launch.stream]) for launch in launches]
    ).T
    xs = starts[:, None] + durations[:, None] * [0, 1, 1, 0]
    ys = places[:, None] + _HALF_BAR * np.array([-1, -1, 1, 1])
    path = Path.make_compound_path_from_polys(np.stack([xs, ys], axis=-1))
    outline = min(0.5, 25 / among)  # it keeps a brief launch visible, but would fill a crowd's gaps
    axes.add_artist(
        PathPatch(path, color=colour, lw=outline, snap=False, rasterized=among > MOST_VECTORS)
    )


def _separate(axes: Axes, launches: Sequence[Launch], rows: dict[int, int]) -> None:
    """Draw a line at the start of each bar, or launches back to back would read as one."""
    xs = [x for launch in launches for x in (launch.start, launch.start, np.nan)]
    ys = [rows[launch.stream] + y for launch in launches for y in (-0.4, 0.4, np.nan)]
    axes.plot(xs, ys, color="white", linewidth=0.5, solid_capstyle="butt", snap=False)


def _label(axes: Axes, launch: Launch, name: str, row: int, span: float) -> None:
    """Write the kernel's number on its bar if it fits, and its name if enough of that does."""
    room = int(launch.duration / span * _CHARACTERS)
    text = str(launch.kernel + 1)
    if room <= len(text):
        return
    if room > 14:
        text = beginning(f"#{text} {name}", room)
    colour = "white" if launch.kernel == COLOURS.index(BLUE) else BLACK
    middle = launch.start + launch.duration / 2
    axes.text(middle, row, text, ha="center", va="center", size=7.5, color=colour, in_layout=False)
