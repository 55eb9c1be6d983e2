"""One call of `gpudyno check`: its input, log and outputs, and the check of this node alone."""

import gc
import sys
import time
from contextlib import closing
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from gpudyno.api.record import new_run
from gpudyno.check import job
from gpudyno.check.apart import NodeCheck, Runs
from gpudyno.check.job_reports import TURNS_OF_REPEATS, Step
from gpudyno.check.job_run import UNFINISHED, unfinished
from gpudyno.check.judge import suspects, with_repeats
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.errors import UsageError
from gpudyno.output.terminal import log_line
from gpudyno.results.load import load
from gpudyno.results.merge import merge
from gpudyno.results.model import Result, Run
from gpudyno.results.text import abridged, printable
from gpudyno.runner.interrupts import until_interrupted
from gpudyno.runner.sink import Outputs, Sink, is_file, kept_current


class Call:
    """Of a job's ranks, only the one that leads reads the baseline and tries the outputs."""

    def __init__(
        self, node: NodeCheck, baseline: Path | None, targets: dict[str, str], *, quiet: bool
    ) -> None:
        self.node, self._targets, self._quiet = node, targets, quiet
        self._inputs = [baseline] if baseline else []
        self._began = time.monotonic()
        gc.set_threshold(100_000)  # or looking for cycles costs more for each node of a large job

    @cached_property
    def baseline(self) -> Run | None:
        run = load(self._inputs[0]) if self._inputs else None
        if run and not any(result.verdict == "pass" for result in run.results):
            cause = "it has no line that passed a gpudyno check"
            raise UsageError(f"{self._inputs[0]} cannot be a baseline: {cause}")
        return run

    @cached_property
    def outputs(self) -> Sink:
        return Sink(self._targets, self._inputs)

    def refuse_bad_input(self) -> None:
        _ = self.outputs, self.baseline

    def judged(self, run: Run, gaps: list[Result]) -> Run:
        run = job.judged(run, self.baseline)
        return replace(run, results=[*gaps, *run.results])

    def save(self, run: Run) -> None:
        """Before a step that may get every rank killed. Only files can be written again."""
        faults = (r for r in run.results if r.verdict == "fail" and r.benchmark != UNFINISHED)
        if failed := sorted({result.where.host for result in faults}):
            self._print(f"these nodes fail so far: {abridged(failed, ', ')}")
        files = kept_current(self._targets)
        if not files:  # then the report is worth its drawing, or a kill would leave nothing
            files = {kind: target for kind, target in self._targets.items() if is_file(target)}
        Outputs(files, self._inputs, table=False).write(run)

    def conclude(self, run: Run, signal: int = 0) -> int:
        """Write the outputs, and give the exit status."""
        written = self.outputs.write(run)
        if signal:
            print("gpudyno: interrupted", file=sys.stderr)
            return 128 + signal
        return int(not written or any(result.verdict == "fail" for result in run.results))

    def say(self, text: str) -> None:
        if not self._quiet:
            self._print(text)

    def log(self, run: Run) -> None:
        for result in run.results:
            is_plain = not result.reason and "wall_time" not in result.metrics
            line = f"{result.title()}: done" if is_plain else log_line(result)
            (self._print if result.status == "failed" else self.say)(line)

    def _print(self, text: str) -> None:
        print(f"[{time.monotonic() - self._began:.0f} s] {printable(text)}", file=sys.stderr)


def check_node(call: Call) -> int:
    """The exit status."""
    call.refuse_bad_input()
    header, step, here = new_run([]), Step.NODES, [node_name()]
    if len(nodes := Rank.current().nodes()) > 1:
        header.notes.append(f"This is 1 of the job's {len(nodes)} nodes. srun checks them all.")
    first, again = [header], [header]

    def measured() -> Run:
        return with_repeats(merge(first), merge(again))

    def keep(runs: Runs, kept: list[Run]) -> None:
        with closing(runs):
            for run in filter(None, runs):
                kept.append(run)
                call.log(run)
                call.outputs.checkpoint(lambda: call.judged(measured(), unfinished(step, here)))

    with until_interrupted() as interruption:
        keep(call.node.measure(), first)
        for _ in range(TURNS_OF_REPEATS):
            if doubtful := suspects(job.judged(measured(), call.baseline)):
                call.say((step := Step.NODES_AGAIN).value)
                keep(call.node.measure_again(doubtful), again)
    gaps = unfinished(step, here, interrupted=True) if interruption.number else []
    return call.conclude(call.judged(measured(), gaps), interruption.number)
