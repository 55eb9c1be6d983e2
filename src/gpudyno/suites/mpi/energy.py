"""The joules of an MPI benchmark, from the CPU packages of the nodes on which it runs."""

import math

from gpudyno import clock
from gpudyno.engine.energy import Status, add_fault, add_total, measure_energy
from gpudyno.errors import SensorError
from gpudyno.results.model import Result
from gpudyno.suites.mpi.benchmark import Benchmark, Recording
from gpudyno.suites.mpi.sampling import Samples
from gpudyno.suites.mpi.summary import Scale, Timing
from gpudyno.suites.mpi.world import World

_SECONDS_IN_A_CHUNK = 0.05  # after which the ranks agree on whether to go on


def add_energy(
    result: Result,
    world: World,
    benchmark: Benchmark,
    recording: Recording,
    samples: Samples,
    scale: Scale,
) -> int:
    """Repeat the iteration back to back, on all ranks, and give the number of times that it ran.

    The energy is for the same part of an iteration as the time is.
    """
    control, rounds = world.group_for(type(benchmark)).control, 0
    (seconds,) = control.maximum([samples.elapsed.mean()])
    iterations = math.ceil(_SECONDS_IN_A_CHUNK / max(seconds, world.timer_cost))
    pairs = 1 if benchmark.collective or benchmark.timing is Timing.MAX else control.size // 2

    def run_chunk() -> None:
        nonlocal rounds
        recording.tape.play(iterations)
        rounds += iterations
        control.barrier()  # a rank that only sends ends its part early
        world.on_progress()

    def exchange(status: Status) -> list[Status]:
        if not rounds:  # the idle power is being read, and MPI's own waits would spin
            control.sleeping_barrier(world.on_progress)
        return control.allgather(status)

    try:
        calls = iterations * scale.divisor * pairs
        add_total(result, measure_energy(run_chunk, calls, world.probe, clock, exchange))
    except SensorError as error:
        add_fault(result, error)
        return rounds
    if pairs > 1:
        result.notes.append(
            f"The {pairs} pairs ran at once. The power is that of them all, "
            "and the energy is one pair's equal share."
        )
    return rounds
