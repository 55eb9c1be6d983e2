"""Finding the settings with which a function takes the least time or energy."""

import inspect
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal

from gpudyno import clock
from gpudyno.api.candidates import Candidates, Make
from gpudyno.api.measure import measure_functions
from gpudyno.api.rates import add_throughput
from gpudyno.api.timing import KEYWORDS, Keywords, ToWork, open_bench
from gpudyno.comparison.best import cost_of, may_tie, may_tie_in_time
from gpudyno.devices.select import open_device
from gpudyno.energy.poller import probe_of
from gpudyno.engine.axes import Space
from gpudyno.engine.bench import Bench, Series
from gpudyno.engine.budget import Budget
from gpudyno.engine.lazy import require_plain_function
from gpudyno.engine.metrics import Throughput
from gpudyno.engine.search import Newcomers, Outcome, search
from gpudyno.errors import Cause, MeasurementError, UsageError, unknown
from gpudyno.progress_bar import ProgressBar
from gpudyno.results.model import Result, Run

_OBJECTIVES = ("time", "energy")
_ROUNDS_OF_ENERGY = 2


def tune(
    make: Make,
    /,
    *,
    objective: Literal["time", "energy"] = "time",
    budget: float | None = None,
    cases: Iterable[Mapping[str, object]] | None = None,
    **given: Any,
) -> Run:
    """Find the best settings: `tune(make, block=[64, 128], warps=[4, 8]).best.params`.

    `make(**settings)` returns the function to time, or None to rule those settings out. Keywords
    that `make` names are axes, as are those that `race` does not take. `cases` lists settings that
    go together. After `budget` seconds, or at Ctrl-C, the search ends with the best so far.
    """
    require_plain_function(make)
    if objective not in _OBJECTIVES:
        raise unknown("objective", objective, _OBJECTIVES)
    if budget is not None and not (isinstance(budget, Real) and budget > 0):
        raise UsageError(f"budget is a number of seconds above 0, not {budget!r}")
    space, keywords = _space_and_keywords(make, cases, given)
    tuner = _Tuner(make, space, keywords, Budget(clock, budget or math.inf))
    with tuner.device.selected():
        return tuner.for_energy() if objective == "energy" else tuner.for_time()


def _space_and_keywords(
    make: Make, cases: Iterable[Mapping[str, object]] | None, given: dict[str, Any]
) -> tuple[Space, Keywords]:
    signature = inspect.signature(make)
    keywords = {k: v for k, v in given.items() if k in KEYWORDS and k not in signature.parameters}
    space = Space.of({k: v for k, v in given.items() if k not in keywords}, cases)
    if not space.all_axes:
        raise UsageError("tune needs settings to try, as in tune(make, block=[64, 128])")
    space.require_within_limit()
    try:
        signature.bind(**space.all_axes)
    except TypeError as error:
        raise UsageError(f"make must take the settings as keywords: {error}") from None
    for name in "run_once", "skip_time":
        if name in keywords:
            raise UsageError(f"tune takes no {name}, since it needs every candidate's time")
    return space, Keywords.of(**keywords)


