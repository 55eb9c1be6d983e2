"""Overlap maps: how much of a message hides behind a computation, by the size of each."""

from collections.abc import Iterator, Sequence

from gpudyno.output.html import cases
from gpudyno.output.html.chart import Chart
from gpudyno.output.html.grid import Grid, Side
from gpudyno.results.model import Result
from gpudyno.sequences import grouped

_METRIC = "overlap_ratio"
_CAPTION = "0 is full overlap, 1 is none, and more is worse than taking turns."


def charts(results: Sequence[Result]) -> Iterator[Chart]:
    swept = [r for r in results if r.kind and all(map(cases.is_number, _cell(r)))]
    for benchmark, group in cases.by_benchmark(swept).items():
        maps = grouped(group, cases.namer(group, without=["size", "compute_us"]))
        for name, own in maps.items():
            if cases.having(own, _METRIC):
                place = f" {name}" if len(maps) > 1 else ""
                yield _grid(own).chart(f"{benchmark}{place}: overlap", _CAPTION)


def _cell(result: Result) -> tuple[object, object]:
    return result.params.get("compute_us"), result.params.get("size", 0)


def _grid(results: list[Result]) -> Grid:
    """The map of the ratios. Cases without computation have no ratio, and so get no row."""
    cells = [(float(r.params["compute_us"]), float(r.params.get("size", 0))) for r in results]
    ratios = {
        cell: round(result.metrics[_METRIC].value, 3)
        for cell, result in zip(cells, results, strict=True)
        if _METRIC in result.metrics
    }
    times = sorted({cell[0] for cell in cells if cell[0] or cell in ratios}, reverse=True)
    sizes = sorted({size for _, size in cells})
    return Grid(
        Side("compute time", list(map(cases.Sweep("", "us", False).text, times))),
        Side("size", list(map(cases.Sweep("", "B", False).text, sizes))),
        {(times.index(time), sizes.index(size)): ratio for (time, size), ratio in ratios.items()},
        "overlap ratio",
        "",
        limits=(0, 2),
        is_cost=True,
    )
