"""Results as a DataFrame, with a row for each result."""

from typing import Any

from gpudyno.errors import UsageError
from gpudyno.output.columns import case_columns, metric_columns, param_columns, verdict_columns
from gpudyno.results.model import Result, Run


def to_pandas(run: Run) -> Any:
    """A metric has the columns `time`, `time_low` and `time_high`, and `attrs` has its unit."""
    try:
        import pandas
    except ImportError:
        raise UsageError("to_pandas needs pandas: pip install pandas") from None
    units = {name: metric.unit for result in run for name, metric in result.metrics.items()}
    facts = [_facts(result) for result in run]
    figures = [_figures(result) for result in run]
    taken = set[str]().union(*facts, *figures)
    params = [param_columns(result, taken) for result in run]
    frame = pandas.concat(map(pandas.DataFrame, (params, facts, figures)), axis=1)
    frame.attrs["units"] = units
    return frame


def _facts(result: Result) -> dict[str, object]:
    verdict = verdict_columns(result) if result.verdict else {}
    return {**case_columns(result), "flags": " ".join(result.flags), **verdict}


def _figures(result: Result) -> dict[str, float]:
    return {
        column: number
        for name, metric in result.metrics.items()
        for column, number in metric_columns(name, metric).items()
    }
