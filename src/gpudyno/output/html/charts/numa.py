"""Heat maps of NUMA nodes: as each GPU sees them, and as they see each other."""

from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse, islice

from msgspec.structs import replace

from gpudyno.output.html import cases
from gpudyno.output.html.chart import Chart
from gpudyno.output.html.grid import Grid, Side
from gpudyno.results.kinds import Kind
from gpudyno.results.model import Host, Metric, Result

_FROM, _RATE, _MOST_HOSTS = "from_node_", "bytes_per_second", 2
# Each benchmark's metric, its name, the parameters of the rows and columns, and what a cell is.
_MAPS = {
    Kind.NUMA_SCORE: ("score", "GPU", None, "node", "The best rate to the GPU plus that back."),
    Kind.HOST_MEMORY: (
        "bytes_per_second",
        "CPUs' node",
        "cpu_node",
        "memory_node",
        "Bytes read and written by one node's CPUs in one node's memory.",
    ),
}


def charts(results: Sequence[Result]) -> Iterator[Chart]:
    """A check measures one node's memory for each node's CPUs, which makes no map."""
    yield from _of_a_check(results)
    for kind, (metric, rows, row_param, column_param, caption) in _MAPS.items():
        own = (r for r in results if r.kind is kind and column_param in r.params)
        by_host = cases.grouped(filterfalse(cases.is_judged, own), lambda r: r.where.host)
        for host, group in by_host.items():
            if len(group) > 1 and cases.having(group, metric):
                grid = _grid(group, metric, rows, _row_of(row_param), column_param)
                place = f" on {host}" * (len(by_host) > 1)
                yield grid.chart(f"{group[0].benchmark}{place}: {rows} by NUMA node", caption)


def _of_a_check(results: Sequence[Result]) -> Iterator[Chart]:
    """For a few hosts, the worst first."""
    mapped = (r for r in results if r.kind is Kind.NUMA_CHOICE and _rates_by_node(r))
    by_host = cases.grouped(sorted(mapped, key=cases.severity), lambda r: r.where.host)
    for host, group in islice(by_host.items(), _MOST_HOSTS):
        cells = {
            (result.where.device, node): replace(result, verdict=None, metrics={_RATE: rate})
            for result in group
            for node, rate in _rates_by_node(result).items()
        }
        grid = Grid.of(list(cells.values()), list(cells), _RATE, "GPU", "node of the memory")
        place = f" on {host}" * (len(by_host) > 1)
        rest = f" Of {len(by_host):,} hosts, {_MOST_HOSTS} are drawn, the worst first."
        caption = "The rate of copies to the GPU." + rest * (len(by_host) > _MOST_HOSTS)
        yield grid.chart(f"{group[0].benchmark}{place}: GPU by NUMA node", caption)


def _rates_by_node(result: Result) -> dict[str, Metric]:
    return {n.removeprefix(_FROM): m for n, m in result.metrics.items() if n.startswith(_FROM)}


def _row_of(param: str | None) -> Callable[[Result], str]:
    return lambda result: str(result.params.get(param, "")) if param else result.where.device


def _grid(
    results: list[Result], metric: str, name: str, row_of: Callable[[Result], str], column: str
) -> Grid:
    name_of = cases.namer(results, without=["node", "cpu_node", "memory_node"])
    cells = [(row_of(result), str(result.params[column])) for result in results]
    if len(set(cells)) < len(cells):  # more axes were swept, so each of their cases gets a row
        cells = [(f"{row_of(r)} {name_of(r)}", str(r.params[column])) for r in results]
    return Grid.of(results, cells, metric, name, "node of the memory")


def distance_charts(hosts: Sequence[Host]) -> Iterator[Chart]:
    """What the firmware says, for a run that measured nothing."""
    for host in hosts:
        nodes = host.numa_nodes
        if len(nodes) < 2 or any(len(node.distances) != len(nodes) for node in nodes):
            continue
        ids = [str(node.id) for node in nodes]
        distances = {node.id: node.distances for node in nodes}
        gpus = {
            f"GPU {gpu.index if gpu.number is None else gpu.number}": distances[gpu.numa_node]
            for gpu in host.gpus
            if gpu.numa_node in distances
        }
        for what, rows in ("GPU", gpus), ("node", dict(zip(ids, distances.values(), strict=False))):
            values = {
                (row, column): float(distance)
                for row, own in enumerate(rows.values())
                for column, distance in enumerate(own)
            }
            if values:
                sides = Side(what, list(rows)), Side("node of the memory", ids)
                yield Grid(*sides, values, "distance", "", is_cost=True).chart(
                    f"{host.name}: distance from each {what} to each NUMA node",
                    "The firmware's distances, in which 10 is local. They are not measured.",
                )