class _Tuner:
    """One tuning, for either objective."""

    def __init__(self, make: Make, space: Space, keywords: Keywords, budget: Budget) -> None:
        self._keywords, self._budget = keywords, budget
        self.device = open_device(keywords.device)
        self._gpus = [self.device.gpu] if self.device.gpu else []
        self._all = Candidates(make, space, self.device)

    def for_time(self) -> Run:
        """A search that loses its leader begins again, since others left in its favour."""
        names, candidates = self._shuffled(), self._all
        while True:
            outcome = self._search(names)
            best, *others = self._working(outcome)
            self._measure(best, self._keywords)  # afresh, since the least of many is too low
            if all(candidates.has(name, "time") for name in [best, *outcome.leaders]):
                break
            names = candidates.still_open(dict.fromkeys([best, *others, *names]))
        if cost_of(winner := candidates.results[best]) == "time":
            # Rounds side by side tell close times apart better than their intervals do.
            ties = [name for name in outcome.ties if not _lags(candidates.results[name], winner)]
            return self._run(best, ties, "time")
        return self._allowing_for_slow_calls(best, others, outcome.ties)

    def for_energy(self) -> Run:
        """A reading takes seconds, so a search for time comes first, and gives the order."""
        with probe_of(self._gpus).watching():
            pass  # without a sensor this fails now, and not after the search
        keywords = replace(self._keywords, options={**self._keywords.options, "energy": True})
        left = self._working(self._search(self._shuffled()))
        with ProgressBar(0) as bar:
            for _ in range(_ROUNDS_OF_ENERGY):
                bar.total += len(left)
                left = self._round_of_energy(left, keywords, bar)
                if len(left) < 2:
                    break
                random.Random(0).shuffle(left)
        for name in sorted(left, key=lambda name: self._all.figure(name, "energy")):
            if "energy" in self._measure(name, keywords).metrics:
                return self._run(name, left, "energy")
        raise MeasurementError(f"no candidate has an energy: {self._all.first_obstacle(left)}")

    def _shuffled(self) -> list[str]:
        """So that a budget leaves no corner of the space untried."""
        return random.Random(0).sample(self._all.names, len(self._all.names))

    def _search(self, names: list[str]) -> Outcome:
        settings = replace(self._keywords.settings(), energy=False)
        with (
            open_bench(self.device, self._keywords, settings) as (bench, to_work),
            ProgressBar(len(names)) as bar,
        ):
            newcomers = self._made(names, bench, to_work, bar)
            outcome = search(bench, newcomers, self._all.where, self._budget, self._all.fail)
        for name, result in outcome.results.items():
            with self._trying(name):
                add_throughput(result, Throughput(**self._keywords.amounts), self._gpus, None)
                self._all.results[name] = result
        return outcome

    def _working(self, outcome: Outcome) -> list[str]:
        """The leader, and then the others from fast to slow."""
        names = [name for name in outcome.results if self._all.has(name, "time")]
        if not names:
            obstacle = self._all.first_obstacle(self._all.results)
            raise MeasurementError(f"no candidate works: {obstacle}")
        return [names[0], *sorted(names[1:], key=lambda name: self._all.figure(name, "time"))]

    def _made(self, names: list[str], bench: Bench, to_work: ToWork, bar: ProgressBar) -> Newcomers:
        for name in names:
            bar.draw("tuning")
            bar.done += 1
            series = None
            with self._trying(name):
                if (function := self._all.function(name)) is not None:
                    series = Series.of(bench, name, to_work(name, function))
                else:
                    self._all.skip(name, "make ruled it out", Cause.UNSUPPORTED)
            yield series

    def _allowing_for_slow_calls(self, leader: str, others: list[str], ties: list[str]) -> Run:
        """The leader's mean is far above its median, so those that may be faster are measured."""
        results, best, measured = self._all.results, leader, [leader]
        for name in others:
            least = results[best].metrics[cost_of(results[best])].low or 0.0
            if self._all.figure(name, "time") >= least or self._budget.is_spent:
                break
            if "time" in self._measure(name, self._keywords).metrics:
                measured.append(name)
                if not may_tie_in_time(results[best], results[name]):
                    best = name
        ties = [name for name in ties if best == leader and name not in measured]
        ties += [name for name in measured if may_tie_in_time(results[name], results[best])]
        return self._run(best, ties, "time")

    def _round_of_energy(self, names: list[str], keywords: Keywords, bar: ProgressBar) -> list[str]:
        """Read the energy of each that could still win, and give those that may tie."""
        results, best = self._all.results, None
        for name in names:
            bar.draw("energy")
            bar.done += 1
            if best and _uses_more_even_at_idle(results[name], best):
                results[name].notes.append("It is so slow that the idle power alone makes it lose.")
            elif best and self._budget.is_spent:
                if not self._all.has(name, "energy"):
                    results[name].notes.append("The tuning ended before its energy was read.")
            else:
                with self._budget.ended_by_interrupt(has_result=partial(bool, best)):
                    if "energy" in self._measure(name, keywords).metrics:
                        best = min(best or results[name], results[name], key=_energy_of)
        if not best:
            raise MeasurementError(f"no candidate has an energy: {self._all.first_obstacle(names)}")
        return [name for name in names if may_tie(results[name], best, "energy")]

    def _measure(self, name: str, keywords: Keywords) -> Result:
        with self._trying(name):
            function: Any = self._all.function(name)
            self._all.results[name] = measure_functions({name: function}, keywords)[0]
        return self._all.results[name]

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        """An error fails that candidate alone, unless it has ruined the device."""
        try:
            yield
        except Exception as error:
            self.device.synchronize()
            self._all.fail(name, error)

    def _run(self, best: str, ties: list[str], objective: str) -> Run:
        is_interrupted = self._budget.is_interrupted
        ending = "the tuning was interrupted" if is_interrupted else "the budget ended"
        run = self._all.as_run(best, ties, objective, ending)
        run.interrupted = is_interrupted
        return run


def _lags(result: Result, best: Result) -> bool:
    """Whether it has slow calls that the search's medians hid, and loses by them."""
    return cost_of(result) != "time" and not may_tie(result, best, "time_mean")


def _energy_of(result: Result) -> float:
    return result.metrics["energy"].value


def _uses_more_even_at_idle(result: Result, best: Result) -> bool:
    """A warm loop may be several times faster than the cold time, so this allows for twice."""
    at_idle = best.metrics["idle_power"].value * result.metrics["time"].value
    return at_idle > 2 * _energy_of(best)
