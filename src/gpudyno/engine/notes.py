"""What a reader of the numbers must know about how they were taken."""

from collections.abc import Iterator

import numpy as np

from gpudyno.engine.sampling import Bench, Series
from gpudyno.results.model import Metric
from gpudyno.results.text import quantity

_NOTABLE_CLOCK_FALL = 0.02


def on_gate(bench: Bench, series: Series) -> Iterator[str]:
    """Whether the gate kept the host's time out."""
    if bench.settings.run_once:
        yield (
            "Run once, for a profiler: the time includes host time, the timer's cost "
            "and whatever a first call does."
        )
    elif series.gated and series.outlasted_gate:
        yield f"Calls left out as they outlasted the gate: {series.outlasted_gate}."
    elif series.outlasted_gate:
        yield (
            "The time includes host time, and there is no batch time: the function waits for "
            "the GPU, launches too much to queue, or runs under a profiler."
        )
    elif bench.timer.queues_work and not series.gated:
        cause = "a rival waits for the GPU" if bench.settings.gate else "the gate is off"
        yield f"The time includes host time, and there is no batch time: {cause}."


def on_clock(bench: Bench, series: Series) -> Iterator[str]:
    """A clock that was low, or fell while the samples were taken."""
    shares = np.array(series.clock_shares())
    nominal, threshold = bench.timer.nominal_clock, bench.settings.throttle_threshold
    if not len(shares) or not nominal:
        return
    if series.gated and (throttled := np.count_nonzero(shares < threshold)):
        yield (
            f"{throttled} of the samples were throttled, down to {shares.min():.0%} of the GPU's "
            "clock, so a cooler or busier GPU may be faster."
        )
    early = float(np.median(series.first_clock_shares))
    late = float(np.median(shares[-max(len(shares) // 4, 1) :]))
    if late < early * (1 - _NOTABLE_CLOCK_FALL):
        before, after = quantity(early * nominal, "Hz"), quantity(late * nominal, "Hz")
        yield f"The GPU's clock fell from {before} to {after} under this load."


def on_batch(bench: Bench, metrics: dict[str, Metric]) -> Iterator[str]:
    """Why there is no batch time, or why a plain loop would not reach it."""
    if bench.setup:
        yield "There is no batch time, since setup cannot run between queued calls."
    elif "batch_time" not in metrics:
        yield "There is no batch time, since the calls could not be queued."
    elif bench.timer.queues_work and metrics["host_time"].value > metrics["batch_time"].value:
        yield (
            "The host is the limit: a call takes it longer than batch_time, "
            "so a plain loop runs at host_time."
        )


def clock_sag(sag: float) -> str:
    return (
        f"The work pulls the GPU's clock down by {sag:.0%}, so its time follows power and "
        "temperature. The interval allows for that, and a race cancels it."
    )


def below_resolution(resolution: float) -> str:
    return f"The time is below what the timer resolves, {quantity(resolution, 's')}."


STRAYED = (
    "The work ran on another stream, and was timed to its end there. "
    "Pass that stream as stream= for a tighter interval."
)
OVER_PEAK = (
    "The rate is over the memory's peak: some bytes got no further than the cache, "
    "as the last writes of a short kernel do, or fewer moved than were declared."
)
