"""How a result was taken: its settings, and what a reader of its numbers must know."""

from collections.abc import Iterator

from gpudyno.cluster.library import THREAD_LEVELS
from gpudyno.results.model import Metric, Result
from gpudyno.suites.mpi.benchmark import Benchmark
from gpudyno.suites.mpi.catalog import has_param
from gpudyno.suites.mpi.sampling import ClockSampler, Limits, Sampler, Samples
from gpudyno.suites.mpi.session import Session
from gpudyno.suites.mpi.summary import Timing

_NOTABLE_TIME_OFF_CORE = 0.3


def label(
    result: Result,
    session: Session,
    benchmark: Benchmark,
    sampler: Sampler,
    samples: Samples,
    limits: Limits,
    obstacle: str | None,
) -> None:
    """`obstacle` is why it could not be replayed."""
    result.settings = {
        "timing": benchmark.timing.value,
        "engine": "python" if obstacle else "replay",
        "start": sampler.start,
        "thread_level": session.thread_level,
        "ranks": benchmark.size,
        "iterations": limits.iterations,
        "timeout": limits.seconds,
        "data_checked": type(benchmark).check is not Benchmark.check,
    }
    if obstacle:
        result.notes.append(f"Timed in Python, whose overhead is in the time: {obstacle}.")
    if isinstance(sampler, ClockSampler) and not sampler.gave_up:
        result.metrics["clock_error"] = Metric(sampler.clock_error, "s")
    elif benchmark.timing is Timing.MAX:
        cause = sampler.gave_up if isinstance(sampler, ClockSampler) else "ranks share cores"
        result.notes.append(
            f"Started from a barrier and not on the shared clock, as {cause}. "
            "The barrier's skew is in the time."
        )
    if samples.stopped_by == "timeout":
        result.notes.append(f"The time limit of {limits.seconds:g} s cut the iterations short.")
    # Python code may sleep, and threads and crowded ranks have notes of their own.
    expects_a_core = not (obstacle or session.is_crowded or benchmark.thread_level != "single")
    if expects_a_core and samples.off_core > _NOTABLE_TIME_OFF_CORE:
        result.notes.append(
            "A rank was off its core for much of the time, as under other work or a CPU quota, "
            "so the times may include waiting for it."
        )
    result.notes += [*session.warnings, *_on_threads(session, benchmark)]


def _on_threads(session: Session, benchmark: Benchmark) -> Iterator[str]:
    if session.thread_level == "multiple" != benchmark.thread_level:
        yield "MPI had full thread support, which can slow it. Run this one alone to avoid it."
    is_threaded = THREAD_LEVELS[benchmark.thread_level] > THREAD_LEVELS["single"]
    if is_threaded and has_param(type(benchmark)) and benchmark.param_label == "threads":
        threads = benchmark.param + (benchmark.thread_level == "funneled")  # those beside MPI's own
        if threads > min(len(place.cpus) for place in session.places):
            yield "A rank has more threads than CPUs, so the times include waiting for a core."
