"""This process's place among the ranks on its node, and what its launcher has given it."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpudyno.cluster.hostlist import expand
from gpudyno.cluster.rank import in_slurm_step, is_srun_on_cray, node_name
from gpudyno.errors import UsageError
from gpudyno.topology.machine import LIVE, Machine
from gpudyno.topology.sysfs import number, numbers_of, read_fields

MAX_RANKS = 4096

_CRAY = {"PALS_LOCAL_RANKID": "PALS_LOCAL_SIZE", "PMI_LOCAL_RANK": "PMI_LOCAL_SIZE"}
# Innermost first: a launcher's ranks inherit the variables of the launcher that started it.
_LAUNCHERS = {
    "OMPI_COMM_WORLD_LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_RANK": "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALRANKID": "MPI_LOCALNRANKS",
    **_CRAY,
}
_TORCHRUN, _TORCHRUN_SIZE, _SLURM = "LOCAL_RANK", "LOCAL_WORLD_SIZE", "SLURM_LOCALID"


@dataclass(frozen=True)
class LocalRank:
    """`size` is None where the launcher does not say."""

    number: int
    size: int | None
    picks_own_gpu: bool = False  # the program selects its GPU by local rank
    gpus_on_node: int | None = None  # of all the ranks together, if Slurm says
    own_gpus: int = 0  # how many Slurm has given each rank that no other has
    has_gpu_mask: bool = False  # then it may see every GPU, while another rank does not

    @classmethod
    def current(cls, environment: Mapping[str, str] = os.environ) -> "LocalRank | None":
        """None outside a launcher, as in a batch script itself."""
        sizes = {**_LAUNCHERS, _SLURM: "", _TORCHRUN: _TORCHRUN_SIZE}
        # Scripts also set LOCAL_RANK by hand, so without its size it comes last.
        order = [_TORCHRUN] * (_TORCHRUN_SIZE in environment) + list(sizes)
        if "SLURM_JOB_ID" in environment and not in_slurm_step(environment):
            order = [name for name in order if name != _SLURM or environment.get(name) != "0"]
        if is_srun_on_cray(environment):
            order = [name for name in order if name not in _CRAY]
        name = next((name for name in order if environment.get(name)), None)
        if name is None:
            return None
        rank = _count(environment, name) or 0
        picks = environment.get(_TORCHRUN) == environment[name]
        if name != _SLURM:
            size = _count(environment, sizes[name]) or _count(environment, "PMI_LOCAL_SIZE")
            return cls(rank, size, picks)
        size, gpus = _slurm_tasks(environment), _count(environment, "SLURM_GPUS_ON_NODE")
        masks = _gpu_list(environment, "mask")[:size]
        own = _own_gpus(environment, size or 1, gpus)
        return cls(rank, size, picks, gpus, own, has_gpu_mask=len(set(masks)) > 1)


def job_cpus(machine: Machine, environment: Mapping[str, str] = os.environ) -> frozenset[int]:
    """The job's cpuset under a launcher, whose own binding is narrower. Else taskset's choice."""
    allowed, is_live = machine.allowed_cpus, machine.root == LIVE
    if is_live and not LocalRank.current(environment):
        return allowed & os.sched_getaffinity(0) or allowed
    if not _has_neighbours(machine, environment):
        return allowed
    # Without cgroups, only its tasks' masks keep a Slurm job off its neighbours' CPUs.
    masks = _task_masks(environment)
    own = allowed & _slurm_binding(environment) if is_live else allowed
    # A batch script has no list, or that of the step from which it was submitted.
    is_current = own == allowed or own in masks
    return (allowed & frozenset().union(*masks) if is_current else own) or allowed


def turn_at(near: frozenset[int], rank: int, environment: Mapping[str, str]) -> int:
    """The rank's place among those that see the same GPUs, which are near these CPUs."""
    masks = _task_masks(environment)
    if "closest" not in _gpu_binding(environment) or rank >= len(masks):
        return rank
    # Slurm deals tasks to the sockets in turn, and shows each the GPUs of its socket.
    return sum(not mask.isdisjoint(near) for mask in masks[:rank])


