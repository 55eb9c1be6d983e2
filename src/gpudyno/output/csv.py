"""Results as one CSV table: a row for each case, and numbers unscaled."""

import csv
import io
from collections.abc import Iterator

from msgspec.structs import replace

from gpudyno.output.columns import case_columns, metric_columns, param_columns, verdict_columns
from gpudyno.output.faults import Hardware, suspects_of
from gpudyno.results.model import Finding, Result, Run
from gpudyno.results.text import printable

_FIRST = ["benchmark", "host", "device"]
_MIDDLE = ["status", "reason", "samples", "timer", "uneven", "roofline_bound"]
_VERDICT = ["verdict", "judged_metric", "against", "advice"]
_IDENTITY = ["uuid", "serial", "pci"]  # of the device that a check's verdict is on
_LAST = ["notes", "started"]


def to_csv(run: Run) -> str:
    """The run as CSV. A metric has the columns `time (s)`, `time_low (s)`, `time_high (s)`."""
    results = [row for own in (*run.earlier, run) for row in _rows(own)]
    first = [*_FIRST, "rank"] if any(result.ranks for _, result in results) else _FIRST
    identity = _IDENTITY if run.is_check else []
    ours = {*first, *_MIDDLE, *_VERDICT, *identity, *_LAST}
    params = [param_columns(result, ours) for _, result in results]
    metrics = [_metrics(result) for _, result in results]
    verdict = _VERDICT if any(result.verdict for result in run.results) else []
    header = [*first, *_names(params), *_MIDDLE, *verdict, *_names(metrics), *_LAST, *identity]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, header))
    for (of_run, result), *columns in zip(results, params, metrics, strict=True):
        row = _fixed(result) | of_run | columns[0] | columns[1]
        writer.writerow(inert(row.get(name)) for name in header)
    return text.getvalue()


def _rows(run: Run) -> Iterator[tuple[dict[str, object], Result]]:
    """Each result and then its ranks' own, with the cells that only the run can fill."""
    devices = Hardware(run).devices
    for result in run:
        cells: dict[str, object] = {"started": result.started or run.started}
        if result.is_judged:
            suspects = [devices[where] for where in suspects_of(result) if where in devices]
            for name in _IDENTITY:
                cells[name] = " ".join(filter(None, (getattr(own, name, "") for own in suspects)))
        yield cells, result
        for rank, own in enumerate(result.ranks):
            yield (
                cells | {"rank": rank},
                replace(own, benchmark=result.benchmark, params=result.params),
            )


def _fixed(result: Result) -> dict[str, object]:
    finding = result.finding or Finding()
    return {
        **case_columns(result),
        "samples": result.sampling.count if result.sampling else None,
        "timer": result.sampling.timer if result.sampling else None,
        "uneven": result.sampling.uneven if result.sampling else None,
        "roofline_bound": result.bound,
        **verdict_columns(result),
        "against": finding.against,
        "advice": finding.advice,
        "notes": " ".join(result.notes),
    }


def _metrics(result: Result) -> dict[str, object]:
    return {
        f"{column} ({metric.unit})": number
        for name, metric in result.metrics.items()
        for column, number in metric_columns(name, metric).items()
    }


def _names(rows: list[dict[str, object]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def inert(cell: object) -> object:
    """Text that a spreadsheet will not run as a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
