"""The cases of the chosen benchmarks, in the original's order: parameters, then sizes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpudyno.engine.axes import MAX_CASES
from gpudyno.errors import UsageError
from gpudyno.results.model import Result
from gpudyno.suites.mpi.benchmark import Benchmark
from gpudyno.suites.mpi.case import Case
from gpudyno.suites.mpi.catalog import Choice, has_param
from gpudyno.suites.mpi.options import Options, thinned
from gpudyno.suites.mpi.session import Session

_SIZES_IN_A_SUITE, _PARAMS_IN_A_SUITE = 15, 10

# For the estimate alone, which scales them by the time that has really passed.
_SECONDS_FOR_A_CASE, _SECONDS_FOR_A_BYTE, _ROUNDS_FOR_A_COMPUTATION = 0.005, 3e-9, 8


class Progress(NamedTuple):
    """`share` weighs each case by its likely time."""

    done: int = 0
    total: int = 0
    share: float = 0.0


class Sweep:
    """All ranks of the session make and run one together."""

    def __init__(self, session: Session, choices: Sequence[Choice], options: Options) -> None:
        self._session, self._options = session, options
        self._plans: list[tuple[Benchmark, dict[int, list[int]]]] = []
        self._total, self._weight = 0, 0.0
        for choice in choices:
            benchmark = session.new_benchmark(choice.kind)
            self._plans.append((benchmark, self._grid(benchmark, choice.in_suite)))
        self._done, self._weight_done = 0, 0.0

    @property
    def progress(self) -> Progress:
        return Progress(self._done, self._total, self._weight_done / (self._weight or 1.0))

    def run(self, on_case: Callable[[Result], None] = lambda _: None) -> Iterator[list[Result]]:
        """Each case's results, which only rank 0 gets. `on_case` hears of each before it starts."""
        session = self._session
        for benchmark, grid in self._plans:
            if session.sits_out(type(benchmark)):
                session.everyone.team.sleep_until_met(session.on_progress)
                continue
            for param, sizes in grid.items():
                benchmark.param = param
                cases = [Case(session, benchmark, size, self._options) for size in sizes]
                yield from self._run_sizes(benchmark, cases, on_case)
            session.everyone.team.meet()

    def _run_sizes(
        self, benchmark: Benchmark, cases: list[Case], on_case: Callable[[Result], None]
    ) -> Iterator[list[Result]]:
        with_param, cut = has_param(type(benchmark)), None
        on_case(cases[0].blank())
        if with_param:
            benchmark.setparam(benchmark.param)
        for case in cases:
            on_case(case.blank())
            if obstacle := case.obstacle():
                results = case.unmeasured("skipped", obstacle)
            else:
                iterations = self._options.iterations_for(case.size, has_param=with_param)
                results, samples = case.measure(min(iterations, cut or iterations))
                if samples.stopped_by == "timeout":  # larger sizes can only be slower
                    cut = len(samples.elapsed)
            self._done += 1
            self._weight_done += _likely_seconds(benchmark, case.size)
            yield results
        if with_param:
            on_case(cases[-1].blank())
            benchmark.endparam()

    def _grid(self, benchmark: Benchmark, in_suite: bool) -> dict[int, list[int]]:
        options, bounds = self._options, benchmark.param_bounds
        sizes, params = options.sizes(benchmark.size_bounds), bounds.values() if bounds else [0]
        if bounds and options.param is not None:
            params = [options.param]
        elif bounds and in_suite and options.multiplier is None and options.increment is None:
            sizes, params = thinned(sizes, _SIZES_IN_A_SUITE), thinned(params, _PARAMS_IN_A_SUITE)
        if not params:
            raise UsageError(f"{benchmark.name}: its param_bounds hold no value")
        if self._total + len(params) * len(sizes) > MAX_CASES:
            raise UsageError(f"that is over {MAX_CASES:,} cases: raise -M or -I, or fix one -P")
        grid = {}
        for benchmark.param in params:
            grid[benchmark.param] = sent = list(dict.fromkeys(map(benchmark.size_sent, sizes)))
            self._total += len(sent)
            self._weight += sum(_likely_seconds(benchmark, size) for size in sent)
        return grid


def _likely_seconds(benchmark: Benchmark, size: int) -> float:
    compute = benchmark.param * 1e-6 * benchmark.overlap
    sampling = min(0.1, 1000 * (1e-6 + size * 1e-10))
    return (
        _SECONDS_FOR_A_CASE
        + sampling
        + size * _SECONDS_FOR_A_BYTE
        + _ROUNDS_FOR_A_COMPUTATION * compute
    )
