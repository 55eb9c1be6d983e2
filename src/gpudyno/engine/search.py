"""Finding the fastest of many functions: shuffled rounds, from which clear losers leave early."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpudyno.devices.protocol import at_once
from gpudyno.engine.bench import Bench, Series
from gpudyno.engine.budget import Budget
from gpudyno.engine.calls import warm_up
from gpudyno.engine.doubts import add_doubt
from gpudyno.engine.rounds import grain_of, is_uneven, make_ready, next_sample, require_work
from gpudyno.engine.sampling import Round, sample_until_done
from gpudyno.engine.summary import add_proof, summarize
from gpudyno.errors import MeasurementError
from gpudyno.results.model import Result, Where
from gpudyno.stats.intervals import Estimate, median_by_ranks

_FEWEST_ROUNDS = 3  # before a function can lose
_ROUNDS_FOR_A_TIE = 24
# Every round is a chance to lose by bad luck, so a loser must be clearly behind: by this share,
# divided by its number of rounds. Very noisy times need more.
_MARGIN, _MARGIN_PER_NOISE = 0.3, 10
_MOST_FOR_NOISE = 0.25
# These bound how many functions, and their memory, are held at once.
_NEWCOMERS_IN_A_ROUND, _MOST_LEFT = 8, 32
_LEAST_SECONDS = 1e-9


OnFailure = Callable[[str, Exception], None]
Newcomers = Iterator[Series | None]  # with None for each that could not be made


class Outcome(NamedTuple):
    """How the functions that worked have ended, by their names."""

    results: dict[str, Result]  # beginning with the fastest
    ties: list[str]  # those that were never clearly behind it
    leaders: set[str]  # those because of which others have left, even if they failed later


def search(
    bench: Bench, newcomers: Newcomers, where: Where, budget: Budget, on_failure: OnFailure
) -> Outcome:
    """Once the budget is spent it takes no more, and ends when all that it took have samples."""
    field = _Field(bench, newcomers, where, budget, on_failure)
    with budget.ended_by_interrupt(has_result=lambda: bool(field.leader())):
        sample_until_done(field, [field], bench.settings.for_a_search(), bench.clock)
    return field.finish()


def _is_behind(ratio: Estimate, margin: float) -> bool:
    """The leader is the luckiest of many, so noisy times need twice the interval's width."""
    return ratio.low > 1 + max(margin, min(ratio.value - ratio.low, _MOST_FOR_NOISE))


