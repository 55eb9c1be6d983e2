"""Whether the other ranks of this launch still run, as far as Linux and Slurm tell."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpudyno.cluster.launcher import SLURM, Launcher, current_launcher
from gpudyno.cluster.processes import ancestors, original_environment
from gpudyno.cluster.rank import Rank
from gpudyno.cluster.slurm import SlurmError, nodes_with_tasks
from gpudyno.cluster.variables import count
from gpudyno.errors import UsageError


def running_here(rank: Rank) -> set[int] | None:
    """The ranks that still run on this node. None if a container hides their processes."""
    if not (launcher := current_launcher()):
        return None
    with suppress(OSError):
        starter = _starter(rank, launcher)
        if starter and (lists := list(Path(f"/proc/{starter}/task").glob("*/children"))):
            children = (int(child) for path in lists for child in path.read_text().split())
            numbers = (_rank_of(child, launcher) for child in children)
            return {number for number in numbers if number is not None}
    return None


def is_running_elsewhere(rank: Rank, known_nodes: Iterable[str]) -> bool | None:
    """Whether a rank still runs on a node that is not among these. None if nothing can tell."""
    launcher = current_launcher()
    if not launcher or running_here(rank) is None:
        return None
    if count(launcher.local_size, os.environ) == rank.size:
        return False
    with suppress(SlurmError):
        if launcher is SLURM:
            return not nodes_with_tasks() <= set(known_nodes)
    return None


def _starter(rank: Rank, launcher: Launcher) -> int | None:
    """The parent of this node's ranks, which is the first ancestor above all that are this rank."""
    starter = None
    for process in ancestors():
        starter = None if _rank_of(process.id, launcher) == rank.number else starter or process.id
    return starter


def _rank_of(pid: int, launcher: Launcher) -> int | None:
    with suppress(OSError, UsageError):
        if launcher.started_us(environment := original_environment(pid)):
            return count(launcher.rank, environment)
    return None
