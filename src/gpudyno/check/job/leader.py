"""The duties of the rank that leads: it plans, judges, logs and writes. A lone rank leads too."""

import gc
import time

from gpudyno.check.job.gaps import gap, gaps
from gpudyno.check.job.messages import Instruction, Reports, Step, first_ranks
from gpudyno.check.job.plan import next_instruction
from gpudyno.check.judge.verdicts import judged
from gpudyno.check.request import Request
from gpudyno.errors import UsageError
from gpudyno.results.load import load
from gpudyno.results.merge import merge
from gpudyno.results.model import Run
from gpudyno.results.text import abridged
from gpudyno.runner.sink import Sink


class Leader:
    """Making one checks the outputs and reads the baseline, and so may raise UsageError."""

    def __init__(self, request: Request) -> None:
        path, self._request, self._began = request.baseline, request, time.monotonic()
        self.sink = Sink(request.outputs, [path] if path else [], quiet=request.quiet)
        self._baseline = load(path) if path else None
        if self._baseline and not any(result.verdict == "pass" for result in self._baseline):
            raise UsageError(f"{path} cannot be a baseline: nothing in it passed a gpudyno check")
        gc.set_threshold(100_000)  # or looking for cycles costs more for each node of a large job

    def decide(self, last: Instruction, reports: Reports) -> Instruction | None:
        """The instruction that follows the one which the ranks have answered, if any does."""
        refusals = [reports[rank].refusal for rank in first_ranks(reports, last.lost).values()]
        if all(refusals):
            raise UsageError(refusals[0])
        if not (instruction := next_instruction(last, reports, self._request, self._baseline)):
            return None
        if instruction.step is Step.LINKS:  # in which MPI may get every rank killed
            run = self._judged(instruction, reports)
            if failed := sorted({r.where.host for r in run if r.verdict == "fail"}):
                self.sink.say(f"These nodes fail so far: {abridged(failed, ', ')}.", always=True)
            self.sink.checkpoint(lambda: _unfinished(run, instruction, reports), now=True)
        if instruction.repeat or (len(reports) > 1 and instruction.step is not Step.END):
            self.sink.say(f"{self._elapsed()}{instruction}")
        return instruction

    def log(self, run: Run) -> None:
        self.sink.log(run.results[0], self._elapsed())

    def so_far(self, instruction: Instruction, reports: Reports) -> Run:
        """The judged run of a check that has not got past this instruction."""
        return _unfinished(self._judged(instruction, reports), instruction, reports)

    def finish(self, last: Instruction, reports: Reports, *, whole: bool, signal: int = 0) -> int:
        """Write the outputs, and give the exit status."""
        run = self._judged(last, reports) if whole else self.so_far(last, reports)
        failed = any(result.verdict == "fail" for result in run)
        return self.sink.finish(run, failed=failed, signal=signal)

    def _judged(self, instruction: Instruction, reports: Reports) -> Run:
        run = merge([report.run for report in reports.values()])
        run = judged(run, self._request.parts, self._baseline)
        run.results[:0] = gaps(reports, instruction.lost, self._request)
        return run

    def _elapsed(self) -> str:
        return f"[{time.monotonic() - self._began:.0f} s] "


def _unfinished(run: Run, instruction: Instruction, reports: Reports) -> Run:
    """Add a failure for each node, so that none of a check that was cut short reads as a pass."""
    reason = f"the check did not get past {instruction}"
    advice = "Unless it still runs, it was killed. Read the launcher's messages."
    if any(report.interrupted for report in reports.values()):
        reason, advice = f"the check was interrupted while {instruction}", "Run it again."
    run.results[:0] = [gap("check.job", n, "fail", reason, advice) for n in first_ranks(reports)]
    return run
