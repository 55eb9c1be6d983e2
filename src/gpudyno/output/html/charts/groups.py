"""A map of the GPUs that measured in groups, by node and by rail."""

from collections.abc import Iterator, Sequence

from gpudyno.output.html import cases
from gpudyno.output.html.chart import Chart
from gpudyno.output.html.grid import Grid
from gpudyno.results.kinds import Kind
from gpudyno.results.metrics import phrase
from gpudyno.results.model import Result
from gpudyno.sequences import grouped

_METRIC = "bus_bytes_per_second"
_MOST_NODES = 24


def charts(results: Sequence[Result]) -> Iterator[Chart]:
    """Of each benchmark's largest size."""
    of_groups = [
        r for r in results if r.kind is Kind.COLLECTIVE and "group" in r.params and r.ranks
    ]
    for title, case in grouped(cases.having(of_groups, _METRIC), _title).items():
        largest = grouped(case, lambda result: result.params["group"]).values()
        last = [max(own, key=lambda result: int(result.params["size"])) for own in largest]
        best = {cell: result for result in sorted(last, key=_rate) for cell in _cells(result)}
        worst_first = dict.fromkeys(node for node, _ in sorted(best, key=lambda c: _rate(best[c])))
        nodes = set(list(worst_first)[:_MOST_NODES])
        cells = [cell for cell in best if cell[0] in nodes]
        caption = (
            "Each GPU shows the fastest group that it was in, at the largest size. A slow node "
            "darkens its row, a slow rail its column, and a slow GPU one cell."
        )
        if len(nodes) < len(worst_first):
            caption += f" These are the slowest {len(nodes)} of {len(worst_first):,} nodes."
        grid = Grid.of([best[cell] for cell in cells], cells, _METRIC, "node", "rail")
        yield grid.chart(f"{title}: {phrase(_METRIC)} of the groups", caption)


def _title(result: Result) -> str:
    names = (name for name in result.params if name not in ("size", "group"))
    return " ".join([result.benchmark, *(cases.param_words(result, name) for name in names)])


def _rate(result: Result) -> float:
    return result.metrics[_METRIC].value


def _cells(result: Result) -> list[tuple[str, str]]:
    return [(str(own.settings.get("node")), str(own.settings.get("rail"))) for own in result.ranks]
