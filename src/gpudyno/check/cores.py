"""Measuring whether a rank has its core to itself, and how fast that core computes."""

import time

from gpudyno.api.record import where
from gpudyno.check.part import RunCase, Task
from gpudyno.engine.metrics import metric
from gpudyno.results.model import Metric, Result, Run
from gpudyno.stats.intervals import mean

_SLICES, _SECONDS_IN_A_SLICE = 8, 0.1  # a CPU quota is dealt out every 0.1 s
_ADDITIONS = 10_000


def measure(task: Task, _: RunCase) -> Run:
    """Spin in this process, where the launcher has put it."""
    shares, times = [], []
    for _slice in range(_SLICES):
        began, on_core, loops = time.monotonic(), time.thread_time(), 0
        while (spent := time.monotonic() - began) < _SECONDS_IN_A_SLICE:
            sum(range(_ADDITIONS))
            loops += 1
        shares.append(min((time.thread_time() - on_core) / spent, 1.0))
        times.append(spent / max(loops, 1))
    share = mean(shares)
    metrics = {
        "time": metric(mean(times)),
        "cpu_share": Metric(share.value, "1", max(share.low, 0.0), min(share.high, 1.0)),
    }
    return Run(results=[Result(benchmark=task.name, where=where(task.device), metrics=metrics)])
