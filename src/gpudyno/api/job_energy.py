"""The steps of `gpudyno energy` that span ranks and nodes."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from gpudyno.api.other_nodes import OtherNodes
from gpudyno.cluster.gather import Gather
from gpudyno.cluster.hostlist import expand
from gpudyno.cluster.launcher import SLURM, TORCHRUN, current_launcher, is_launcher
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.cluster.rendezvous import Rendezvous, shared_folder
from gpudyno.energy.command import Command
from gpudyno.energy.job import new_report
from gpudyno.energy.recorder import Recorder
from gpudyno.energy.report import Entry, Report, of_one_phase
from gpudyno.energy.sensor import Sensor
from gpudyno.results.text import abridged

_HOST_OPTIONS = {"-H", "-f", "-host", "-hosts", "-hostfile", "-machinefile"}

Call = Literal["counters", "diff", "command"]


class Job:
    """This rank's view of the others. Alone, it needs no shared folder."""

    def __init__(
        self, rank: Rank, shared: Path | None, wait: float, tell: Callable[[str], None]
    ) -> None:
        self.rank = rank
        self.shared = shared_folder(shared)
        self._wait = wait
        self._tell = tell

    def meter(
        self,
        command: Command,
        sensors: Sequence[Sensor],
        *,
        keep_stdout_clear: bool,
        on_interim: Callable[[Report], None],
    ) -> tuple[Report, int]:
        """Run the command. Gives its energy and its exit status, or minus its signal."""
        recorder = Recorder(sensors)

        def report_so_far() -> None:
            report = new_report([Entry(tally) for tally in recorder.so_far()])
            report.gap = "the command still runs after SIGTERM"
            on_interim(report)

        status = command.run(
            keep_stdout_clear=keep_stdout_clear,
            every_second=self._gather("command").announce if self.rank.size > 1 else lambda: None,
            if_it_lingers=report_so_far,
        )
        return new_report([Entry(tally) for tally in recorder.stop()]), status

    def gather(
        self, call: Call, own: Report, in_a_hurry: Callable[[], bool]
    ) -> dict[int, Report] | None:
        """All reports by rank, for the one rank that is to total them. Raises OSError."""
        if self.rank.size == 1:
            return {self.rank.number: own}
        messages = self._gather(call).gather(msgspec.msgpack.encode(own), in_a_hurry=in_a_hurry)
        if not messages:
            return None
        ranks = sorted(messages)
        reports = [msgspec.msgpack.decode(messages[number], type=Report) for number in ranks]
        return dict(zip(ranks, of_one_phase(reports), strict=True))

    def missing(self, reports: dict[int, Report]) -> list[str]:
        """The ranks that did not report, and their nodes if Slurm tells."""
        ranks = [str(number) for number in range(self.rank.size) if number not in reports]
        if not ranks:
            return []
        heard = {report.node for report in reports.values()}
        nodes = abridged([node for node in self.rank.nodes() if node not in heard], ", ")
        who = f"rank {abridged(ranks, ', ')}"
        return [
            f"no report from {f'{nodes} ({who})' if nodes else who} reached {self.shared} in time"
        ]

    def other_nodes(self, program: str, *, whole_node: bool) -> OtherNodes | None:
        """Meters for the rest of the job, where any command may start work on it.

        A rank stands for its own node, unless it is a step's only task and wraps srun.
        """
        launcher = current_launcher()
        if not launcher:
            nodes = [node for node in _job_nodes() if not _is_this(node)]
        elif launcher is SLURM and self.rank.size == 1 and Path(program).name in SLURM.programs:
            nodes = _job_nodes()  # this one too, as the step may have only some of its GPUs
        else:
            return None
        if not nodes or not self.rank.job:
            return None
        return OtherNodes(self.rank.job, nodes, whole_node=whole_node, wait=self._wait)

    def has_this_node(self) -> bool:
        """The shell of salloc may run on a login node."""
        return any(map(_is_this, _job_nodes()))

    def out_of_reach(self, arguments: Sequence[str], *, reached_others: bool = False) -> list[str]:
        """The nodes that a call outside srun or mpiexec cannot see, and the call that can."""
        program = Path(arguments[0]).name if arguments else ""
        spreads = is_launcher(program) and program not in TORCHRUN.programs
        if self.rank.launch and not (spreads and self.rank.size == 1):
            return []
        call = "gpudyno energy -- CMD" if arguments else "--ntasks-per-node=1 gpu-energy ..."
        advice = f"not metered; to meter every node, use: srun {call}"
        if not reached_others and (others := [n for n in _job_nodes() if not _is_this(n)]):
            return [f"{abridged(others, ', ')} {advice}"]
        if "SLURM_HET_SIZE" in os.environ:
            return [f"the job's other components {advice}"]
        if program in SLURM.programs:  # outside a job it makes one, which we cannot join
            return [] if self.rank.job else [f"the nodes of srun's job {advice}"]
        options = {
            "-" + word.lstrip("-").partition("=")[0] for word in arguments if word.startswith("-")
        }
        if spreads and not reached_others and options & _HOST_OPTIONS:
            return ["other hosts not metered; to meter them, use: mpiexec gpudyno energy -- CMD"]
        return []

    def unmetered_gpus(self, report: Report) -> str | None:
        """A step that only meters may get fewer GPUs than the steps that work."""
        # Slurm names the job's GPUs for its first node alone.
        held = os.environ.get("SLURM_JOB_GPUS", "").count(",") + 1
        given = os.environ.get("SLURM_GPUS_ON_NODE", "")
        if report.saved_by == self.rank.launch or not any(map(_is_this, _job_nodes()[:1])):
            return None
        metered = sum(e.tally.info.kind == "gpu" for e in [*report.entries, *report.others])
        if not given.isdecimal() or max(int(given), metered) >= held:
            return None
        return (
            f"this step has {given} of the job's {held} GPUs on {report.node}; "
            f"to meter all, add --gpus-per-node={held} to srun"
        )

    def _gather(self, call: Call) -> Gather:
        return Gather(Rendezvous(self.shared, self.rank, call), self._wait, self._tell)


def _job_nodes() -> list[str]:
    return expand(os.environ.get("SLURM_JOB_NODELIST", ""))


def _is_this(node: str) -> bool:
    return node in (node_name(), node_name().partition(".")[0])
