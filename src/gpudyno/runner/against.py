"""`gpudyno run --against`: old and new code in turns, until the cases are settled."""

import random
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from os.path import realpath
from pathlib import Path

from gpudyno import clock
from gpudyno.comparison.cases import CasePair, failure, is_measured
from gpudyno.comparison.conclusion import unsettled
from gpudyno.comparison.turns import pool_turns
from gpudyno.errors import UsageError
from gpudyno.results.merge import merge
from gpudyno.results.model import Run
from gpudyno.results.text import counted
from gpudyno.runner.export import old_code, old_files
from gpudyno.runner.interrupts import until_interrupted
from gpudyno.runner.plan import require_valid
from gpudyno.runner.progress import header_for
from gpudyno.runner.request import Request
from gpudyno.runner.sink import Sink
from gpudyno.runner.trees import Side
from gpudyno.runner.version import Version, case_of
from gpudyno.stats.paired import LOOKS

_FIRST_LOOK = 2  # pairs, which settle a GPU's work as two single runs would

Compare = Callable[[Run, Run], Run]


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
        old = Version(f"the old side, {against}", old_side, own_files, request, header)
        new = Version("the new side", new_side, files, request, header_for(request))
        turns = _Turns(old, new, compare, sink)
        turns.take(deadline)
    if not (turns and turns.pairs):
        return None, interruption.number
    return turns.comparison(is_interrupted=bool(interruption.number)), interruption.number


class _Turns:
    """The turns of both versions so far. The nth of each make a pair."""

    def __init__(self, old: Version, new: Version, compare: Compare, sink: Sink) -> None:
        self._old, self._new, self._compare, self._sink = old, new, compare, sink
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
        _require_old_results(self._old, pooled)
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
        cases = {case_of(result) for result in unsettled(comparison)}
        self._open = {task_of[case] for case in cases}
        self._sink.checkpoint(lambda: self.comparison(is_interrupted=True))
        left = counted(len(cases), "case")
        self._sink.say(f"After {self.pairs} turns each, the comparison is unsure of {left}.")

    def _take_turn(self, version: Version) -> None:
        version.take_turn(self._open)
        if len(version.turns) == 1:
            for result in filter(failure, version.turns[0].values()):
                self._sink.log(result, f"On {version.name}: ")


def _require_old_results(version: Version, cases: Sequence[CasePair]) -> None:
    """If the old side cannot run at all, every case would pass as fixed."""
    reason = next(filter(None, (failure(old) for old, _ in cases)), None)
    if reason and not any(is_measured(old) or failure(new) for old, new in cases):
        raise UsageError(f"no case works on {version.name}: {reason}{version.advice}")
