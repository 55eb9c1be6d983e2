"""Metering the other nodes of a Slurm job while a command runs, through a step beside it.

Each node runs `node_meter`. It reports once when it is ready, starts at a line of input, reports
again and again, and gives its last report when the input ends. The reports come through srun,
so that no shared folder is needed.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from gpudyno.clock import Countdown
from gpudyno.cluster.slurm import SlurmError, Step, start_beside
from gpudyno.energy.report import Report
from gpudyno.jobs import node_meter
from gpudyno.jobs.coverage import is_in_the_job
from gpudyno.results.text import abridged
from gpudyno.threads import in_background, join_all

_REPORTS_A_SECOND = 50  # of all nodes together, at most
_READY, _STARTED = 1, 2  # reports so far


class OtherNodes:
    """The other nodes' meters. `start` them before the command, and `stop` them after."""

    def __init__(self, job: str, nodes: Sequence[str], *, whole_node: bool, wait: float) -> None:
        self._nodes = nodes
        self._wait = wait
        self._latest: dict[str, Report] = {}
        self._counts = Counter[str]()
        self._started: list[str] = []
        self._complaint = ""
        self._steps: list[Step] = []
        interval = max(1.0, len(nodes) / _REPORTS_A_SECOND)
        meter = [sys.executable, "-P", "-m", node_meter.__name__, str(interval)]
        try:
            self._steps = start_beside(job, nodes, [*meter, "all" if whole_node else "job"])
        except (SlurmError, OSError) as error:
            self._complaint = str(error)
        self._readers = [in_background(partial(self._read, step)) for step in self._steps]

    def start(self, must_exit: Callable[[], bool]) -> None:
        """Start all at once, so that no node counts the time that another takes to get ready."""
        ready = self._wait_for(_READY, self._nodes, must_exit)
        for step in self._steps:
            assert step.srun.stdin
            with suppress(BrokenPipeError):
                step.srun.stdin.write(b"\n")
        self._started = self._wait_for(_STARTED, ready, must_exit)

    def stop(self) -> None:
        for step in self._steps:
            assert step.srun.stdin
            step.srun.stdin.close()
        join_all(self._readers, self._wait if self._started else 0)
        for step, reader in zip(self._steps, self._readers, strict=True):
            if reader.is_alive():
                step.srun.terminate()  # at which it ends its step

    def reports(self, own: Report) -> list[Report]:
        """The latest report of each node that started in time, after this node's if that counts."""
        reports = [self._latest[node] for node in self._started]
        return [own, *reports] if is_in_the_job() or not reports else reports

    def gaps(self) -> list[str]:
        """A message on the nodes that did not start in time."""
        started = set(self._started)
        if not (missing := [node for node in self._nodes if node not in started]):
            return []
        cause = self._complaint or "the meter did not start there in time"
        return [f"{abridged(missing, ', ')} not metered: {cause}"]

    def _wait_for(
        self, count: int, nodes: Sequence[str], must_exit: Callable[[], bool]
    ) -> list[str]:
        """Those of the nodes that give so many reports in time."""
        countdown = Countdown(self._wait)
        for step, reader in zip(self._steps, self._readers, strict=True):
            awaited = set(step.nodes).intersection(nodes)
            while reader.is_alive() and any(self._counts[node] < count for node in awaited):
                if must_exit() or countdown.is_over():
                    break
                time.sleep(0.01)
        return [node for node in nodes if self._counts[node] >= count]

    def _read(self, step: Step) -> None:
        assert step.srun.stdout
        with open(step.srun.stdout.fileno(), errors="replace", closefd=False) as lines:
            for message in node_meter.received(lines):
                if isinstance(message, Report):
                    self._latest[message.node] = message
                    self._counts[message.node] += 1
                else:
                    self._complaint = self._complaint or message
        step.srun.wait()
