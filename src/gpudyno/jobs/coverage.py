"""Which of a job's nodes and GPUs a call of `energy` meters, and which its total lacks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpudyno.cluster.hostlist import expand
from gpudyno.cluster.launcher import SLURM, TORCHRUN, current_launcher, is_launcher
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.energy.report import Report
from gpudyno.results.text import abridged

_HOST_OPTIONS = {"-H", "-f", "-host", "-hosts", "-hostfile", "-machinefile"}


def nodes_to_meter(rank: Rank, program: str) -> list[str]:
    """The nodes that need a meter of their own, since a wrapped command may start work on them.

    A rank stands for its own node, unless it is a step's only task and wraps srun.
    """
    if not (launcher := current_launcher()):
        return _other_nodes()
    if launcher is SLURM and rank.size == 1 and Path(program).name in SLURM.programs:
        return _job_nodes()  # this one too, as the step may have only some of its GPUs
    return []


def is_in_the_job() -> bool:
    """Whether this node is one of the job's. The shell of salloc may run on a login node."""
    return any(map(_is_this, _job_nodes()))


def missing_ranks(rank: Rank, reports: Mapping[int, Report], shared: Path) -> list[str]:
    """A message on the ranks that did not report, with their nodes if Slurm tells them."""
    if not (ranks := [str(number) for number in range(rank.size) if number not in reports]):
        return []
    heard = {report.node for report in reports.values()}
    who = f"rank {abridged(ranks, ', ')}"
    if nodes := abridged([node for node in rank.nodes() if node not in heard], ", "):
        who = f"{nodes} ({who})"
    return [f"no report from {who} reached {shared} in time"]


def out_of_reach(rank: Rank, command: Sequence[str], *, reached_others: bool = False) -> list[str]:
    """A message on the nodes that a call outside a launcher cannot see, and the call that can."""
    program = Path(command[0]).name if command else ""
    spreads = is_launcher(program) and program not in TORCHRUN.programs
    if rank.launch and not (spreads and rank.size == 1):
        return []
    call = "gpudyno energy -- CMD" if command else "--ntasks-per-node=1 gpu-energy ..."
    advice = f"not metered; to meter every node, use: srun {call}"
    if not reached_others and (others := _other_nodes()):
        return [f"{abridged(others, ', ')} {advice}"]
    if "SLURM_HET_SIZE" in os.environ:
        return [f"the job's other components {advice}"]
    if program in SLURM.programs:  # outside a job it makes one, which we cannot join
        return [] if rank.job else [f"the nodes of srun's job {advice}"]
    options = {"-" + word.lstrip("-").partition("=")[0] for word in command if word[:1] == "-"}
    if spreads and not reached_others and options & _HOST_OPTIONS:
        return ["other hosts not metered; to meter them, use: mpiexec gpudyno energy -- CMD"]
    return []


def unmetered_gpus(rank: Rank, report: Report) -> str | None:
    """A message if a step that only meters has got fewer GPUs than the steps that work."""
    # Slurm names the job's GPUs for its first node alone.
    held = os.environ.get("SLURM_JOB_GPUS", "").count(",") + 1
    given = os.environ.get("SLURM_GPUS_ON_NODE", "")
    if report.saved_by == rank.launch or not any(map(_is_this, _job_nodes()[:1])):
        return None
    metered = sum(e.info.kind == "gpu" for e in [*report.entries, *report.others])
    if not given.isdecimal() or max(int(given), metered) >= held:
        return None
    return (
        f"this step has {given} of the job's {held} GPUs on {report.node}; "
        f"to meter all, add --gpus-per-node={held} to srun"
    )


def _job_nodes() -> list[str]:
    return expand(os.environ.get("SLURM_JOB_NODELIST", ""))


def _other_nodes() -> list[str]:
    return [node for node in _job_nodes() if not _is_this(node)]


def _is_this(node: str) -> bool:
    return node in (node_name(), node_name().partition(".")[0])
