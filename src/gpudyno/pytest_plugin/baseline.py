"""The stored run that `--dyno-compare` judges the tests by."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpudyno.comparison.compare import compare_runs, count_of_metrics
from gpudyno.comparison.conclusion import exit_status, unsettled
from gpudyno.comparison.repeats import pooled
from gpudyno.errors import UsageError
from gpudyno.pytest_plugin.names import key_of
from gpudyno.pytest_plugin.selection import Selection
from gpudyno.results.load import load
from gpudyno.results.model import Result, Run, Subset
from gpudyno.sequences import grouped


class Baseline:
    """It is read and checked before any test runs, and so before an output can replace it."""

    def __init__(self, path: Path, limits: Mapping[str, Any], *, strict: bool) -> None:
        self.path, self.strict = path, strict
        self._limits: dict[str, Any] = {"spread": None, **limits}
        self._run = replace(pooled(load(path)), earlier=[])
        self._by_test = grouped(self._run, _test_of)
        self._among = 0
        self._compare(self._run.results, self._run)  # which raises if nothing could be compared

    def expect(self, tests: Iterable[Hashable]) -> None:
        """Each test is judged as it ends, but its interval must allow for all of these."""
        self._among = count_of_metrics(replace(self._run, results=self._results_of(tests)))

    def objection_to(self, test: Run) -> Run | None:
        """The comparison of one test, if that fails it."""
        with suppress(UsageError):  # it is new, or ran on another device
            comparison = self._compare(self._results_of([_test_of(test[0])]), test)
            if exit_status(comparison) == 1 or (self.strict and unsettled(comparison)):
                return comparison
        return None

    def compare(self, new: Run, selection: Selection) -> Run | None:
        """All verdicts, or None if the selected tests are new. Raises UsageError if none match."""
        names = {result.benchmark for result in self._run}
        wanted = names
        if not new.subset.is_selected_like(self._run.subset):
            wanted = set(filter(selection.would_have_run, names))
        tests = {_test_of(result) for result in self._run if result.benchmark in wanted}
        tests = (tests - selection.deselected) | set(map(_test_of, new))
        old = [result for result in self._run if _test_of(result) in tests]
        if not old and any(map(selection.is_of_this_project, names)):
            return None
        # The cases that were left out are gone from both sides, so any other is lost.
        return self._compare(old or self._run.results, replace(new, subset=Subset()))

    def fits_in(self, new: Run) -> bool:
        """Whether the new run has each of its tests."""
        return set(map(_test_of, self._run)) <= set(map(_test_of, new))

    def _results_of(self, tests: Iterable[Hashable]) -> list[Result]:
        return [result for test in tests for result in self._by_test[test]]

    def _compare(self, results: list[Result], new: Run) -> Run:
        old = replace(self._run, results=results)
        return compare_runs(old, new, **self._limits, strict=self.strict, among=self._among)


def _test_of(result: Result) -> Hashable:
    return key_of(result.benchmark, result.params)
