"""`gpudyno run --against`: old and new code in turns, until the cases are settled."""

import random
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from os.path import realpath
from pathlib import Path

from gpudyno import clock
from gpudyno.comparison.cases import CasePair, exact_case, failure, is_measured
from gpudyno.comparison.conclusion import unsettled
from gpudyno.comparison.turns import pool_turns
from gpudyno.errors import UsageError
from gpudyno.results.merge import merge
from gpudyno.results.model import Result, Run
from gpudyno.results.text import counted
from gpudyno.runner.export import old_code, old_files
from gpudyno.runner.forbidden import forbidden_files
from gpudyno.runner.interrupts import until_interrupted
from gpudyno.runner.opens import noting_reads
from gpudyno.runner.plan import Task, require_valid
from gpudyno.runner.progress import header_for
from gpudyno.runner.request import Request
from gpudyno.runner.sink import Sink
from gpudyno.runner.sweep import Sweep
from gpudyno.runner.trees import BUILD_ADVICE, Side
from gpudyno.stats.paired import LOOKS

_FIRST_LOOK = 2  # pairs, which settle a GPU's work as two single runs would

Compare = Callable[[Run, Run], Run]
_Turn = dict[Hashable, Result]  # by case and device


@dataclass
class _Version:
    """The old or the new code, and what its turns have measured."""

    name: str
    side: Side
    files: Sequence[Path]
    header: Run
    turns: list[_Turn] = field(default_factory=list)
    task_of: dict[Hashable, str] = field(default_factory=dict)  # a race's cases share one


def run_against(
    against: str, request: Request, compare: Compare, sink: Sink, *, budget: float
) -> tuple[Run | None, int]:
    """The comparison of the finished turns, if there are any, and a signal that ended them."""
    require_valid(request.inputs, request)
    files = [Path(realpath(file)) for file in request.inputs]
    deadline, turns = clock.now() + budget, None
    header = header_for(replace(request, inputs=(), label=against))
    with (
        until_interrupted() as interruption,
        old_code(against, files, header) as trees,
        tempfile.TemporaryDirectory(prefix="gpudyno-bytecode-", ignore_cleanup_errors=True) as at,
    ):
        own_files, is_borrowed = old_files(files, trees)
        borrowed = own_files if is_borrowed else ()
        old_side = Side(trees, is_old=True, bytecode=Path(at, "old"), borrowed=borrowed)
        new_side = Side(trees, is_old=False, bytecode=Path(at, "new"))
        old = _Version(f"the old side, {against}", old_side, own_files, header)
        new = _Version("the new side", new_side, files, header_for(request))
        turns = _Turns(old, new, request, compare, sink)
        turns.take(deadline)
    if not (turns and turns.pairs):
        return None, interruption.number
    return turns.comparison(is_interrupted=bool(interruption.number)), interruption.number


