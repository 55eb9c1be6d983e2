"""What each form of `gpudyno energy` prints, and its exit status."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TextIO

from msgspec.structs import replace

from gpudyno.api.job_energy import Call, Job
from gpudyno.api.other_nodes import OtherNodes
from gpudyno.api.record import energy_run
from gpudyno.cluster.rank import Rank
from gpudyno.energy.command import Command, die_of
from gpudyno.energy.discovery import Found, discover
from gpudyno.energy.job import change_since, new_report, snapshot, whole_counters
from gpudyno.energy.report import Report, add_up, checked_intensity, energy_results, problems_of
from gpudyno.energy.store import Store
from gpudyno.errors import UsageError
from gpudyno.output.replaced.gpu_energy import node_lines, remarks, sensor_lines, total_lines
from gpudyno.results.model import Run
from gpudyno.results.text import printable
from gpudyno.runner.sink import Sink


class EnergyCall:
    """One rank's call. Each public method gives the exit status."""

    def __init__(
        self,
        outputs: dict[str, str],
        file: Path | None,
        *,
        whole_node: bool,
        carbon_intensity: float | None,
        shared: Path | None,
        wait: float,
    ) -> None:
        self._rank = rank = Rank.current()
        self._job = Job(rank, shared, wait, self._warn)
        self._store = Store(file, rank)
        self._outputs = Sink(outputs, [file] if file else [], table=False)
        self._whole_node = whole_node
        self._carbon_intensity = checked_intensity(carbon_intensity)
        self._prefix = f"Rank {rank.number}, " if rank.size > 1 else ""
        self._lost_lines = False
        if shared and not shared.is_dir():
            raise UsageError(f"--shared-dir {shared} is not a folder")

    def counters(self) -> int:
        found = discover()
        report = self._no_sensor(found) or whole_counters(found, whole_node=self._whole_node)
        return self._finish("counters", report, found)

    def save(self) -> int:
        found = discover()
        if lacking := self._no_sensor(found):
            self._warn(f"ERROR: {lacking.problem}")
            return 1
        state, path = snapshot(found, self._rank, whole_node=self._whole_node), self._store.path
        try:
            replaced_unreported = self._store.save(state)
        except OSError as error:
            raise UsageError(f"cannot save to {error.filename}: {error.strerror}") from None
        if replaced_unreported:
            self._warn(f"WARNING: temporary file {path} already exists!")
        counted = [saved for saved in state.sensors if saved.counted]
        for saved in counted:
            if not saved.reading or saved.reading.count is None:
                why = saved.error or "it has no counter, so use `gpudyno energy -- CMD`"
                self._warn(f"WARNING: {saved.info.kind.upper()} {saved.info.index}: {why}")
        for gap in self._job.out_of_reach([]):
            self._warn(f"WARNING: {gap}")
        return (
            0 if any(saved.reading and saved.reading.count is not None for saved in counted) else 1
        )

    def diff(self) -> int:
        found = discover()
        try:
            report = self._change(found) if found.sensors else new_report(problem=found.why_none())
        except UsageError as error:
            if self._rank.size == 1:
                raise
            report = new_report(problem=str(error))  # the others still deserve a total
        if not report.entries and not report.problem and not report.others:
            report.problem = found.why_none()
        return self._finish("diff", report, found)

    def wrap(self, arguments: Sequence[str]) -> int:
        command = Command(arguments)
        others = self._job.other_nodes(arguments[0], whole_node=self._whole_node)
        found = discover()
        lacking = self._no_sensor(found)
        if others:
            others.start(command.is_told_to_end)
            for gap in others.gaps():
                self._warn(f"WARNING: {gap}")
        elif lacking:
            self._warn(f"WARNING: {arguments[0]} runs unmetered")
        report, status = self._job.meter(
            command,
            found.counted(whole_node=self._whole_node),
            keep_stdout_clear=self._outputs.uses_stdout,
            on_interim=lambda own: self._report_interim(own, others),
        )
        own = lacking or report
        if others:
            others.stop()
            own_status = self._finish_nodes(own, found, arguments, others)
        else:
            own_status = self._finish(
                "command", own, found, arguments, lambda: status != 0 or command.is_told_to_end()
            )
        if status < 0:
            die_of(-status)
        return status or own_status

    def _change(self, found: Found) -> Report:
        snapshots = self._store.load()
        if (job := snapshots[0].job) and job != self._rank.job:
            self._warn(f"WARNING: the state was saved by job {job}, so this is the use since then")
        report = change_since(snapshots, found, self._rank, whole_node=self._whole_node)
        report.gap = self._job.unmetered_gpus(report)
        return report

    def _report_interim(self, own: Report, others: OtherNodes | None) -> None:
        if others:
            run = self._run(self._with_others(own, others), others.gaps())
        else:
            run = self._run([own], [])
        if self._rank.size == 1:
            self._outputs.checkpoint(lambda: run)
        for line in [*sensor_lines(run.results, with_node=bool(others)), *total_lines(run.results)]:
            self._warn(line)

    def _with_others(self, own: Report, others: OtherNodes) -> list[Report]:
        reports = others.reports()
        return [own, *reports] if self._job.has_this_node() or not reports else reports

    def _run(self, reports: Sequence[Report], left_out: Sequence[str]) -> Run:
        reports = [replace(report, job=self._rank.job) for report in reports]
        return energy_run(reports, left_out=left_out, carbon_intensity=self._carbon_intensity)

    def _no_sensor(self, found: Found) -> Report | None:
        counted = found.counted(whole_node=self._whole_node)
        return None if counted else new_report(problem=found.why_none())

    def _finish(
        self,
        call: Call,
        own: Report,
        found: Found,
        arguments: Sequence[str] = (),
        in_a_hurry: Callable[[], bool] = lambda: False,
    ) -> int:
        # A wrapped command's standard output is its own.
        stream = sys.stderr if arguments or self._outputs.uses_stdout else sys.stdout
        alone = self._rank.size == 1
        own.gap = own.gap or found.gap
        self._print_own(own, found, stream)
        try:
            reports = self._job.gather(call, own, in_a_hurry)
        except OSError as error:
            self._warn(
                f"ERROR: there is no job total, as the ranks cannot meet in {self._job.shared} "
                f"({error.strerror}): pass a --shared-dir that every node can write"
            )
            return 1
        if reports is None:  # failing here would make mpiexec end the rank that prints the total
            return 0
        missing = self._job.missing(reports)
        run = self._run(list(reports.values()), [*missing, *self._job.out_of_reach(arguments)])
        problems = problems_of(list(reports.values()))
        run.notes += [*found.warnings(), *([] if run.results else [*missing, *problems])]
        # A late rank must not replace the better total of those who came in time.
        late = bool(missing) and self._rank.number != 0
        spare = f".rank{self._rank.number}" if late else ""
        written = not self._outputs.finish(run, failed=False, spare=spare)
        lines = [] if alone or add_up(list(reports.values())) else list(node_lines(run.results))
        self._print([*lines, *total_lines(run.results, None if alone else self._rank.size)], stream)
        # A command that ran well is not failed for one sensor's sake.
        failed = not arguments and any(result.status == "failed" for result in run.results)
        return int(bool(failed or missing or problems or not written or self._lost_lines))

    def _finish_nodes(
        self, own: Report, found: Found, arguments: Sequence[str], others: OtherNodes
    ) -> int:
        """A command that ran well is failed only if no node at all was metered."""
        reports = self._with_others(replace(own, gap=found.gap), others)
        gaps = [*others.gaps(), *self._job.out_of_reach(arguments, reached_others=True)]
        run = self._run(reports, gaps)
        problems = [] if run.results else [*gaps, *problems_of(reports)]
        run.notes += [*found.warnings(), *problems]
        written = self._outputs.write(run)
        for line in [
            *(f"ERROR: {problem}" for problem in problems),
            *(f"WARNING: {warning}" for warning in found.warnings()),
            *remarks(run.results, with_node=True),
            *sensor_lines(run.results, with_node=True),
            *total_lines(run.results),
        ]:
            self._warn(line)
        return int(not run.results or not written or self._lost_lines)

    def _print_own(self, own: Report, found: Found, stream: TextIO) -> None:
        if own.problem:
            self._warn(f"ERROR: {own.problem}")
            return
        alone = self._rank.size == 1
        results = energy_results([own if alone else replace(own, others=[], gap=None)])
        for line in [*(f"WARNING: {warning}" for warning in found.warnings()), *remarks(results)]:
            self._warn(line)
        lines = [*sensor_lines(results), *([] if alone else total_lines(results))]
        self._print((self._prefix + line for line in lines), stream)

    def _warn(self, text: str) -> None:
        self._print([printable(self._prefix + text)], sys.stderr)

    def _print(self, lines: Iterable[str], stream: TextIO | None) -> None:
        # In one write, so that ranks do not cut into each other. A bad stream must cost no file.
        try:
            if stream:
                os.write(stream.fileno(), os.fsencode("".join(f"{line}\n" for line in lines)))
        except OSError as error:
            if not isinstance(error, BrokenPipeError) and not self._lost_lines:
                self._lost_lines = True
                self._warn(f"ERROR: cannot write standard output: {error.strerror}")
