"""The duties of the rank that leads: it plans, judges, logs and writes. A lone rank leads too."""

import time
from collections.abc import Callable

from gpudyno.api.record import utc_now
from gpudyno.check.conclusion import Conclusion
from gpudyno.check.job.gaps import gaps, unfinished
from gpudyno.check.job.messages import Instruction, Reports, Step, first_ranks
from gpudyno.check.job.plan import next_instruction
from gpudyno.check.request import Request
from gpudyno.errors import UsageError
from gpudyno.garbage import lasting
from gpudyno.results.level import Level
from gpudyno.results.merge import merge
from gpudyno.results.model import Result, Run
from gpudyno.results.text import abridged, quantity

_SECONDS_BETWEEN_SIGNS = 60


class Leader:
    """The leader's state. Making one raises UsageError for a bad output or baseline."""

    def __init__(self, request: Request) -> None:
        self._request, self._began = request, time.monotonic()
        self._last_logged = self._began
        self._conclusion = Conclusion(request)
        self._sink, self._baseline = self._conclusion.sink, self._conclusion.baseline
        self._sink.is_silent = request.reason

    def decide(self, last: Instruction, reports: Reports) -> Instruction | None:
        """The instruction that follows the one which the ranks have answered, if any does."""
        refusals = [reports[rank].refusal for rank in first_ranks(reports, last.lost).values()]
        if all(refusals):
            raise UsageError(refusals[0])
        if not (instruction := next_instruction(last, reports, self._request, self._baseline)):
            return None
        if instruction.starts_mpi:  # which may get every rank killed
            run = self._judged(instruction, reports, whole=True)
            if failed := {f"{r.benchmark} on {r.where.host}" for r in run if r.verdict == "fail"}:
                listed = abridged(sorted(failed), ", ")
                self._sink.say(f"These parts fail so far: {listed}.", always=True)
            run.results[:0] = unfinished(instruction, reports)
            self._sink.checkpoint(lambda: run, now=True)
        if instruction.step is Step.BURN and self._request.duration:
            burn = quantity(self._request.duration, "s")
            self._sink.say(f"The burn will take {burn}.")
        if instruction.repeat or (len(reports) > 1 and instruction.step is not Step.END):
            self._sink.say(f"{self._elapsed()}{instruction}")
        return instruction

    def record(self, own: Run, instruction: Instruction, read: Callable[[], Reports]) -> None:
        """Log a result of this rank, and bring the output files up to date if that is due."""
        self._last_logged = time.monotonic()
        self._sink.log(own.results[0], self._elapsed())
        if self._request.level is not Level.PASSIVE:  # which would take longer to write than to run
            self._sink.checkpoint(lambda: self._judged(instruction, read(), whole=False))

    def show_progress(self, instruction: Instruction) -> None:
        """Log a line for each minute of a burn in which nothing else was logged."""
        is_due = time.monotonic() - self._last_logged >= _SECONDS_BETWEEN_SIGNS
        if is_due and instruction.step is Step.BURN and (seconds := self._request.duration):
            self._last_logged = time.monotonic()
            self._sink.say(f"{self._elapsed()}The burn of {quantity(seconds, 's')} goes on.")

    def finish(self, last: Instruction, reports: Reports, *, whole: bool, signal: int = 0) -> int:
        """Write the outputs, and give the exit status."""
        with lasting():  # or a third of a large job's judging goes to looking for cycles
            run = self._judged(last, reports, whole=whole)
        return self._conclusion.finish(run, signal)

    def give_up(self, failure: Result) -> int:
        """Write the outputs of a check that could not begin, and give the exit status."""
        run = Run(started=utc_now(), level=self._request.level.value, results=[failure])
        return self._conclusion.finish(run)

    def _judged(self, last: Instruction, reports: Reports, *, whole: bool) -> Run:
        run = merge([report.run for report in reports.values()])
        run.level, run.left_out = self._request.level.value, self._request.left_out
        cut_short = [] if whole else unfinished(last, reports)
        run.results[:0] = [*gaps(reports, last.lost, self._request), *cut_short]
        return self._conclusion.judged(run)

    def _elapsed(self) -> str:
        return f"[{time.monotonic() - self._began:.0f} s] "
