"""This process's place among the ranks on its node, and what its launcher has given it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass

from gpudyno.cluster.hostlist import expand
from gpudyno.cluster.launcher import LAUNCHERS, SLURM, TORCHRUN, Launcher, current_launcher
from gpudyno.cluster.processes import ancestors, nearest_ancestor, original_environment
from gpudyno.cluster.rank import node_name
from gpudyno.cluster.variables import Environment, count, of_node
from gpudyno.topology.machine import LIVE, Machine
from gpudyno.topology.sysfs import number, numbers_of

MAX_RANKS = 4096


@dataclass(frozen=True)
class LocalRank:
    """A rank among those on its node. `size` is None where the launcher does not say."""

    number: int
    size: int | None
    picks_own_gpu: bool = False  # the program selects its GPU by local rank
    gpus_on_node: int | None = None  # of all the ranks together, if Slurm says
    own_gpus: int = 0  # how many Slurm has given each rank that no other has
    has_gpu_mask: bool = False  # then it may see every GPU, while another rank does not

    @classmethod
    def current(cls, environment: Environment = os.environ) -> "LocalRank | None":
        """This process's local rank. None outside a launcher, as in a batch script itself."""
        if not (launcher := _local_launcher(environment)):
            return None
        rank = count(launcher.local_rank, environment) or 0
        size = count(launcher.local_size, environment)
        picks = launcher is TORCHRUN or environment.get("LOCAL_RANK") == str(rank)
        if launcher is not SLURM:
            return cls(rank, size, picks)
        gpus = count("SLURM_GPUS_ON_NODE", environment)
        masks = _gpu_list(environment, "mask")[:size]
        own = _own_gpus(environment, size or 1, gpus)
        return cls(rank, size, picks, gpus, own, has_gpu_mask=len(set(masks)) > 1)


def job_cpus(machine: Machine, environment: Environment = os.environ) -> frozenset[int]:
    """The CPUs that the user gave the launcher, or else this process. A rank may have fewer."""
    if machine.root != LIVE:
        return _slurm_cpus(machine, environment)
    launcher = current_launcher(environment) or _local_launcher(environment)
    if not launcher or (launcher is SLURM and _is_narrowed_in_a_shell(environment)):
        return machine.allowed_cpus & os.sched_getaffinity(0) or machine.allowed_cpus
    cpus = _slurm_cpus(machine, environment)
    with suppress(OSError):
        if process := nearest_ancestor(launcher.programs + launcher.processes):
            return cpus & process.cpus() or cpus
    return cpus


def _local_launcher(environment: Environment) -> Launcher | None:
    """The launcher that started us, or else one whose local rank a script has set by hand."""
    by_hand = [launcher for launcher in LAUNCHERS if launcher is not TORCHRUN]
    candidates = [current_launcher(environment), *by_hand, TORCHRUN]
    if "LOCAL_WORLD_SIZE" in environment:  # as DeepSpeed's launcher does, also inside another
        candidates.insert(0, TORCHRUN)
    if "SLURM_JOB_ID" in environment and not SLURM.started_us(environment):
        candidates.remove(SLURM)  # a batch script has a local rank too
    known = (c for c in candidates if c and count(c.local_rank, environment) is not None)
    return next(known, None)


def _is_narrowed_in_a_shell(environment: Environment) -> bool:
    """Whether the user narrowed our CPUs, as by taskset in the one task of `srun --pty bash`."""
    is_only_task = count(SLURM.size, environment) == 1
    return is_only_task and os.sched_getaffinity(0) < _slurm_binding(environment)


def _slurm_cpus(machine: Machine, environment: Environment) -> frozenset[int]:
    """The cpuset, less the CPUs of other jobs."""
    allowed, is_live = machine.allowed_cpus, machine.root == LIVE
    if not _has_neighbours(machine, environment):
        return allowed
    # Without cgroups, only its tasks' masks keep a Slurm job off its neighbours' CPUs.
    masks = _task_masks(environment)
    own = allowed & _slurm_binding(environment) if is_live else allowed
    # A batch script has no list, or that of the step from which it was submitted.
    is_current = own == allowed or own in masks
    return (allowed & frozenset().union(*masks) if is_current else own) or allowed


def position_among(near: frozenset[int], rank: int, environment: Environment) -> int:
    """The rank's place among those that see the same GPUs, which are near these CPUs."""
    masks = _task_masks(environment)
    if "closest" not in _gpu_binding(environment) or rank >= len(masks):
        return rank
    # Slurm assigns tasks to the sockets in turn, and shows each the GPUs of its socket.
    return sum(not mask.isdisjoint(near) for mask in masks[:rank])


def _task_masks(environment: Environment) -> list[frozenset[int]]:
    """Each task's CPUs. Slurm writes masks in hex, and a map's CPUs as the user did."""
    kind = environment.get("SLURM_CPU_BIND_TYPE", "")
    listed = environment.get("SLURM_CPU_BIND_LIST", "").split(",")
    with suppress(ValueError):
        if "map_cpu" in kind:
            return [frozenset([int(cpu, 16 if "x" in cpu else 10)]) for cpu in listed]
        if "ldom:" not in kind:  # those list NUMA nodes
            return [numbers_of(int(mask, 16)) for mask in listed]
    return []


def _gpu_binding(environment: Environment) -> str:
    return environment.get("SLURM_TRES_BIND") or environment.get("SLURMD_TRES_BIND", "")


def _gpu_list(environment: Environment, kind: str) -> list[str]:
    """The entries of --gpu-bind=map_gpu: or mask_gpu:, task by task."""
    found = re.search(f"{kind}_gpu:([^+;]*)", _gpu_binding(environment))
    return found[1].split(",") if found else []


def _has_neighbours(machine: Machine, environment: Environment) -> bool:
    """Whether the cpuset has CPUs that Slurm did not give to this job."""
    allowed, name = machine.allowed_cpus, node_name(environment)
    nodes = expand(environment.get("SLURM_JOB_NODELIST", ""))
    # SLURM_NODEID counts the step's nodes, which may be fewer than the job's.
    node = nodes.index(name) if name in nodes else count("SLURM_NODEID", environment) or 0
    share = of_node(environment.get("SLURM_JOB_CPUS_PER_NODE", ""), node) or len(allowed)
    if share >= len(allowed):
        return False
    return allowed == machine.cpus or share < len(machine.cores(allowed))  # a site may count cores


def _slurm_binding(environment: Environment) -> frozenset[int]:
    """The CPUs of our outermost ancestor in the job. Slurm bound it, and mpiexec has not."""
    cpus, job = frozenset(os.sched_getaffinity(0)), environment.get("SLURM_JOB_ID", "")
    with suppress(OSError):  # Slurm's own daemon is root's
        for process in ancestors():
            if original_environment(process.id).get("SLURM_JOB_ID") != job:
                break
            cpus = process.cpus()
    return cpus


def _own_gpus(environment: Environment, tasks: int, gpus: int | None) -> int:
    """How many GPUs each task has to itself, going by --gpus-per-task and --gpu-bind."""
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
