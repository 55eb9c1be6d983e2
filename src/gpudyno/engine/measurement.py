"""One measurement from start to end: of one function, or of several in a race."""

from collections.abc import Mapping

import numpy as np

from gpudyno.devices.protocol import Overhead, Work
from gpudyno.engine import metrics, notes
from gpudyno.engine.batch import batch_times
from gpudyno.engine.energy import add_energy
from gpudyno.engine.sampling import (
    PATIENCES,
    Bench,
    Series,
    sample_once,
    sample_together,
    take_sample,
    warm_up,
)
from gpudyno.results.model import Metric, Result, Sampling, Where
from gpudyno.results.text import quantity
from gpudyno.stats.intervals import Estimate, median


def measure_all(bench: Bench, works: Mapping[str, Work], where: Where) -> list[Result]:
    """A result for each function. Several are interleaved, and get ratios to the first."""
    settings, began = bench.settings, bench.clock.perf_counter()
    gated = bench.timer.queues_work and settings.gate and not settings.run_once
    group = [Series(name, work, list(PATIENCES) if gated else []) for name, work in works.items()]
    for series in group:
        (sample_once if settings.run_once else warm_up)(bench, series)
    if reason := _reason_to_skip(bench, group):
        return [
            Result(benchmark=s.name, where=where, status="skipped", reason=reason) for s in group
        ]
    if not settings.run_once:
        sample_together(bench, group)

    results = [_summarize(bench, series, where) for series in group]
    if len(group) > 1:
        _add_ratios(bench, group, results)
    for series, result in zip(group, results, strict=True):
        if settings.batch and not settings.run_once and series.gated == bench.timer.queues_work:
            _add_batch_time(bench, series, result)
    for series, result in zip(group, results, strict=True):
        if bench.probe:
            add_energy(bench, series, result)
    for result in results:
        result.metrics["wall_time"] = Metric(bench.clock.perf_counter() - began, "s")
    return results


def _reason_to_skip(bench: Bench, group: list[Series]) -> str | None:
    limit = bench.settings.skip_time
    if limit <= 0 or bench.settings.run_once:
        return None
    longest = max(take_sample(bench, s).elapsed - _overhead(bench, s).value for s in group)
    if longest >= limit:
        return None
    return f"a call takes {quantity(max(longest, 0), 's')}, under skip-time {quantity(limit, 's')}"


def _overhead(bench: Bench, series: Series) -> Overhead:
    if bench.settings.run_once:  # measuring it would put our kernels in the profile
        return Overhead(0.0, 0.0, 0.0, 0.0)
    overhead = bench.timer.overhead(gated=series.gated)
    # Waiting for another stream costs up to two more events.
    return overhead._replace(error=overhead.error + 2 * overhead.idle * _strayed(series))


def _strayed(series: Series) -> bool:
    return 2 * sum(sample.strayed for sample in series.samples) >= len(series.samples) > 0


def _summarize(bench: Bench, series: Series, where: Where) -> Result:
    timer, overhead = bench.timer, _overhead(bench, series)
    elapsed = np.array(series.elapsed())
    net = np.maximum(elapsed - overhead.value, 0.0)
    # On the CPU the host's time is the time itself.
    host = np.array([sample.host for sample in series.samples]) if timer.queues_work else net
    shares = series.clock_shares()
    sag = metrics.clock_sag(shares, overhead)
    time = metrics.net_time(elapsed, overhead, timer.resolution, sag)
    unresolved = time.value < timer.resolution
    result = Result(
        benchmark=series.name,
        where=where,
        notes=[
            *series.notes,
            *notes.on_gate(bench, series),
            *notes.on_clock(bench, series),
            *([notes.clock_sag(sag)] if sag else []),
            *([notes.STRAYED] if _strayed(series) else []),
            *([notes.below_resolution(timer.resolution)] if unresolved else []),
        ],
        metrics={
            "time": time,
            **metrics.spread("time", net, error=overhead.error),
            "host_time": metrics.metric(median(host)) if timer.queues_work else time,
            **metrics.spread("host_time", host),
            "event_time": metrics.metric(median(elapsed), error=timer.tick),
        },
        settings=bench.settings.recorded(),
        sampling=Sampling(
            count=len(elapsed),
            dropped=series.dropped,
            stopped_by=series.stopped_by,
            cache="cold" if timer.flushes else "warm",
            includes_host_time=not series.gated,
            below_resolution=unresolved,
        ),
        samples={"time": net.tolist(), "host_time": host.tolist(), "event_time": elapsed.tolist()},
    )
    if not bench.settings.run_once:
        cost = Estimate(overhead.value, overhead.value, overhead.value)
        result.metrics["timer_overhead"] = metrics.metric(cost, error=overhead.error)
    if shares and timer.nominal_clock:
        result.samples["clock"] = [round(share * timer.nominal_clock, -3) for share in shares]
        result.metrics["clock"] = metrics.metric(median(result.samples["clock"]), "Hz")
    return result


def _add_ratios(bench: Bench, group: list[Series], results: list[Result]) -> None:
    first = results[0]
    for series, result in zip(group, results, strict=True):
        if any(r.sampling and r.sampling.below_resolution for r in (first, result)):
            result.notes.append("There is no ratio, since a time is below the timer's resolution.")
        elif result is first:
            result.metrics["ratio"] = Metric(1.0, "x", 1.0, 1.0)
        else:
            result.metrics["ratio"] = metrics.ratio(
                np.array(result.samples["time"]),
                np.array(first.samples["time"]),
                errors=(_overhead(bench, series).error, _overhead(bench, group[0]).error),
                tick=bench.timer.tick,
            )


def _add_batch_time(bench: Bench, series: Series, result: Result) -> None:
    if not bench.setup and (times := batch_times(bench, series)):
        result.metrics["batch_time"] = metrics.metric(median(times))
        result.samples["batch_time"] = times
    result.notes += notes.on_batch(bench, result.metrics)
