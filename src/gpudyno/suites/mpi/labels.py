"""How a result was taken: its settings, and what a reader of its numbers must know."""

from gpudyno.comm.placement import is_oversubscribed
from gpudyno.results.model import Flag, Metric, Result
from gpudyno.suites.mpi.benchmark import Benchmark
from gpudyno.suites.mpi.sampling import ClockSampler, Limits, Sampler, Samples
from gpudyno.suites.mpi.summary import Timing
from gpudyno.suites.mpi.world import World

_NOTABLE_TIME_OFF_CORE = 0.3
_OVERSUBSCRIBED = "There are more ranks than cores, so the times include waiting for a core."
_BETWEEN_NODES = "Between nodes: its messages crossed the network."
_WITHIN_A_NODE = "Within one node: its messages did not cross the network."


def label(
    result: Result,
    world: World,
    benchmark: Benchmark,
    sampler: Sampler,
    samples: Samples,
    limits: Limits,
    obstacle: str | None,
    threads: list[int],
) -> None:
    """`obstacle` is why it could not be replayed, and `threads` has each rank's number."""
    result.settings = {
        "timing": benchmark.timing.value,
        "engine": "python" if obstacle else "replay",
        "start": sampler.start,
        "thread_level": world.thread_level,
        "ranks": len(threads),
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
        result.flag(
            Flag.CUT_SHORT, f"The time limit of {limits.seconds:g} s cut the iterations short."
        )
    # Python code may sleep, and threads and crowded ranks have notes of their own.
    expects_a_core = not (obstacle or world.is_oversubscribed or max(threads) > 1)
    if expects_a_core and samples.off_core > _NOTABLE_TIME_OFF_CORE:
        result.flag(
            Flag.OFF_CORE,
            "A rank was off its core for much of the time, as under other work or a CPU quota, "
            "so the times may include waiting for it.",
        )
    if world.is_oversubscribed:
        result.notes.append(_OVERSUBSCRIBED)
    if max(threads) > 1 and is_oversubscribed(world.places, threads):
        result.notes.append(
            "There are more threads than CPUs, so the times include waiting for a core."
        )
    if world.thread_level == "multiple" != benchmark.thread_level:
        result.notes.append(
            "MPI had full thread support, which can slow it. Run this one alone to avoid it."
        )


def label_path(result: Result, world: World, *, crosses_nodes: bool) -> None:
    """Say whether the result is the network's."""
    result.settings["crosses_nodes"] = crosses_nodes
    if 1 < world.node_count < len(world.places):  # only then is there any doubt
        result.notes.append(_BETWEEN_NODES if crosses_nodes else _WITHIN_A_NODE)
    if crosses_nodes and world.fabric_warning:
        result.notes.append(world.fabric_warning)
