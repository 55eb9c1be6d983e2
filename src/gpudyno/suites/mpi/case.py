"""One benchmark at one size and parameter: record, sample, check, and sum up."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from gpudyno.comm.library import THREAD_LEVELS
from gpudyno.comm.replay.dry_run import record
from gpudyno.comm.replay.recorder import Work
from gpudyno.comm.replay.stand_ins import NotReplayable
from gpudyno.comm.replay.tape import Tape
from gpudyno.engine.metrics import Array
from gpudyno.errors import Cause, MeasurementError, WrongDataError
from gpudyno.results.model import Metric, Param, Result, Where
from gpudyno.results.text import quantity
from gpudyno.suites.mpi.benchmark import Benchmark, require_thread_level
from gpudyno.suites.mpi.catalog import has_param
from gpudyno.suites.mpi.data import Bytes, pattern
from gpudyno.suites.mpi.labels import label, label_path
from gpudyno.suites.mpi.options import Options
from gpudyno.suites.mpi.sampling import ClockSampler, Limits, Sampler, Samples
from gpudyno.suites.mpi.summary import Amounts, Scale, Timing, add_overlap, summarize
from gpudyno.suites.mpi.world import World

_SECONDS_FOR_ACKS = 0.02
_SENDS_LESS = (
    "There is no bandwidth, as less than the size is sent in this time. "
    "Set size_sent, amounts or timing to what the calls do."
)


class _Program(NamedTuple):
    """`obstacle` is why some rank runs its part in Python. `threads` has each rank's number."""

    tape: Tape
    obstacle: str | None
    threads: list[int]
    moved: float  # the most bytes that any rank sends and receives


