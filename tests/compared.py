"""Runs to compare, written by hand."""

import gpudyno
from gpudyno.results.merge import merge
from gpudyno.results.model import Gpu, Host, Metric, Result, Run, Where


def about(value, unit="s", margin=0.002):
    return Metric(value, unit, value * (1 - margin), value * (1 + margin))


def case(time=1.0, name="scale", *, host="n1", device="gpu:0", metrics=(), params=(), **fields):
    timed = {} if time is None else {"time": time if isinstance(time, Metric) else about(time)}
    return Result(
        benchmark=name,
        params=dict(params),
        where=Where(host, device),
        metrics=timed | dict(metrics),
        **fields,
    )


def failed(name="scale", **fields):
    return case(None, name, status="failed", reason="it threw", **fields)


def skipped(name="scale"):
    return case(None, name, status="skipped", reason="too big")


def run_of(*results, gpu=None, **fields):
    gpus = [gpu or Gpu(name="H200", index=0)]
    hosts = [Host(name, gpus=gpus) for name in dict.fromkeys(r.where.host for r in results)]
    return Run(hosts=hosts, results=list(results), **fields)


def joined(*repeats):
    """As `gpudyno show` does it."""
    for number, result in enumerate(repeats):
        result.params["result file"] = f"{number}.json"
    return merge([run_of(result) for result in repeats])


def compare(old, new, **options):
    """Each side is a run, a list of results, or one."""
    runs = (
        side if isinstance(side, Run) else run_of(*(side if isinstance(side, list) else [side]))
        for side in (old, new)
    )
    return gpudyno.compare(*runs, **options)


def verdicts(old, new, **options):
    return [result.verdict for result in compare(old, new, **options).results]


def by_metric(old, new, **options):
    return {r.finding.metric: r.verdict for r in compare(old, new, **options).results}
