"""Energy results as the lines of CSC's gpu-energy, which batch scripts parse."""

import math
from collections.abc import Iterator, Sequence

from gpudyno.results.model import Result
from gpudyno.results.text import printable

_JOULES_PER_WH = 3600


def sensor_lines(results: Sequence[Result]) -> Iterator[str]:
    """`GPU 0: 1.00 Wh, avg power: 360.00 W (10.00 s)`, for each sensor that has a number."""
    for result in results:
        if result.benchmark == "energy" and (metrics := result.metrics):
            line = f"{_label(result)}: {_digits(metrics['energy'].value / _JOULES_PER_WH)} Wh"
            if "power" in metrics:
                watts, seconds = _digits(metrics["power"].value), _digits(metrics["duration"].value)
                line += f", avg power: {watts} W ({seconds} s)"
            yield line + _caveat(result)


def total_lines(results: Sequence[Result], tasks: int | None = None) -> Iterator[str]:
    """`TOTAL` is the GPUs' energy alone, and comes last. With `tasks` they are the job's totals."""
    totals = {r.params["kind"]: r for r in results if r.benchmark == "energy.total"}
    scope = f" ({tasks} tasks)" if tasks else ""
    for kind, total in sorted(totals.items(), key=lambda item: item[0] == "gpu"):
        if co2 := total.metrics.get("co2"):
            yield f"CO2 of {str(kind).upper()}{scope}: {_digits(co2.value)} g{_caveat(total)}"
        name = "TOTAL" if kind == "gpu" else f"{str(kind).upper()} sum"
        if energy := total.metrics.get("energy"):
            yield f"{name}{scope}: {_digits(energy.value / _JOULES_PER_WH)} Wh{_caveat(total)}"
        else:
            yield printable(f"{name}{scope}: unknown ({total.reason})")
    if totals and "gpu" not in totals:
        yield f"TOTAL{scope}: unknown (no GPU was metered)"


def remarks(results: Sequence[Result]) -> Iterator[str]:
    """Why a sensor has no line, what else its number covers, and bounds that are wide."""
    labels_by_note: dict[str, list[str]] = {}
    for result in (result for result in results if result.benchmark == "energy"):
        energy = result.metrics.get("energy")
        if not energy:
            yield printable(f"WARNING: {_label(result)} is left out: {result.reason}")
            continue
        if energy.high and energy.high - (energy.low or 0) > 0.2 * energy.value:
            low, high = (_digits(j / _JOULES_PER_WH) for j in (energy.low or 0, energy.high))
            yield f"NOTE: {_label(result)} is known only to lie between {low} and {high} Wh."
        for note in result.notes:
            labels_by_note.setdefault(note, []).append(_label(result))
    for note, labels in labels_by_note.items():
        yield f"NOTE: {', '.join(labels)}: {note}"


def _label(result: Result) -> str:
    return result.where.device.upper().replace(":", " ")


def _caveat(result: Result) -> str:
    return printable(f" (partial: {result.reason})") if result.status == "partial" else ""


def _digits(value: float) -> str:
    """Two decimals, or three significant digits where those would show too few."""
    decimals = 2 - math.floor(math.log10(value)) if 0 < value < 0.1 else 2
    return f"{value:.{decimals}f}"
