"""The steps of `gpudyno energy` that span ranks and nodes."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from gpudyno.cluster.meeting import Meeting
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.energy.command import Command
from gpudyno.energy.job import new_report
from gpudyno.energy.recorder import Recorder
from gpudyno.energy.report import Entry, Report
from gpudyno.energy.sensor import Sensor
from gpudyno.results.text import abridged

_HOST_OPTIONS = {"-H", "-f", "-host", "-hosts", "-hostfile", "-machinefile"}


class Job:
    """This rank's view of the others. Alone, it needs no shared folder."""

    def __init__(self, rank: Rank, shared: Path | None, wait: float) -> None:
        self.rank = rank
        self.shared = shared or Path(os.environ.get("SLURM_SUBMIT_DIR", "."))
        self._wait = wait
        self._meeting = Meeting(self.shared, rank, wait) if rank.size > 1 else None
        self._next_announcement = 0.0

    def meter(
        self, command: Command, sensors: Sequence[Sensor], *, keep_stdout_clear: bool
    ) -> tuple[Report, int]:
        """Run the command. Gives its energy and its exit status."""
        recorder = Recorder(sensors)
        status = command.run(keep_stdout_clear=keep_stdout_clear, every_second=self._announce)
        return new_report([Entry(tally) for tally in recorder.stop()]), status

    def gather(self, own: Report, in_a_hurry: Callable[[], bool]) -> dict[int, Report] | None:
        """All reports by rank, for the one rank that is to total them. Raises OSError."""
        if not self._meeting:
            return {self.rank.number: own}
        messages = self._meeting.gather(msgspec.msgpack.encode(own), in_a_hurry=in_a_hurry)
        if not messages:
            return None
        return {n: msgspec.msgpack.decode(messages[n], type=Report) for n in sorted(messages)}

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

    def out_of_reach(self, arguments: Sequence[str]) -> list[str]:
        """The nodes that a call outside srun or mpiexec cannot see, and the call that can."""
        if self.rank.launch:
            return []
        if others := [
            node
            for node in self.rank.nodes()
            if node != node_name().partition(".")[0] and node != node_name()
        ]:
            call = "gpudyno energy -- CMD" if arguments else "--ntasks-per-node=1 gpu-energy ..."
            return [f"{abridged(others, ', ')} not metered; to meter every node, use: srun {call}"]
        options = {
            "-" + word.lstrip("-").partition("=")[0] for word in arguments if word.startswith("-")
        }
        if arguments and Path(arguments[0]).name.startswith("mpi") and options & _HOST_OPTIONS:
            return ["other hosts not metered; to meter them, use: mpiexec gpudyno energy -- CMD"]
        return []

    def _announce(self) -> None:
        if self._meeting and time.monotonic() >= self._next_announcement:
            self._next_announcement = time.monotonic() + self._wait / 4
            self._meeting.announce()
