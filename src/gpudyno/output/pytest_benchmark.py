"""Results in the JSON of pytest-benchmark, which its `compare` and many dashboards read."""

import json
from collections import Counter
from typing import Any

from gpudyno.comparison.cases import exact_case, is_measured
from gpudyno.results.model import PYTEST_ID, PYTEST_TEST, RIVAL, Result, Run
from gpudyno.sequences import grouped

_FENCE = 1.5  # Tukey's: a time that is so many interquartile ranges out is an outlier


def to_pytest_benchmark(run: Run) -> str:
    """A benchmark for each case that has samples of a time. Repeats of a case share one."""
    timed = [result for result in run if is_measured(result) and _times(result)]
    cases = grouped(timed, lambda result: (exact_case(result), result.where_to_repeat)).values()
    uses = Counter((first.benchmark, _param(first)) for first, *_ in cases)
    several_hosts = len({result.where_to_repeat.host for result in timed}) > 1
    benchmarks = []
    for repeats in cases:
        first, param = repeats[0], _param(repeats[0])
        if uses[first.benchmark, param] > 1:  # readers keep only one benchmark of a name
            param = first.title(with_host=several_hosts).removeprefix(f"{first.benchmark} ")
        benchmarks.append(_benchmark(repeats, param))
    document = {
        "generator": "gpudyno",
        "machine_info": {
            "node": ", ".join(host.name for host in run.hosts),
            "python_version": run.versions.get("python"),
            "gpus": [gpu.name for gpu in run.gpus().values()],
        },
        "commit_info": {"id": run.commit or "unversioned", "dirty": run.dirty},
        "benchmarks": benchmarks,
        "datetime": run.started,
        "version": run.versions.get("gpudyno"),
    }
    return json.dumps(document, allow_nan=False) + "\n"


def _times(result: Result) -> list[float]:
    """Its samples in seconds. A job whose energy was measured has one, its duration."""
    if "time" in result.metrics:
        return result.samples.get("time", [])
    return [result.metrics["duration"].value] if "duration" in result.metrics else []


def _param(result: Result) -> str:
    """What stands in brackets after a test's name. A test keeps its id, and so its history."""
    values = list(result.params.values())
    if test_id := result.settings.get(PYTEST_ID):
        values = [test_id, result.params[RIVAL]] if RIVAL in result.params else [test_id]
    return "-".join(map(str, values))


def _benchmark(repeats: list[Result], param: str) -> dict[str, Any]:
    first = repeats[0]
    suffix = f"[{param}]" if param else ""
    metrics = {name: metric.value for name, metric in first.main_metrics().items()}
    return {
        "group": first.benchmark,
        "name": first.benchmark.split("::")[-1] + suffix,
        "fullname": f"{first.settings.get(PYTEST_TEST, first.benchmark)}{suffix}",
        "params": first.params or None,
        "param": param or None,
        "extra_info": {"device": first.where.device, **(metrics if len(repeats) == 1 else {})},
        "options": {"timer": first.sampling and first.sampling.timer},
        "stats": _stats([time for result in repeats for time in _times(result)]),
    }


def _stats(data: list[float]) -> dict[str, Any]:
    """The statistics, as pytest-benchmark defines them."""
    import numpy as np  # `gpudyno energy` loads this module in every rank, and must start quickly

    times = np.array(data)
    mean, deviation = float(times.mean()), float(times.std(ddof=1)) if len(data) > 1 else 0.0
    q1, median, q3 = np.quantile(times, [0.25, 0.5, 0.75], method="hazen").tolist()
    inside = times[(times >= q1 - _FENCE * (q3 - q1)) & (times <= q3 + _FENCE * (q3 - q1))]
    beyond_deviation = int(np.sum((times < mean - deviation) | (times > mean + deviation)))
    return {
        "min": min(data),
        "max": max(data),
        "mean": mean,
        "stddev": deviation,
        "rounds": len(data),
        "median": median,
        "iqr": q3 - q1,
        "q1": q1,
        "q3": q3,
        "iqr_outliers": len(data) - len(inside),
        "stddev_outliers": beyond_deviation,
        "outliers": f"{beyond_deviation};{len(data) - len(inside)}",
        "ld15iqr": float(inside.min()),
        "hd15iqr": float(inside.max()),
        "ops": 1 / mean if mean else 0.0,
        "total": sum(data),
        "data": data,
        "iterations": 1,
    }