class _Turns:
    """The turns of both versions so far. The nth of each make a pair."""

    def __init__(
        self, old: _Version, new: _Version, request: Request, compare: Compare, sink: Sink
    ) -> None:
        self._old, self._new, self._compare, self._sink = old, new, compare, sink
        self._request = request
        self._open: Collection[str] | None = None  # the tasks that still run, or None for all

    @property
    def pairs(self) -> int:
        return min(len(self._old.turns), len(self._new.turns))

    def take(self, deadline: float) -> None:
        """Take rounds of four turns, in an order that cancels a steady drift."""
        while self.pairs < LOOKS[-1]:
            began = clock.now()
            first, second = random.sample([self._old, self._new], 2)
            for version in first, second, second, first:
                self._take_turn(version)
            if self.pairs in (_FIRST_LOOK, *LOOKS):
                self._look()
            now = clock.now()
            if not self._open or now + (now - began) > deadline:
                return

    def comparison(self, *, is_interrupted: bool = False) -> Run:
        """The verdicts on all pairs so far."""
        cases: dict[Hashable, list[CasePair]] = defaultdict(list)
        for before, after in zip(self._old.turns, self._new.turns, strict=False):
            for case in after | before:
                cases[case].append(CasePair(before.get(case), after.get(case)))
        pooled = list(map(pool_turns, cases.values()))
        _require_old_results(self._old.name, pooled)
        old = merge([self._old.header, Run(results=[a for a, _ in pooled if a])])
        new = merge([self._new.header, Run(results=[b for _, b in pooled if b])])
        new.interrupted = is_interrupted
        comparison = self._compare(old, new)
        comparison.notes.insert(0, f"Old and new ran in turns, {counted(self.pairs, 'time')} each.")
        if self._old.side.borrowed:
            comparison.notes.insert(1, "The benchmark files are new, so both sides ran them.")
        return comparison

    def _look(self) -> None:
        """Let the settled cases drop out, and save the verdicts."""
        comparison, task_of = self.comparison(), self._new.task_of
        cases = {_key(result) for result in unsettled(comparison)}
        self._open = {task_of[case] for case in cases}
        self._sink.checkpoint(lambda: self.comparison(is_interrupted=True))
        left = counted(len(cases), "case")
        self._sink.say(f"After {self.pairs} turns each, the comparison is unsure of {left}.")

    def _take_turn(self, version: _Version) -> None:
        """Run the open cases in a fresh process."""
        turn: _Turn = {}
        run_cases = self._run_watched if len(version.turns) < _FIRST_LOOK else self._run
        try:
            runs = run_cases(version)
        except UsageError as error:
            raise UsageError(f"on {version.name}: {error}") from None
        for task, run in runs.items():
            for result in run:
                turn[_key(result)], version.task_of[_key(result)] = result, task
                if failure(result) and not version.turns:
                    self._sink.log(result, f"On {version.name}: ")
        if not version.turns:  # which tells the hardware and the versions
            version.header = merge([version.header, *runs.values()])
            version.header.results = []
        version.turns.append(turn)

    def _run(self, version: _Version) -> dict[str, Run]:
        """The run of each open task."""
        with closing(Sweep(version.files, self._request, version.side)) as sweep:
            tasks = [task for task in _tasks(sweep, version.side) if self._is_open(task)]
            return dict(zip(map(_name, tasks), sweep.run(tasks), strict=True))

    def _run_watched(self, version: _Version) -> dict[str, Run]:
        """Refuse a side that reads a forbidden file, and does so again when it runs again.

        Linux does not tell who opened the file, and once it may have been the user's editor.
        """
        forbidden = forbidden_files(version.side)
        suspects: Collection[Path] = forbidden
        for _ in range(2):
            with noting_reads(suspects) as read:
                runs = self._run(version)
            if not read:
                return runs
            suspects = read
            shutil.rmtree(version.side.bytecode, ignore_errors=True)  # it hides an import
        file = min(suspects)
        raise UsageError(f"it reads {file}, which is {forbidden[file]}")

    def _is_open(self, task: Task) -> bool:
        return self._open is None or _name(task) in self._open


def _tasks(sweep: Sweep, side: Side) -> list[Task]:
    try:
        return sweep.tasks(sweep.specs({}))
    except UsageError as error:
        if side.is_old and side.trees.is_export:
            raise UsageError(f"{error}. If it needs files that git lacks, {BUILD_ADVICE}") from None
        raise


def _name(task: Task) -> str:
    return repr((task.spec.name, sorted(task.params.items()), task.device))


def _key(result: Result) -> Hashable:
    return exact_case(result), result.where.device


def _require_old_results(name: str, cases: Sequence[CasePair]) -> None:
    """If the old side cannot run at all, every case would pass as fixed."""
    reason = next(filter(None, (failure(old) for old, _ in cases)), None)
    if reason and not any(is_measured(old) or failure(new) for old, new in cases):
        raise UsageError(f"no case works on {name}: {reason}")
