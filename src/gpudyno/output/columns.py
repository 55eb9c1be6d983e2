"""The columns that a result has both in CSV and in a DataFrame."""

from collections.abc import Collection

from gpudyno.results.model import Metric, Result


def case_columns(result: Result) -> dict[str, object]:
    """What ran where, and how that ended."""
    return {
        "benchmark": result.benchmark,
        "host": result.where.host,
        "device": result.where.device,
        "status": result.status,
        "reason": result.reason,
    }


def verdict_columns(result: Result) -> dict[str, object]:
    return {"verdict": result.verdict, "judged_metric": result.finding and result.finding.metric}


def param_columns(result: Result, taken: Collection[str]) -> dict[str, object]:
    """The parameters. One whose name another column has taken becomes `params.NAME`."""
    return {f"params.{name}" if name in taken else name: v for name, v in result.params.items()}


def metric_columns(name: str, metric: Metric) -> dict[str, float]:
    """The value and those bounds that it has, such as `time`, `time_low` and `time_high`."""
    numbers = {name: metric.value, f"{name}_low": metric.low, f"{name}_high": metric.high}
    return {column: number for column, number in numbers.items() if number is not None}
