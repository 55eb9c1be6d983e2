"""Calls back to back: queued behind the gate for the device's own pace, and in a plain loop."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from gpudyno.devices.protocol import Sample
from gpudyno.engine.bench import GATE_TIMEOUTS, Bench, Series

_BATCHES = 6  # the fewest whose range is a 95% interval of their median
_FEWEST_FOR_AN_INTERVAL = 3
_SECONDS_WORTH_AN_INTERVAL = 0.1
_LONGEST_QUEUEING = 0.02
_SHORTEST_LOOP = 0.5e-3  # its first launch and its last wait add about 15 us
_LONGEST_UNEVEN_LOOP = 0.1


def batch_times(bench: Bench, series: Series) -> list[float]:
    """Seconds a call, in each of several batches. Empty if no batch fits behind the gate."""
    timer, settings, probe = bench.timer, bench.settings, _typical_call(series)
    wall_per_call = probe.elapsed + (probe.host if timer.queues_work else 0) or timer.resolution
    calls = min(
        math.ceil(_seconds_to_fill(bench) / _BATCHES / wall_per_call),
        math.ceil(_LONGEST_QUEUEING / max(probe.host, timer.resolution)),
    )
    calls = min(max(calls, _fewest_calls(series)), timer.batch_limit(probe))
    gate_timeout = GATE_TIMEOUTS[-1] if series.gated else None
    idle = timer.overhead(gated=series.gated).idle
    longest = max(_SECONDS_WORTH_AN_INTERVAL, 10 * settings.batch_target_time)
    if series.uneven:
        longest += _FEWEST_FOR_AN_INTERVAL * _LONGEST_UNEVEN_LOOP

    times: list[float] = []
    began, busy = bench.clock.now(), 0.0
    while calls:
        with bench.calling(series):
            elapsed = timer.batch(series.work, calls, gate_timeout)
        if elapsed is None:
            calls //= 8
            continue
        times.append(max(elapsed - idle, 0.0) / calls)
        busy += elapsed
        wall = bench.clock.now() - began
        enough = busy >= settings.batch_target_time or wall >= settings.batch_timeout
        spread_known = len(times) >= _FEWEST_FOR_AN_INTERVAL or wall >= longest
        if (enough and spread_known) or wall >= settings.timeout:
            break
    return times


def loop_times(bench: Bench, rivals: Sequence[Series]) -> list[list[float]]:
    """For each function, the wall time of a call in each of a few loops. Rivals take turns."""
    times: list[list[float]] = [[] for _ in rivals]
    lengths = [_calls_in_a_loop(bench, series) for series in rivals]
    began = bench.clock.now()
    for _ in range(_FEWEST_FOR_AN_INTERVAL):
        for series, calls, own in zip(rivals, lengths, times, strict=True):
            with bench.calling(series):
                own.append(bench.timer.loop(series.work, calls) / calls)
        if bench.clock.now() - began >= bench.settings.timeout:
            break
    return times


def _calls_in_a_loop(bench: Bench, series: Series) -> int:
    probe = _typical_call(series)
    seconds = max(fmean(series.seconds()), probe.host, bench.timer.resolution)
    calls = math.ceil(
        max(_seconds_to_fill(bench) / _FEWEST_FOR_AN_INTERVAL, _SHORTEST_LOOP) / seconds
    )
    return max(calls, _fewest_calls(series))


def _fewest_calls(series: Series) -> int:
    """Where calls are uneven, each batch or loop must hold its share of the slow ones."""
    if not series.uneven:
        return 1
    return min(len(series.samples), math.ceil(_LONGEST_UNEVEN_LOOP / fmean(series.seconds())))


def _seconds_to_fill(bench: Bench) -> float:
    return min(bench.settings.batch_target_time, bench.settings.batch_timeout)


def _typical_call(series: Series) -> Sample:
    samples = series.untraced_samples
    return Sample(median(one.elapsed for one in samples), median(one.host for one in samples))
