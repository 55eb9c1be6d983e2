"""A job's energy as the lines of CSC's gpu-energy, which scripts parse."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpudyno.output.energy import JOULES_PER_WH
from gpudyno.results.kinds import Kind
from gpudyno.results.model import Result
from gpudyno.results.text import abridged, printable

_SCOPES = {"module": " (whole module, CPU included)", "part of module": " (also within TOTAL)"}


def sensor_lines(results: Sequence[Result], *, with_node: bool = False) -> Iterator[str]:
    """`GPU 0: 1.00 Wh, avg power: 360.00 W (10.00 s)`, for each sensor that has a number."""
    for result in results:
        if result.kind is Kind.SENSOR_ENERGY and (metrics := result.metrics):
            line = f"{_label(result, with_node)}: {_watt_hours(metrics['energy'].value)} Wh"
            if "power" in metrics:
                watts, seconds = _digits(metrics["power"].value), _digits(metrics["duration"].value)
                line += f", avg power: {watts} W ({seconds} s)"
            yield line + _caveat(result)


def node_lines(results: Sequence[Result]) -> Iterator[str]:
    """`Node n1: GPU 3.00 Wh, CPU 0.10 Wh`, for each node. These add up to the totals."""
    joules: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for result in results:
        if result.kind is Kind.SENSOR_ENERGY and (energy := result.metrics.get("energy")):
            joules[result.where.host][str(result.params["kind"]).upper()] += energy.value
    if joules:
        yield "The ranks' lines do not add up to the job's total. These count each sensor once:"
    for node, kinds in joules.items():
        sums = ", ".join(f"{kind} {_watt_hours(value)} Wh" for kind, value in kinds.items())
        yield printable(f"Node {node}: {sums}")


def total_lines(results: Sequence[Result], tasks: int | None = None) -> Iterator[str]:
    """The lines of the totals, with the GPUs' `TOTAL` last. With `tasks` they are the job's."""
    totals = {r.params["kind"]: r for r in results if r.kind is Kind.TOTAL_ENERGY}
    scope = f" ({tasks} tasks)" if tasks else ""
    for kind, total in sorted(totals.items(), key=lambda item: item[0] == "gpu"):
        if co2 := total.metrics.get("co2"):
            yield f"CO2 of {str(kind).upper()}{scope}: {_digits(co2.value)} g{_caveat(total)}"
        name = "TOTAL" if kind == "gpu" else f"{str(kind).upper()} sum"
        if energy := total.metrics.get("energy"):
            yield f"{name}{scope}: {_watt_hours(energy.value)} Wh{_caveat(total)}"
        else:
            yield printable(f"{name}{scope}: unknown ({total.reason})")
    if totals and "gpu" not in totals:
        yield f"TOTAL{scope}: unknown (no GPU was metered)"


def remarks(results: Sequence[Result], *, with_node: bool = False) -> Iterator[str]:
    """Why a sensor has no line, what else its number covers, and bounds that are wide."""
    labels_by_note: dict[str, list[str]] = {}
    for result in (result for result in results if result.kind is Kind.SENSOR_ENERGY):
        energy, label = result.metrics.get("energy"), _label(result, with_node)
        if not energy:
            yield printable(f"WARNING: {label} is left out: {result.reason}")
            continue
        if energy.high and energy.high - (energy.low or 0) > 0.2 * energy.value:
            low, high = _watt_hours(energy.low or 0), _watt_hours(energy.high)
            yield f"NOTE: {label} is known only to lie between {low} and {high} Wh."
        for note in result.notes:
            labels_by_note.setdefault(note, []).append(label)
    for note, labels in labels_by_note.items():
        yield f"NOTE: {abridged(labels, ', ')}: {note}"


def _label(result: Result, with_node: bool) -> str:
    sensor = result.where.device.upper().replace(":", " ")
    return printable(f"Node {result.where.host}, {sensor}") if with_node else sensor


def _caveat(result: Result) -> str:
    scope = _SCOPES.get(str(result.settings.get("scope")), "")
    return scope + (printable(f" (partial: {result.reason})") if result.status == "partial" else "")


def _watt_hours(joules: float) -> str:
    return _digits(joules / JOULES_PER_WH)


def _digits(value: float) -> str:
    """Two decimals, or three significant digits where those would show too few."""
    decimals = 2 - math.floor(math.log10(value)) if 0 < value < 0.1 else 2
    return f"{value:.{decimals}f}"