@dataclass
class Case:
    """The benchmark has its parameter set. All ranks of its group call `measure` together."""

    world: World
    benchmark: Benchmark
    size: int
    options: Options

    def __post_init__(self) -> None:
        self._group = self.world.group_for(type(self.benchmark))
        self._control = self._group.control

    def blank(self, client: int | None = None) -> Result:
        """A result that only names the case: for one client's pair, or else for the whole group."""
        benchmark, ranks = self.benchmark, self._control.size
        params: dict[str, Param] = {"size": self.size}
        if has_param(type(benchmark)):
            params = {benchmark.param_label: benchmark.param, **params}
        if client is None:
            device = f"ranks:0-{ranks - 1}"
        else:
            device = (
                f"ranks:{client},{client + ranks // 2}"
                if benchmark.halves
                else f"ranks:{client}-{client + 1}"
            )
        where = Where(self.world.places[client or 0].host, device)
        return Result(
            benchmark=f"mpi.{benchmark.name}", kind=benchmark._kind, params=params, where=where
        )

    def unmeasured(
        self, status: Literal["skipped", "failed"], reason: str, cause: Cause | None = None
    ) -> list[Result]:
        return (
            [replace(self.blank(), status=status, reason=reason, cause=cause)]
            if self._control.rank == 0
            else []
        )

    def obstacle(self) -> str | None:
        """Why no rank may try it."""
        needed, provided = self.benchmark.thread_level, self.world.thread_level
        if THREAD_LEVELS[needed] > THREAD_LEVELS[provided]:
            return f"it needs thread level {needed}, and the library gives {provided}"
        memory = self._control.maximum([self.benchmark.memory(self.size)])[0]
        if memory > self.world.memory:
            free = quantity(self.world.memory, "B")
            return f"it needs up to {quantity(memory, 'B')} on a rank, and each has {free}"
        return None

    def measure(self, iterations: int) -> tuple[list[Result], Samples]:
        """Only rank 0 gets the results: one for each pair, or one for the group."""
        benchmark, began = self.benchmark, time.monotonic()
        limits = Limits(iterations, self.options.seconds, precise=not self.options.iterations)
        ack_latency = self._ack_latency()
        buffer, sampler = pattern(benchmark.rank, self.size), self._sampler()
        benchmark.rounds, benchmark._work = 0, Work()
        benchmark.init(buffer)
        samples, alone, program = self._sample(sampler, buffer, limits)
        benchmark.rounds = sampler.rounds
        benchmark.finalize()
        fault = self._check(buffer)
        while benchmark._types:
            benchmark._types.pop().Free()
        if fault:
            return self.unmeasured("failed", fault, Cause.WRONG_DATA), samples

        (amounts, notes), results = self._amounts(program.moved), []
        own = np.concatenate([[ack_latency], samples.elapsed, alone.elapsed])
        for client, row in self._of_clients(own):
            (ack_latency,), elapsed, bare = np.split(row, [1, 1 + len(samples.elapsed)])
            scale = Scale(benchmark.timing, self.world.timer_cost, ack_latency, amounts.repeats)
            results.append(result := self.blank(client))
            summarize(
                result,
                elapsed,
                scale,
                amounts,
                dropped=samples.dropped,
                stopped_by=samples.stopped_by,
            )
            if len(bare):
                add_overlap(result, elapsed, bare, scale, benchmark.param * 1e-6)
            result.notes += notes
            label(
                result,
                self.world,
                benchmark,
                sampler,
                samples,
                limits,
                program.obstacle,
                program.threads,
            )
            crosses_nodes = self.world.crosses_nodes(type(benchmark), client)
            label_path(result, self.world, crosses_nodes=crosses_nodes)
            result.metrics["wall_time"] = Metric(time.monotonic() - began, "s")
        return results, samples

    def _amounts(self, moved: float) -> tuple[Amounts, list[str]]:
        """The default takes the size for what is sent, which the recorded calls may belie."""
        benchmark = self.benchmark
        moved *= self._control.size if benchmark.collective else 1  # a call counts one block
        moved /= 2 if benchmark.timing is Timing.HALF else 1
        if type(benchmark).amounts is Benchmark.amounts and moved < self.size:
            return Amounts(), [_SENDS_LESS]
        return benchmark.amounts(self.size), []

    def _sample(
        self, sampler: Sampler, buffer: Bytes, limits: Limits
    ) -> tuple[Samples, Samples, _Program]:
        """The samples, those without computation if they are needed, and what was run."""
        whole, alone = self._program(buffer, computes=True), Samples()
        if not (self.benchmark.overlap and self.benchmark.param):
            sampler.warm_up(whole.tape, limits.iterations)
            samples = sampler.take(whole.tape, limits)
        else:
            bare = self._program(buffer, computes=False).tape
            sampler.warm_up(bare, limits.iterations)
            # Half before and half after, so that a drift widens the ratio's interval.
            half = Limits((limits.iterations + 1) // 2, limits.seconds / 2, limits.precise)
            before, start = sampler.take(bare, half).elapsed, sampler.start
            samples = sampler.take(whole.tape, limits)
            alone = sampler.take(bare, half._replace(iterations=len(before), precise=False))
            if sampler.start == start:
                alone.elapsed = np.concatenate([before, alone.elapsed])
            bare.close()
        whole.tape.close()
        return samples, alone, whole

    def _program(self, buffer: Bytes, *, computes: bool) -> _Program:
        benchmark, obstacle = self.benchmark, None
        role = "server" if benchmark.is_server else "client"
        method = getattr(benchmark, role)

        def in_python() -> None:
            benchmark._work.computes = computes
            method(buffer)

        try:
            if not benchmark.replay:
                raise NotReplayable("has replay turned off")
            tape = record(benchmark, method, buffer, computes=computes)
        except NotReplayable as cause:
            tape, obstacle = Tape.of_python(in_python), f"the {role} {cause}"
        require_thread_level(benchmark, tape.in_other_threads)
        control, own = self._control, threading.active_count() + len(tape.in_other_threads)
        moved, *threads = control.maximum(
            [tape.moved, *(own * np.eye(1, control.size, control.rank)[0])]
        )
        return _Program(tape, control.first(obstacle), list(map(int, threads)), moved)

    def _check(self, buffer: Bytes) -> str | None:
        """What is wrong with any rank's data."""
        fault = None
        try:
            verdict = self.benchmark.check(buffer)
            if verdict is False or verdict is np.False_:
                raise WrongDataError("wrong data: check returned False")
        except WrongDataError as error:
            fault = f"rank {self._control.rank} got {error}"
        self._control.barrier()
        # Receives that find a message waiting take no time, in this case and in all later ones.
        if self._group.comm.Iprobe() or self._group.acks.Iprobe():
            raise MeasurementError("it was sent more messages than it received")
        return self._control.first(fault)

    def _sampler(self) -> Sampler:
        benchmark, world, control = self.benchmark, self.world, self._control
        slowest = benchmark.timing is Timing.MAX
        if slowest and not world.is_oversubscribed:  # ranks that share a core cannot start together
            return ClockSampler(control, world.on_progress, self._group.clock, world.timer_cost)
        peer = None if slowest or benchmark.collective else benchmark.peer
        return Sampler(
            control, world.on_progress, peer=peer, is_server=benchmark.is_server, slowest=slowest
        )

    def _ack_latency(self) -> float:
        """The least half round trip of an ack, on this rank's pair."""
        benchmark = self.benchmark
        if benchmark.timing is not Timing.MINUS_ACK:
            return 0.0
        calls = [benchmark.ack_send, benchmark.ack_recv][:: -1 if benchmark.is_server else 1]
        tape = record(benchmark, lambda: [call() for call in calls])
        limits = Limits(self.options.calibration_acks, _SECONDS_FOR_ACKS, precise=False)
        least = self._sampler().take(tape, limits).elapsed.min()
        return max(float(least) - self.world.timer_cost, 0.0) / 2

    def _of_clients(self, elapsed: Array) -> Iterator[tuple[int | None, Array]]:
        benchmark = self.benchmark
        if benchmark.collective or benchmark.timing is Timing.MAX:
            yield from [(None, elapsed)] * (self._control.rank == 0)
            return
        rows = self._control.gather(elapsed)
        clients = range(len(rows) // 2) if benchmark.halves else range(0, len(rows), 2)
        yield from ((client, rows[client]) for client in clients)
