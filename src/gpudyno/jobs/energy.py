"""One rank's part of `gpudyno energy`: it measures, prints its lines, and may total the job's."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpudyno.api.record import energy_run
from gpudyno.cluster.gather import Gather
from gpudyno.cluster.rank import Rank
from gpudyno.cluster.rendezvous import Rendezvous
from gpudyno.energy.counters import change_since, new_report, snapshot, whole_counters
from gpudyno.energy.discovery import Discovery, discover
from gpudyno.energy.recorder import Recorder
from gpudyno.energy.report import Report, add_up, energy_results, of_one_phase, problems_of
from gpudyno.energy.store import Store
from gpudyno.errors import UsageError
from gpudyno.jobs import coverage
from gpudyno.jobs.command import Command, die_of, release_signals
from gpudyno.jobs.other_nodes import OtherNodes
from gpudyno.output.replaced.gpu_energy import node_lines, remarks, sensor_lines, total_lines
from gpudyno.results.model import Run
from gpudyno.results.text import printable
from gpudyno.runner.sink import Sink


@dataclass(kw_only=True)
class EnergyCall:
    """One call of the command. Each public method is a form of it, and gives its status."""

    sink: Sink
    whole_node: bool
    carbon_intensity: float | None
    shared: Path
    wait: float
    rank: Rank = field(default_factory=Rank.current)

    def counters(self) -> int:
        return self._conclude("counters", whole_counters(self._found))

    def save(self, file: Path | None) -> int:
        store = Store(file, self.rank)
        if not self._found.counted():
            self._warn(f"ERROR: {self._found.why_none()}")
            return 1
        state = snapshot(self._found, self.rank, whole_node=self.whole_node)
        if store.save(state):
            self._warn(f"WARNING: temporary file {store.path} already exists!")
        counted = [saved for saved in state.sensors if saved.counted]
        useless = [saved for saved in counted if not saved.reading or saved.reading.count is None]
        for saved in useless:
            why = saved.error or "it has no counter, so use `gpudyno energy -- CMD`"
            self._warn(f"WARNING: {saved.info.kind.upper()} {saved.info.index}: {why}")
        self._warn(*(f"WARNING: {gap}" for gap in coverage.out_of_reach(self.rank, [])))
        return int(useless == counted)

    def diff(self, file: Path | None) -> int:
        store, report = Store(file, self.rank), new_report()
        try:
            if self._found.sensors:
                report = self._change(store)
        except UsageError as error:
            if self.rank.size == 1:
                raise
            report.problem = str(error)  # the others still deserve a total
        if not (report.entries or report.others or report.problem):
            report.problem = self._found.why_none()
        return self._conclude("diff", report)

    def wrap(self, arguments: Sequence[str]) -> int:
        command, others = Command(arguments), None
        if self.rank.job and (nodes := coverage.nodes_to_meter(self.rank, arguments[0])):
            others = OtherNodes(self.rank.job, nodes, whole_node=self.whole_node, wait=self.wait)
        sensors = self._found.counted()
        if others:
            others.start(command.is_told_to_end)
            self._warn(*(f"WARNING: {gap}" for gap in others.gaps()))
        elif not sensors:
            self._warn(f"WARNING: {arguments[0]} runs unmetered")
        recorder = Recorder(sensors)
        status = command.run(
            keep_stdout_clear=self.sink.uses_stdout,
            every_second=self._gather("command").announce,
            if_it_lingers=lambda: self._report_so_far(new_report(recorder.so_far()), others),
        )
        own = new_report(recorder.stop(), problem=None if sensors else self._found.why_none())
        if others:
            own_status = self._conclude_nodes(own, arguments, others)
        else:
            own_status = self._conclude("command", own, command)
        if status < 0:
            die_of(-status)
        return status or own_status

    @cached_property
    def _found(self) -> Discovery:
        """The sensors, found late since a wrapper must block signals before a thread starts."""
        return discover(whole_node=self.whole_node)

    def _change(self, store: Store) -> Report:
        snapshots = store.load()
        if (job := snapshots[0].job) and job != self.rank.job:
            self._warn(f"WARNING: the state was saved by job {job}, so this is the use since then")
        report = change_since(snapshots, self._found, self.rank)
        report.gap = coverage.unmetered_gpus(self.rank, report)
        return report

    def _report_so_far(self, own: Report, others: OtherNodes | None) -> None:
        own.gap = "the command still runs after SIGTERM"
        run = self._run(others.reports(own), others.gaps()) if others else self._run([own], [])
        if self.rank.size == 1:
            self.sink.checkpoint(lambda: run, now=True)
        self._warn(*sensor_lines(run.results, with_node=bool(others)), *total_lines(run.results))

    def _conclude(self, topic: str, own: Report, command: Command | None = None) -> int:
        """Print this rank's lines. One rank then totals the reports of all."""
        own.gap = own.gap or self._found.gap
        self._print_own(own, command)
        try:
            by_rank = self._all_reports(topic, own, command)
        except OSError as error:
            self._warn(
                f"ERROR: there is no job total, as the ranks cannot meet in {self.shared} "
                f"({error.strerror}): pass a --shared-dir that every node can write"
            )
            return 1
        if not by_rank:  # failing here would make mpiexec end the rank that prints the total
            return 0
        reports = of_one_phase(list(by_rank.values()))
        missing = coverage.missing_ranks(self.rank, by_rank, self.shared)
        unseen = coverage.out_of_reach(self.rank, command.arguments if command else [])
        run, problems = self._run(reports, [*missing, *unseen]), [*missing, *problems_of(reports)]
        # A command that ran well is not failed for one sensor's sake.
        failed = not command and any(result.status == "failed" for result in run.results)
        # A late rank must not replace the better total of those who came in time.
        spare = f".rank{self.rank.number}" if missing and self.rank.number else ""
        status = self._write(run, problems, failed=failed or bool(problems), spare=spare)
        tasks = self.rank.size if self.rank.size > 1 else None
        by_node = node_lines(run.results) if tasks and not add_up(reports) else ()
        self._print([*by_node, *total_lines(run.results, tasks)], command)
        return status

    def _conclude_nodes(self, own: Report, arguments: Sequence[str], others: OtherNodes) -> int:
        """Total the nodes. A command that ran well is failed only if no node at all was metered."""
        others.stop()
        reports = others.reports(replace(own, gap=self._found.gap))
        gaps = [*others.gaps(), *coverage.out_of_reach(self.rank, arguments, reached_others=True)]
        run = self._run(reports, gaps)
        problems = [] if run.results else [*gaps, *problems_of(reports)]
        status = self._write(run, problems, failed=not run.results)
        self._warn(
            *(f"ERROR: {problem}" for problem in problems),
            *(f"WARNING: {warning}" for warning in self._found.warnings()),
            *remarks(run.results, with_node=True),
            *sensor_lines(run.results, with_node=True),
            *total_lines(run.results),
        )
        return status

    def _all_reports(self, topic: str, own: Report, command: Command | None) -> dict[int, Report]:
        """The reports by rank, for the one rank that is to total them. Raises OSError."""
        must_exit = command.must_exit if command else lambda: False
        encoded = self._gather(topic).gather(msgspec.msgpack.encode(own), must_exit=must_exit)
        return {rank: msgspec.msgpack.decode(data, type=Report) for rank, data in encoded.items()}

    def _gather(self, topic: str) -> Gather:
        return Gather(Rendezvous(self.shared, self.rank, topic), self.wait, self._warn)

    def _run(self, reports: Sequence[Report], left_out: Sequence[str]) -> Run:
        reports = [replace(report, job=self.rank.job) for report in reports]
        return energy_run(reports, left_out=left_out, carbon_intensity=self.carbon_intensity)

    def _write(self, run: Run, problems: list[str], *, failed: bool, spare: str = "") -> int:
        run.notes += [*self._found.warnings(), *([] if run.results else problems)]
        release_signals()
        return self.sink.finish(run, failed=failed, spare=spare)

    def _print_own(self, own: Report, command: Command | None) -> None:
        if own.problem:
            self._warn(f"ERROR: {own.problem}")
            return
        alone = self.rank.size == 1
        results = energy_results([own if alone else replace(own, others=[], gap=None)])
        self._warn(*(f"WARNING: {text}" for text in self._found.warnings()), *remarks(results))
        lines = [*sensor_lines(results), *([] if alone else total_lines(results))]
        self._print(map(self._with_rank, lines), command)

    def _with_rank(self, line: str) -> str:
        return printable(f"Rank {self.rank.number}, {line}" if self.rank.size > 1 else line)

    def _warn(self, *lines: str) -> None:
        sys.stderr.write("".join(f"{self._with_rank(line)}\n" for line in lines))

    def _print(self, lines: Iterable[str], command: Command | None) -> None:
        # A wrapped command's standard output is its own. One write keeps the ranks' lines whole.
        stream = sys.stderr if command or self.sink.uses_stdout else sys.stdout
        with suppress(OSError):  # it must cost no file, and is reported at the exit
            stream.write("".join(f"{line}\n" for line in lines))