def _task_masks(environment: Mapping[str, str]) -> list[frozenset[int]]:
    """Slurm writes masks in hex, with or without 0x, and a map's CPUs as the user did."""
    kind = environment.get("SLURM_CPU_BIND_TYPE", "")
    listed = environment.get("SLURM_CPU_BIND_LIST", "").split(",")
    with suppress(ValueError):
        if "map_cpu" in kind:
            return [frozenset([int(cpu, 16 if "x" in cpu else 10)]) for cpu in listed]
        if "ldom:" not in kind:  # those list NUMA nodes
            return [numbers_of(int(mask, 16)) for mask in listed]
    return []


def _gpu_binding(environment: Mapping[str, str]) -> str:
    return environment.get("SLURM_TRES_BIND") or environment.get("SLURMD_TRES_BIND", "")


def _gpu_list(environment: Mapping[str, str], kind: str) -> list[str]:
    """The entries of --gpu-bind=map_gpu: or mask_gpu:, task by task."""
    found = re.search(f"{kind}_gpu:([^+;]*)", _gpu_binding(environment))
    return found[1].split(",") if found else []


def _has_neighbours(machine: Machine, environment: Mapping[str, str]) -> bool:
    """Whether the cpuset has CPUs that Slurm did not give to this job."""
    allowed, name = machine.allowed_cpus, node_name(environment)
    nodes = expand(environment.get("SLURM_JOB_NODELIST", ""))
    # SLURM_NODEID counts the step's nodes, which may be fewer than the job's.
    node = nodes.index(name) if name in nodes else None
    share = _on_this_node(environment, "SLURM_JOB_CPUS_PER_NODE", node) or len(allowed)
    if share >= len(allowed):
        return False
    return allowed == machine.cpus or share < len(machine.cores(allowed))  # a site may count cores


def _slurm_binding(environment: Mapping[str, str]) -> set[int]:
    """The CPUs of our outermost ancestor in the job. Slurm bound it, and mpiexec has not."""
    mark = f"SLURM_JOB_ID={environment.get('SLURM_JOB_ID')}".encode()
    cpus, pid = os.sched_getaffinity(0), os.getppid()
    with suppress(OSError, KeyError):  # Slurm's own daemon is root's
        while mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            cpus = os.sched_getaffinity(pid)
            pid = int(read_fields(Path(f"/proc/{pid}/status"))["PPid"])
    return cpus


def _own_gpus(environment: Mapping[str, str], tasks: int, gpus: int | None) -> int:
    """By --gpus-per-task and --gpu-bind, or one where there are as many GPUs as tasks."""
    binding = _gpu_binding(environment)
    if found := re.search("per_task:([0-9]{1,4})", binding):
        return int(found[1]) if gpus is None or int(found[1]) * tasks <= gpus else 0
    if found := re.search("single:([0-9]{1,4})", binding):
        return int(found[1] == "1")
    for kind, one_gpu in ("map", "[0-9A-Fa-fx]+"), ("mask", "(0x)?0*[1248]0*"):
        if listed := _gpu_list(environment, kind)[:tasks]:
            return int(len({gpu for gpu in listed if re.fullmatch(one_gpu, gpu)}) == tasks)
    asked = environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # may follow a type
    return number(asked) or int(gpus == tasks)


def _count(environment: Mapping[str, str], name: str) -> int | None:
    if not (text := environment.get(name, "").strip()):
        return None
    if (count := number(text)) is None or count > MAX_RANKS:
        raise UsageError(f"{name} is {text[:40]!r}, and must be a number from 0 to {MAX_RANKS}")
    return count


def _slurm_tasks(environment: Mapping[str, str]) -> int | None:
    names = "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"
    return next(filter(None, (_on_this_node(environment, name) for name in names)), None)


def _on_this_node(environment: Mapping[str, str], name: str, node: int | None = None) -> int | None:
    """This node's entry in a list such as `8(x3),4`."""
    if node is None:
        node = number(environment.get("SLURM_NODEID", "")) or 0
    count = None
    for count, times in re.findall(
        r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?", environment.get(name, "")
    ):
        if (node := node - int(times or 1)) < 0:
            return int(count)
    return int(count) if count else None
