"""This process's place among the ranks on its node, and what its launcher has given it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpudyno.cluster.rank import in_slurm_step
from gpudyno.errors import UsageError
from gpudyno.topology.machine import LIVE, Machine
from gpudyno.topology.sysfs import number, numbers_of

MAX_RANKS = 4096

# Innermost first: a launcher's ranks inherit the variables of the launcher that started it.
_LAUNCHERS = {
    "OMPI_COMM_WORLD_LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_RANK": "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALRANKID": "MPI_LOCALNRANKS",
    "PALS_LOCAL_RANKID": "PALS_LOCAL_SIZE",
    "PMI_LOCAL_RANK": "PMI_LOCAL_SIZE",
}
_TORCHRUN, _TORCHRUN_SIZE, _SLURM = "LOCAL_RANK", "LOCAL_WORLD_SIZE", "SLURM_LOCALID"


@dataclass(frozen=True)
class LocalRank:
    """`size` is None where the launcher does not say."""

    number: int
    size: int | None
    picks_own_gpu: bool = False  # the program selects its GPU by local rank
    gpus_on_node: int | None = None  # of all the ranks together, if Slurm says
    has_own_gpu: bool = False  # Slurm has given each rank another

    @classmethod
    def current(cls, environment: Mapping[str, str] = os.environ) -> "LocalRank | None":
        """None outside a launcher, as in a batch script itself."""
        sizes = {**_LAUNCHERS, _SLURM: "", _TORCHRUN: _TORCHRUN_SIZE}
        # Scripts also set LOCAL_RANK by hand, so without its size it comes last.
        order = [_TORCHRUN] * (_TORCHRUN_SIZE in environment) + list(sizes)
        if "SLURM_JOB_ID" in environment and not in_slurm_step(environment):
            order = [name for name in order if name != _SLURM or environment.get(name) != "0"]
        name = next((name for name in order if environment.get(name)), None)
        if name is None:
            return None
        rank = _count(environment, name) or 0
        picks = environment.get(_TORCHRUN) == environment[name]
        if name != _SLURM:
            size = _count(environment, sizes[name]) or _count(environment, "PMI_LOCAL_SIZE")
            return cls(rank, size, picks)
        size, gpus = _slurm_tasks(environment), _count(environment, "SLURM_GPUS_ON_NODE")
        binding = environment.get("SLURM_TRES_BIND") or environment.get("SLURMD_TRES_BIND", "")
        per_task = "per_task:" in binding or "SLURM_GPUS_PER_TASK" in environment
        return cls(rank, size, picks, gpus, per_task or (gpus is not None and gpus == size))


def job_cpus(machine: Machine, environment: Mapping[str, str] = os.environ) -> frozenset[int]:
    """The job's cpuset under a launcher, whose own binding is narrower. Else taskset's choice."""
    allowed = machine.allowed_cpus
    if machine.root == LIVE and not LocalRank.current(environment):
        return allowed & os.sched_getaffinity(0) or allowed
    # Without cgroups, only its tasks' masks keep a Slurm job off its neighbours' CPUs.
    masks = environment.get("SLURM_CPU_BIND_LIST", "")
    share = _on_this_node(environment, "SLURM_JOB_CPUS_PER_NODE") or len(allowed)
    is_unfenced = allowed == machine.cpus and share < len(allowed)
    if is_unfenced and re.fullmatch("0x[0-9A-Fa-f]+(,0x[0-9A-Fa-f]+)*", masks):
        tasks = frozenset().union(*(numbers_of(int(mask, 16)) for mask in masks.split(",")))
        return allowed & tasks or allowed
    return allowed


def _count(environment: Mapping[str, str], name: str) -> int | None:
    if not (text := environment.get(name, "").strip()):
        return None
    if (count := number(text)) is None or count > MAX_RANKS:
        raise UsageError(f"{name} is {text[:40]!r}, and must be a number from 0 to {MAX_RANKS}")
    return count


def _slurm_tasks(environment: Mapping[str, str]) -> int | None:
    names = "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"
    return next(filter(None, (_on_this_node(environment, name) for name in names)), None)


def _on_this_node(environment: Mapping[str, str], name: str) -> int | None:
    """This node's entry in a list such as `8(x3),4`."""
    node, count = number(environment.get("SLURM_NODEID", "")) or 0, None
    for count, times in re.findall(
        r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", environment.get(name, "")
    ):
        if (node := node - int(times or 1)) < 0:
            return int(count)
    return int(count) if count else None
