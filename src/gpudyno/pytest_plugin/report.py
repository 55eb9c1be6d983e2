"""What follows the tests: the tables, the comparison and the outputs."""

from collections.abc import Callable, Collection
from os.path import join, realpath

import pytest
from msgspec.structs import replace

from gpudyno.cli.flags import OUTPUTS
from gpudyno.comparison.conclusion import exit_status
from gpudyno.errors import UsageError
from gpudyno.output.terminal import to_text
from gpudyno.pytest_plugin import options
from gpudyno.pytest_plugin.baseline import Baseline
from gpudyno.pytest_plugin.selection import Selection
from gpudyno.results.model import Run
from gpudyno.results.text import printable
from gpudyno.runner.progress import SPARE, is_good
from gpudyno.runner.sink import Sink, is_file

_FOR_PEOPLE = ("md", "html")  # these have the verdicts too, and the others only the measurements
_BESIDE_OLD = ".new"


class Report:
    """Making one reads the baseline and checks the paths."""

    def __init__(self, config: pytest.Config, untimed_by: str | None) -> None:
        flags, folder = options.given(config, options.OWN), config.invocation_params.dir
        # A test may change the working folder. Path would hide a trailing slash from the sink.
        self._targets = {
            kind: join(folder, target) if is_file(target) else target  # noqa: PTH118
            for kind, target in options.given(config, OUTPUTS).items()
        }
        old = folder / flags["compare"] if "compare" in flags else None
        if untimed_by and (old or self._targets):
            raise UsageError(f"{untimed_by} times nothing, so there is nothing to store or compare")
        if "strict" in flags and not old:
            raise UsageError("--dyno-strict needs --dyno-compare")
        self._kernels = "kernels" in flags
        self._replaces_old = bool(old and realpath(self._targets.get("json", "")) == realpath(old))
        inputs = [old] if old and not self._replaces_old else []
        Sink(self._targets, inputs)  # which checks the paths against each other
        self.lines: list[str] = []
        self.baseline = None
        if old and self._replaces_old and not old.exists():
            self.lines.append(f"Nothing was compared, since {old} did not exist yet.")
        elif old:
            limits = options.given(config, options.LIMITS)
            self.baseline = Baseline(old, limits, strict="strict" in flags)
        over_old = ["json"] if self._replaces_old else []
        self._over_old, self._for_people = self._sink(over_old), self._sink(_FOR_PEOPLE)
        self._for_programs = self._sink(self._targets.keys() - {*over_old, *_FOR_PEOPLE})

    def checkpoint(self, test: Run, so_far: Callable[[], Run]) -> None:
        """Keep the files current, in case a later test crashes the process."""
        if is_good(test):
            self._for_programs.checkpoint(so_far)

    def finish(self, run: Run, selection: Selection) -> bool:
        """Compare, and write the outputs. False if the comparison fails, or an output."""
        if run.results:
            self.lines.insert(0, to_text(run, kernels=self._kernels).rstrip())
        comparison, has_passed = self._compare(run, selection)
        if not run.results:
            if self._targets:
                self.lines.append("No benchmark ran, so no output is written.")
            return has_passed
        if self._targets:  # a sink may print, and pytest's line of dots is still open
            print(flush=True)
        if self.baseline and not (has_passed and self.baseline.fits_in(run)):
            self._over_old.spare_files(_BESIDE_OLD)
        # A file that is kept holds an older run, which a later step must not take for this one.
        for sink in self._for_programs, self._for_people:
            if not is_good(run) and sink.spare_files(SPARE):
                has_passed = False
        judged = replace(comparison, results=[*comparison, *run]) if comparison else run
        written = self._over_old.write(run), self._for_programs.write(run)
        return all([*written, self._for_people.write(judged), has_passed])

    def _compare(self, run: Run, selection: Selection) -> tuple[Run | None, bool]:
        """The comparison, if there is one, and whether the run has passed."""
        if not self.baseline:
            return None, True
        try:
            comparison = self.baseline.compare(run, selection)
        except UsageError as error:
            self.lines.append(printable(f"The comparison with {self.baseline.path} fails: {error}"))
            return None, False
        if not comparison:
            self.lines.append(f"Nothing was compared: {self.baseline.path} has no selected test.")
            return None, not (self.baseline.strict or run.interrupted)
        self.lines.append(to_text(comparison).rstrip())
        return comparison, not exit_status(comparison)

    def _sink(self, kinds: Collection[str]) -> Sink:
        """A sink for these kinds of output."""
        targets = {kind: target for kind, target in self._targets.items() if kind in kinds}
        return Sink(targets, [], table=False, kernels=self._kernels)
