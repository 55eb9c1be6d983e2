"""The warm batch time: calls queued back to back, so that only the device sets the pace."""

import math

from gpudyno.devices.protocol import Sample
from gpudyno.engine.sampling import PATIENCES, Bench, Series
from gpudyno.stats.intervals import median_by_ranks

_BATCHES = 6  # the fewest whose range is a 95% interval of their median
_LONGEST_QUEUEING = 0.02


def batch_times(bench: Bench, series: Series) -> list[float]:
    """Seconds a call, in each of several batches. Empty if no batch fits behind the gate."""
    timer, settings = bench.timer, bench.settings
    probe = Sample(
        elapsed=median_by_ranks(series.elapsed()).value,
        host=median_by_ranks([sample.host for sample in series.samples]).value,
    )
    wall_per_call = probe.elapsed + (probe.host if timer.queues_work else 0) or timer.resolution
    calls = min(
        timer.batch_limit(probe),
        math.ceil(
            min(settings.batch_target_time, settings.batch_timeout) / _BATCHES / wall_per_call
        ),
        math.ceil(_LONGEST_QUEUEING / max(probe.host, timer.resolution)),
    )
    patience = PATIENCES[-1] if series.gated else None
    idle = timer.overhead(gated=series.gated).idle

    times: list[float] = []
    began, busy = bench.clock.perf_counter(), 0.0
    while calls:
        elapsed = timer.batch(series.work, calls, patience)
        bench.check_output()
        bench.on_progress()
        if elapsed is None:
            calls //= 8
            continue
        times.append(max(elapsed - idle, 0.0) / calls)
        busy += elapsed
        wall = bench.clock.perf_counter() - began
        enough = busy >= settings.batch_target_time or wall >= settings.batch_timeout
        # Three batches give an interval, which is worth some time but not long calls.
        spread_known = len(times) >= 3 or wall >= 10 * settings.batch_target_time
        if (enough and spread_known) or wall >= settings.timeout:
            break
    return times
