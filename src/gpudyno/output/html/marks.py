"""Colours and shapes. The colours are Okabe and Ito's, and each goes with a shape or a word."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gpudyno.results.model import Metric

BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PINK, SKY, BLACK, GREY = "#cc79a7", "#56b4e9", "#222222", "#999999"
COLOURS = [BLUE, ORANGE, GREEN, PINK, SKY, RED]
MOST_VECTORS = 500  # more points than this are drawn as pixels, which keeps the file small

_MARKERS = {"●": "o", "■": "s", "▲": "^", "◆": "D", "▼": "v", "✖": "X"}


class Mark(NamedTuple):
    """How a series or a verdict looks."""

    symbol: str
    colour: str

    @property
    def marker(self) -> str:
        """The symbol, as Matplotlib calls it."""
        return _MARKERS[self.symbol]


Key = tuple[Mark, str]

PLAIN, FAINT, PEAK = Mark("●", BLUE), Mark("●", GREY), Mark("╌╌", BLACK)
_UNJUDGED = Mark("◆", GREY)
SERIES = list(islice(map(Mark, cycle(_MARKERS), cycle([*COLOURS, BLACK])), 12))
VERDICTS = {  # the worst first
    "fail": Mark("✖", RED),
    "failed": Mark("✖", RED),
    "slower": Mark("▲", RED),
    "warn": Mark("▲", ORANGE),
    "unsure": Mark("◆", ORANGE),
    "partial": Mark("◆", ORANGE),
    "missing": Mark("■", ORANGE),
    "faster": Mark("▼", BLUE),
    "fixed": Mark("●", BLUE),
    "new": Mark("■", SKY),
    "pass": Mark("●", BLUE),
    "same": Mark("●", GREY),
    "skipped": Mark("■", GREY),
}


def points(
    axes: Axes, places: Sequence[float], metrics: Sequence[Metric], mark: Mark, *, rows: bool
) -> None:
    """Draw each value with its interval: along x if the places are `rows`, else along y."""
    values = [metric.value for metric in metrics]
    is_crowd = len(values) > MOST_VECTORS
    spans = [
        (place, metric.low, metric.high)
        for place, metric in zip(places, metrics, strict=True)
        if metric.low is not None and metric.high is not None
    ]
    at, low, high = np.array(spans).reshape(-1, 3).T
    gap = np.full_like(at, np.nan)  # one broken line is far quicker to draw than a line for each
    along, across = np.c_[low, high, gap].ravel(), np.c_[at, at, gap].ravel()
    axes.plot(
        *((along, across) if rows else (across, along)),
        color=mark.colour,
        linewidth=0.4 if is_crowd else 1.1,
        alpha=0.4 if is_crowd else 1,
        rasterized=is_crowd,
    )
    axes.plot(
        *((values, places) if rows else (places, values)),
        linestyle="none",
        marker=mark.marker,
        markersize=1.5 if is_crowd else 5 if mark.symbol in "●■◆" else 6.5,
        markeredgewidth=0,
        color=mark.colour,
        rasterized=is_crowd,
    )


def verdict_points(
    axes: Axes,
    places: Sequence[float],
    metrics: Sequence[Metric],
    verdicts: Sequence[str | None],
    *,
    rows: bool,
) -> list[Key]:
    """Points in the marks of their verdicts, with the worst on top."""
    keys = []
    for verdict in [None, *reversed(VERDICTS)]:
        if own := [at for at, other in enumerate(verdicts) if other == verdict]:
            mark = VERDICTS[verdict] if verdict else _UNJUDGED if any(verdicts) else PLAIN
            points(axes, [places[at] for at in own], [metrics[at] for at in own], mark, rows=rows)
            keys += [(mark, verdict or "no verdict of its own")] if any(verdicts) else []
    return keys[::-1]