class _Field:
    """The functions that are left. It is a sampler of rounds, and the rule that ends them."""

    def __init__(
        self,
        bench: Bench,
        newcomers: Newcomers,
        where: Where,
        budget: Budget,
        on_failure: OnFailure,
    ) -> None:
        self._bench, self._newcomers, self._where = bench, newcomers, where
        self._budget, self._on_failure = budget, on_failure
        self._last_arrival = bench.clock.now()
        self._has_more = True
        self._left: list[Series] = []
        self._results: dict[str, Result] = {}
        self._crowded_out: list[str] = []
        self._shuffler = random.Random(0)
        self._leaders: set[str] = set()
        self._is_settled = False

    def take(self, most: int) -> Round:
        self._admit()
        for series in self._shuffler.sample(self._left, len(self._left)):
            self._attempt(series, self._add_sample)
        self._judge()
        return [[0.0]]

    def on_any_rank(self, flags: list[bool]) -> Sequence[bool]:
        return flags

    def add(self, seconds: float) -> None:
        """The field keeps its own samples."""

    def done(self) -> bool:
        if self._takes_more() or any(len(s.samples) < _FEWEST_ROUNDS for s in self._left):
            return False
        end = self._last_arrival + self._bench.settings.soft_timeout
        return self._is_settled or self._budget.is_spent or self._bench.clock.now() >= end

    def unmet(self) -> list[str]:
        return []

    def finish(self) -> Outcome:
        """Retire those that are left, the leader first."""
        earlier, self._results, ties = self._results, {}, []
        if leader := self.leader():
            ready, precision = self._ready(), self._precision(leader)
            ratios = {series.name: self._ratio(series, leader) for series in ready}
            for series in sorted(ready, key=lambda s: (s is not leader, ratios[s.name].value)):
                self._retire(series)
            ties = [name for name in self._results if not _is_behind(ratios[name], precision)]
            # One that was crowded out tied with the leader of its time, which may since have lost.
            limit = self._median(leader) * (1 + precision)
            for name in self._crowded_out:
                if name in earlier and (earlier[name].metrics["time"].low or 0.0) <= limit:
                    ties.append(name)
        return Outcome(self._results | earlier, ties, self._leaders)

    def leader(self) -> Series | None:
        """The fastest in the rounds that they share, so that a drift favours none."""
        leader = None
        for series in self._ready():
            if not leader or self._ratio(series, leader).value < 1:
                leader = series
        return leader

    def _ready(self) -> list[Series]:
        return [one for one in self._left if len(one.samples) >= _FEWEST_ROUNDS]

    def _takes_more(self) -> bool:
        """Even beyond its budget it needs one function that works."""
        return self._has_more and not (self._budget.is_spent and self._left)

    def _admit(self) -> None:
        for series in islice(self._arrivals(), _NEWCOMERS_IN_A_ROUND):
            self._left.append(series)
            self._attempt(series, self._make_ready)
            self._last_arrival = self._bench.clock.now()

    def _arrivals(self) -> Iterator[Series]:
        while self._takes_more():
            try:
                if series := next(self._newcomers):
                    yield series
            except StopIteration:
                self._has_more = False

    def _make_ready(self, series: Series) -> None:
        warm_up(self._bench, series)
        make_ready(self._bench, series)

    def _add_sample(self, series: Series) -> None:
        method, sample = series.method, next_sample(self._bench, series)
        if sample is None or series.method != method:  # its samples so far measured another thing
            series.drop_first(len(series.samples))
            return
        series.add(sample)
        if len(series.samples) == _FEWEST_ROUNDS:
            require_work(self._bench, series)

    def _attempt(self, series: Series, step: Callable[[Series], None]) -> None:
        """Take the step. A function that fails in it leaves, unless it has ruined the device."""
        try:
            step(series)
        except Exception as error:
            if series.error is not error:
                raise
            self._require_working_device(series)
            self._left = [one for one in self._left if one is not series]
            self._on_failure(series.name, error)
            series.error = None  # its traceback holds arrays, and refers back to the series
        if series.verified:
            series.verified.forget()

    def _require_working_device(self, series: Series) -> None:
        try:
            self._bench.timer.run(at_once)
        except MeasurementError as error:
            raise MeasurementError(
                f"{series.name} has left the GPU unusable for this process ({error}). Rule it out, "
                "or use gpudyno run --best-over, which survives a crash"
            ) from None

    def _judge(self) -> None:
        self._is_settled = True
        if not (leader := self.leader()):
            return
        precision, ratios = self._precision(leader), {}
        margin = max(_MARGIN, _MARGIN_PER_NOISE * self._noise())
        for series in [one for one in self._left if one is not leader]:
            rounds = min(len(series.samples), len(leader.samples))
            if rounds < _FEWEST_ROUNDS:
                self._is_settled = False
                continue
            ratio = self._ratio(series, leader)
            if _is_behind(ratio, max(margin / rounds, precision)):
                self._leaders.add(leader.name)
                self._retire(series)
                continue
            ratios[series.name] = ratio.value
            self._is_settled &= rounds >= _ROUNDS_FOR_A_TIE and ratio.half_width <= precision
        crowd = sorted((s for s in self._left if s.name in ratios), key=lambda s: ratios[s.name])
        for series in crowd[_MOST_LEFT:]:
            self._crowded_out.append(series.name)
            self._retire(series)

    def _noise(self) -> float:
        """The share by which a time typically differs from the one before, in the last rounds."""
        times = np.array([self._times(one, _FEWEST_ROUNDS) for one in self._ready()])
        return float(np.median(np.abs(np.diff(np.log(times)))))

    def _ratio(self, series: Series, leader: Series) -> Estimate:
        """Of their times in the same rounds."""
        rounds = min(len(series.samples), len(leader.samples))
        own, theirs = (self._times(one, rounds) for one in (series, leader))
        return median_by_ranks(own / theirs)

    def _times(self, series: Series, rounds: int) -> np.ndarray:
        cost = 0.0 if series.traced else self._bench.timer.overhead(gated=series.gated).value
        return np.array(
            [max(one.seconds - cost, _LEAST_SECONDS) for one in series.samples[-rounds:]]
        )

    def _precision(self, leader: Series) -> float:
        """The least share by which two times can be told apart."""
        resolution = grain_of(self._bench, leader, _FEWEST_ROUNDS).resolution
        return max(self._bench.settings.precision, resolution / self._median(leader) / 2)

    def _median(self, series: Series) -> float:
        return float(np.median(self._times(series, len(series.samples))))

    def _retire(self, series: Series) -> None:
        def conclude(series: Series) -> None:
            grain = grain_of(self._bench, series, _FEWEST_ROUNDS)
            series.stopped_by, series.uneven = "search", is_uneven(series.seconds(), grain)
            result = summarize(self._bench, series, self._where)
            if self._bench.timer.queues_work:
                is_shared = self._bench.timer.is_shared()
                add_doubt(result, series, is_shared=is_shared, keep_loops=False)
            add_proof(self._bench, series, result)
            self._left = [one for one in self._left if one is not series]
            self._results[series.name] = result

        self._attempt(series, conclude)
