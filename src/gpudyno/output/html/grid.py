"""Heat maps, in which a cell without a figure is hatched."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from gpudyno.output.html.cases import figure
from gpudyno.output.html.chart import Chart
from gpudyno.output.html.marks import BLACK, GREY, MOST_VECTORS, VERDICTS, Key, Mark
from gpudyno.output.html.scales import label_axis, short
from gpudyno.output.table import naturally
from gpudyno.results.metrics import phrase
from gpudyno.results.model import Result
from gpudyno.results.text import clipped

Cell = tuple[int, int]  # row and column

_WIDTH = 48  # in characters of a label
_LEAST_SPAN = 0.2  # of the colours, as a share of the largest value, or noise would look like news


class Side(NamedTuple):
    name: str
    labels: Sequence[str]


class Grid(NamedTuple):
    """The worse is the darker: the higher if it `is_cost`, else the lower. `flags` are verdicts."""

    rows: Side
    columns: Side
    values: Mapping[Cell, float]
    name: str
    unit: str
    flags: Mapping[Cell, str] = {}
    limits: tuple[float, float] | None = None
    is_cost: bool = False

    @staticmethod
    def of(
        results: Sequence[Result],
        cells: Sequence[tuple[str, str]],
        metric: str,
        row_name: str,
        column_name: str,
        *,
        mirrored: bool = False,
    ) -> "Grid":
        """Each result in the cell of those labels. If `mirrored`, also in its empty opposite."""
        placed = dict(zip(cells, results, strict=True))
        if mirrored:
            placed = {(column, row): result for (row, column), result in placed.items()} | placed
        rows, columns = (sorted(set(side), key=naturally) for side in zip(*placed, strict=True))
        by_cell = {(rows.index(r), columns.index(c)): result for (r, c), result in placed.items()}
        figures = {cell: found for cell, r in by_cell.items() if (found := figure(r, metric))}
        unit = next(iter(figures.values())).unit
        return Grid(
            Side(row_name, rows),
            Side(column_name, columns),
            {cell: found.value for cell, found in figures.items()},
            phrase(metric),
            unit,
            {cell: r.verdict for cell, r in by_cell.items() if r.verdict in ("fail", "warn")},
            is_cost=unit == "s",
        )

    def chart(self, title: str, caption: str) -> Chart:
        height = min(1.2 + 0.35 * len(self.rows.labels), 4.0)
        return Chart(title, self._draw, caption, max(height, 2.0))

    def _draw(self, axes: Axes) -> list[Key]:
        cells = np.full((len(self.rows.labels), len(self.columns.labels)), np.nan)
        for cell, value in self.values.items():
            cells[cell] = value
        least, most = np.nanmin(cells), np.nanmax(cells)
        span = max(most - least, _LEAST_SPAN * abs(most)) or 1
        low, high = self.limits or ((least, least + span) if self.is_cost else (most - span, most))
        axes.grid(visible=False)
        axes.patch.set(hatch="////", edgecolor="#d0d0d0")
        mesh = axes.pcolormesh(
            *(np.arange(count + 1) - 0.5 for count in cells.shape[::-1]),
            cells,
            cmap="viridis_r" if self.is_cost else "viridis",
            norm=Normalize(low, high),
            rasterized=cells.size > MOST_VECTORS,
            edgecolors="white" if max(cells.shape) <= 24 else "face",
            linewidth=0.4,
        )
        axes.invert_yaxis()
        _label(axes.yaxis, self.rows, 24)
        _label(axes.xaxis, self.columns, 24)
        if sum(len(label) + 2 for label in self.columns.labels) > _WIDTH:
            axes.tick_params(axis="x", labelrotation=90)
        beyond = "both" if self.limits else "neither"
        bar = axes.figure.colorbar(
            mesh, extend=beyond, ticks=MaxNLocator(5, steps=[1, 2, 5, 10]), aspect=14
        )
        label_axis(bar.ax.yaxis, self.name, lambda value: short(value, self.unit))
        texts = {cell: short(float(f"{v:.3g}"), self.unit) for cell, v in self.values.items()}
        if (max(map(len, texts.values())) + 1) * cells.shape[1] <= _WIDTH and len(cells) <= 16:
            for (row, column), text in texts.items():
                is_light = mesh.cmap(mesh.norm(cells[row, column]))[1] > 0.55
                colour = BLACK if is_light else "white"
                axes.text(column, row, text, ha="center", va="center", size=7, color=colour)
        gaps = [(Mark("▨", GREY), "no figure")] if len(self.values) < cells.size else []
        return [*self._draw_flags(axes), *gaps]

    def _draw_flags(self, axes: Axes) -> list[Key]:
        keys = []
        corner = 0.3 if len(self.columns.labels) <= 8 else 0  # beside the cell's figure
        for verdict, mark in VERDICTS.items():
            if cells := [cell for cell, own in self.flags.items() if own == verdict]:
                rows, columns = np.array(cells).T - corner
                axes.scatter(columns, rows, 45, mark.colour, marker=mark.marker, edgecolors="white")
                keys.append((mark, verdict))
        return keys


def _label(axis: Axis, side: Side, most: int) -> None:
    places = range(0, len(side.labels), -(-len(side.labels) // most))
    axis.set_ticks(places, [clipped(side.labels[at], 18) for at in places])
    axis.set_label_text(side.name)
