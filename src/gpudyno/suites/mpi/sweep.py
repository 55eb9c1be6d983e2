"""The cases of the chosen benchmarks, in MadMPI's order: parameters, then sizes."""

import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from gpudyno.engine.axes import MAX_CASES
from gpudyno.errors import UsageError
from gpudyno.results.model import Result
from gpudyno.runner.loader import use_neighbours_of
from gpudyno.sequences import spaced
from gpudyno.suites.mpi.benchmark import Benchmark, has_param
from gpudyno.suites.mpi.case import Case, SmallerSizes
from gpudyno.suites.mpi.catalog import OF_LONG_SUITES, Choice
from gpudyno.suites.mpi.options import LARGEST_MESSAGE, Options
from gpudyno.suites.mpi.world import World

_SIZES_IN_A_SUITE, _PARAMS_IN_A_SUITE = 15, 10
# A long suite also leaves out the slowest cases, and gives each of the rest less time.
_LONG_SUITE_BYTES, _LONG_SUITE_COMPUTE_US, _LONG_SUITE_SECONDS = 8 * 2**20, 20_000, 0.25
_TRUST = 5.0  # the seconds after which the real pace counts as much as the guesses


class Sweep:
    """The list of cases. All ranks of the world make it and run it together."""

    def __init__(self, world: World, choices: Sequence[Choice], options: Options) -> None:
        self._world = world
        self.cases: list[Case] = []
        for kind, in_suite in choices:
            if kind._file:
                use_neighbours_of(kind._file)
            self._add(world.new_benchmark(kind), options, in_suite and options.keeps_the_steps)
        self._likely_seconds = sum(map(_likely_seconds, self.cases))
        self._likely_done, self._began = 0.0, time.monotonic()

    @property
    def seconds_left(self) -> float:
        """An estimate: the guesses for the remaining cases, at the pace of those so far."""
        pace = (time.monotonic() - self._began + _TRUST) / (self._likely_done + _TRUST)
        return pace * abs(self._likely_seconds - self._likely_done)

    def run(self) -> Iterator[list[Result]]:
        """Each case's results, which only rank 0 gets."""
        world = self._world
        for kind, cases in groupby(self.cases, lambda case: type(case.benchmark)):
            if world.sits_out(kind):
                world.everyone.control.sleeping_barrier(world.on_progress)
                yield from ([] for _ in cases)
                continue
            if kind._file:
                use_neighbours_of(kind._file)
            for _, sizes in groupby(cases, lambda case: case.param):
                yield from self._run_sizes(list(sizes))
            world.everyone.control.barrier()

    def _run_sizes(self, cases: list[Case]) -> Iterator[list[Result]]:
        benchmark = cases[0].benchmark
        benchmark.param, with_param = cases[0].param, has_param(type(benchmark))
        if with_param:
            benchmark.setparam(benchmark.param)
        for case in cases:
            self._likely_done += _likely_seconds(case)
            yield case.measure()
        if with_param:
            benchmark.endparam()

    def _add(self, benchmark: Benchmark, options: Options, abridged: bool) -> None:
        bounds, is_long = benchmark.param_bounds, abridged and type(benchmark) in OF_LONG_SUITES
        is_slow = is_long or (abridged and self._world.is_oversubscribed)
        if is_slow and not (options.iterations or options.has_rule):
            options = replace(options, sampling={"timeout": _LONG_SUITE_SECONDS} | options.sampling)
        sizes, params = options.sizes(benchmark.size_bounds), bounds.values() if bounds else [0]
        if is_long:
            params = [value for value in params if value <= _LONG_SUITE_COMPUTE_US]
        if is_long and options.end is None:
            sizes = [size for size in sizes if size <= _LONG_SUITE_BYTES] or sizes
        if bounds and (chosen := options.params(benchmark.param_label)):
            params = chosen
        elif bounds and abridged:
            sizes, params = spaced(sizes, _SIZES_IN_A_SUITE), spaced(params, _PARAMS_IN_A_SUITE)
        if not params:
            raise UsageError(f"{benchmark.name}: its param_bounds hold no value")
        if len(self.cases) + len(params) * len(sizes) > MAX_CASES:
            raise UsageError(f"that is over {MAX_CASES:,} cases: raise -M or -I, or fix one -P")
        for param in params:
            benchmark.param, smaller = param, SmallerSizes()
            for size in dict.fromkeys(_size_sent(benchmark, size) for size in sizes):
                self.cases.append(Case(self._world, benchmark, size, options, param, smaller))


def _size_sent(benchmark: Benchmark, size: int) -> int:
    """A size that would be rounded down to nothing becomes the least that sends something."""
    has_a_message = benchmark.size_sent(LARGEST_MESSAGE) > 0  # which a barrier has not
    if size and has_a_message and not benchmark.size_sent(size):
        size = bisect_right(range(LARGEST_MESSAGE), 0, lo=size, key=benchmark.size_sent)
    return int(benchmark.size_sent(size))


def _likely_seconds(case: Case) -> float:
    sampling, filling = min(0.1, 0.001 + case.size * 1e-7), 0.005 + case.size * 6e-9
    computing = case.param * 1e-5 if case.benchmark.overlap else 0.0  # ten iterations
    return sampling + filling + computing
