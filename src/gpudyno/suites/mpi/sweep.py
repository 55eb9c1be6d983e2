"""The cases of the chosen benchmarks, in the original's order: parameters, then sizes."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpudyno.engine.axes import MAX_CASES
from gpudyno.errors import UsageError
from gpudyno.results.model import Result
from gpudyno.suites.mpi.benchmark import Benchmark
from gpudyno.suites.mpi.case import Case
from gpudyno.suites.mpi.catalog import OF_LONG_SUITES, Choice, has_param
from gpudyno.suites.mpi.options import FEWEST_SAMPLES, LARGEST_MESSAGE, Options, thinned
from gpudyno.suites.mpi.world import World

_SIZES_IN_A_SUITE, _PARAMS_IN_A_SUITE = 15, 10
# A long suite also leaves out the slowest cases, and gives each of the rest less time.
_LONG_SUITE_BYTES, _LONG_SUITE_COMPUTE_US, _LONG_SUITE_SECONDS = 8 * 2**20, 20_000, 0.25

# For the estimate alone, which scales them by the time that has really passed.
_SECONDS_FOR_A_CASE, _SECONDS_FOR_A_BYTE, _ROUNDS_FOR_A_COMPUTATION = 0.005, 6e-9, 5
_TRUST = 5.0  # the seconds after which the real pace counts as much as these guesses


class Progress(NamedTuple):
    done: int
    total: int
    seconds_left: float


class Sweep:
    """All ranks of the world make and run one together."""

    def __init__(self, world: World, choices: Sequence[Choice], options: Options) -> None:
        self._world = world
        self._plans: list[tuple[Benchmark, Options, dict[int, list[int]]]] = []
        self._total, self._weight = 0, 0.0
        for kind, in_suite in choices:
            benchmark, abridged = world.new_benchmark(kind), in_suite and options.keeps_the_steps
            is_long, own = abridged and kind in OF_LONG_SUITES, options
            is_slow = is_long or (abridged and world.is_oversubscribed)
            if is_slow and not (options.timeout or options.iterations):
                own = replace(options, timeout=_LONG_SUITE_SECONDS)
            grid = self._grid(benchmark, own, abridged=abridged, is_long=is_long)
            self._plans.append((benchmark, own, grid))
        self._done, self._weight_done, self._began = 0, 0.0, time.monotonic()

    @property
    def progress(self) -> Progress:
        pace = (time.monotonic() - self._began + _TRUST) / (self._weight_done + _TRUST)
        return Progress(self._done, self._total, pace * abs(self._weight - self._weight_done))

    def run(self, on_case: Callable[[Result], None] = lambda _: None) -> Iterator[list[Result]]:
        """Each case's results, which only rank 0 gets. `on_case` hears of each before it starts."""
        world = self._world
        for benchmark, options, grid in self._plans:
            if world.sits_out(type(benchmark)):
                world.everyone.control.sleeping_barrier(world.on_progress)
                continue
            for param, sizes in grid.items():
                benchmark.param = param
                cases = [Case(world, benchmark, size, options) for size in sizes]
                yield from self._run_sizes(benchmark, options, cases, on_case)
            world.everyone.control.barrier()

    def _run_sizes(
        self,
        benchmark: Benchmark,
        options: Options,
        cases: list[Case],
        on_case: Callable[[Result], None],
    ) -> Iterator[list[Result]]:
        with_param, cut = has_param(type(benchmark)), None
        control, growth = self._world.group_for(type(benchmark)).control, _Growth(options.seconds)
        on_case(cases[0].blank())
        if with_param:
            benchmark.setparam(benchmark.param)
        for case in cases:
            on_case(case.blank())
            if obstacle := growth.obstacle(case.size) or case.obstacle():
                results = case.unmeasured("skipped", obstacle)
            else:
                iterations = options.iterations_for(case.size, has_param=with_param)
                results, samples = case.measure(min(iterations, cut or iterations))
                growth.add(case.size, control.maximum([samples.elapsed.min()])[0])
                if samples.stopped_by == "timeout":  # larger sizes can only be slower
                    cut = len(samples.elapsed)
            self._done += 1
            self._weight_done += _likely_seconds(benchmark, case.size)
            yield results
        if with_param:
            on_case(cases[-1].blank())
            benchmark.endparam()

    def _grid(
        self, benchmark: Benchmark, options: Options, *, abridged: bool, is_long: bool
    ) -> dict[int, list[int]]:
        bounds = benchmark.param_bounds
        sizes, params = options.sizes(benchmark.size_bounds), bounds.values() if bounds else [0]
        if is_long:
            params = [value for value in params if value <= _LONG_SUITE_COMPUTE_US]
        if is_long and options.end is None:
            sizes = [size for size in sizes if size <= _LONG_SUITE_BYTES] or sizes
        if bounds and (chosen := options.params(benchmark.param_label)):
            params = chosen
        elif bounds and abridged:
            sizes, params = thinned(sizes, _SIZES_IN_A_SUITE), thinned(params, _PARAMS_IN_A_SUITE)
        if not params:
            raise UsageError(f"{benchmark.name}: its param_bounds hold no value")
        if self._total + len(params) * len(sizes) > MAX_CASES:
            raise UsageError(f"that is over {MAX_CASES:,} cases: raise -M or -I, or fix one -P")
        grid = {}
        for benchmark.param in params:
            sent = list(dict.fromkeys(_size_sent(benchmark, size) for size in sizes))
            grid[benchmark.param] = sent
            self._total += len(sent)
            self._weight += sum(_likely_seconds(benchmark, size) for size in sent)
        return grid


class _Growth:
    """Foresees a size that is too slow to try. Some libraries need minutes for a strided 100 MB."""

    _NOTABLE, _ALWAYS_ALLOWED = 0.05, 1.0

    def __init__(self, timeout: float) -> None:
        self._allowed = max(timeout / FEWEST_SAMPLES, self._ALWAYS_ALLOWED)
        self._first: float | None = None
        self._seconds_for_a_byte = 0.0

    def add(self, size: int, seconds: float) -> None:
        if self._first is None:
            self._first = seconds
        grown = seconds - self._first
        self._seconds_for_a_byte = grown / size if size and grown > self._NOTABLE else 0.0

    def obstacle(self, size: int) -> str | None:
        if size * self._seconds_for_a_byte <= self._allowed:
            return None
        return "by the smaller sizes, two iterations would not fit in --timeout: raise that to try"


def _size_sent(benchmark: Benchmark, size: int) -> int:
    """A size that would be rounded down to nothing becomes the least that sends something."""
    has_a_message = benchmark.size_sent(LARGEST_MESSAGE) > 0  # which a barrier has not
    if size and has_a_message and not benchmark.size_sent(size):
        size = bisect_right(range(LARGEST_MESSAGE), 0, lo=size, key=benchmark.size_sent)
    return int(benchmark.size_sent(size))


def _likely_seconds(benchmark: Benchmark, size: int) -> float:
    compute = benchmark.param * 1e-6 * benchmark.overlap
    sampling = min(0.1, 1000 * (1e-6 + size * 1e-10))
    return (
        _SECONDS_FOR_A_CASE
        + sampling
        + size * _SECONDS_FOR_A_BYTE
        + _ROUNDS_FOR_A_COMPUTATION * compute
    )
