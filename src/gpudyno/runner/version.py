"""The old or the new code of --against, which takes each turn in a fresh process."""

import shutil
from collections.abc import Collection, Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from gpudyno.comparison.cases import exact_case
from gpudyno.errors import Cause, UsageError
from gpudyno.results.merge import merge
from gpudyno.results.model import Result, Run
from gpudyno.runner import plan
from gpudyno.runner.forbidden import forbidden_files
from gpudyno.runner.opens import noting_reads
from gpudyno.runner.request import Request
from gpudyno.runner.sweep import Sweep
from gpudyno.runner.trees import BUILD_ADVICE, Side

_WATCHED_TURNS = 2  # by the second, the other side has built whatever it builds as it runs


@dataclass
class Version:
    """One side's code, and what its turns have measured."""

    name: str
    side: Side
    files: Sequence[Path]
    request: Request
    header: Run
    turns: list[dict[Hashable, Result]] = field(default_factory=list)  # by `case_of`
    task_of: dict[Hashable, str] = field(default_factory=dict)  # a race's cases share one
    _stuck: dict[str, Run] = field(default_factory=dict)  # by task. Each is waited for only once.

    @property
    def advice(self) -> str:
        """What to add to the reason why this side cannot run."""
        if not (self.side.is_old and self.side.trees.is_export):
            return ""
        return (
            ". If it needs files that git lacks, name data by its absolute path, "
            f"and for code {BUILD_ADVICE}"
        )

    def take_turn(self, tasks: Collection[str] | None) -> None:
        """Run the tasks of these names, or all."""
        try:
            is_watched = len(self.turns) < _WATCHED_TURNS
            runs = self._run_watched(tasks) if is_watched else self._run(tasks)
        except UsageError as error:
            raise UsageError(f"on {self.name}: {error}") from None
        if not self.turns:  # which tells the hardware and the versions
            self.header = merge([self.header, *runs.values()])
            self.header.results = []
        self.turns.append({case_of(result): result for run in runs.values() for result in run})
        self.task_of |= {case_of(result): task for task, run in runs.items() for result in run}

    def _run_watched(self, names: Collection[str] | None) -> dict[str, Run]:
        """Refuse a side that reads a forbidden file, and does so again when it runs again.

        Linux does not tell who opened the file, and once it may have been the user's editor.
        """
        forbidden = forbidden_files(self.side)
        suspects = set(forbidden)
        for _ in range(2):
            with noting_reads(suspects) as read:
                runs = self._run(names)
            if not read:
                return runs
            suspects = read
            shutil.rmtree(self.side.bytecode, ignore_errors=True)  # it would hide an import
        file = min(suspects)
        raise UsageError(f"it reads {file}, which is {forbidden[file]}")

    def _run(self, names: Collection[str] | None) -> dict[str, Run]:
        """A run for each task, by its name."""
        with closing(Sweep(self.files, self.request, self.side)) as sweep:
            tasks = {
                name: task
                for task in self._tasks(sweep)
                if (name := _name_of(task)) not in self._stuck and (names is None or name in names)
            }
            runs = dict(zip(tasks, sweep.run(list(tasks.values())), strict=True))
        self._stuck |= {
            name: run for name, run in runs.items() if run.results[0].cause is Cause.HUNG
        }
        return runs | self._stuck

    def _tasks(self, sweep: Sweep) -> list[plan.Task]:
        try:
            specs = sweep.load()
        except UsageError as error:
            raise UsageError(f"{error}{self.advice}") from None
        request = plan.known_part(specs, self.request) if self.side.is_old else self.request
        return sweep.tasks(plan.select(specs, request))


def case_of(result: Result) -> Hashable:
    """What a result has in common with those of its case in other turns."""
    return exact_case(result), result.where.device


def _name_of(task: plan.Task) -> str:
    return repr((task.spec.name, sorted(task.params.items()), task.device))
