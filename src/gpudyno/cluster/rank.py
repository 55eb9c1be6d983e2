"""This process's place in its job, from the launcher's variables. It never initializes MPI."""

import hashlib
import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from gpudyno.cluster.hostlist import expand

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's batch, extern and interactive steps


@dataclass(frozen=True)
class Rank:
    """`launch` is the same for all ranks of one srun or mpiexec, and None outside of one."""

    number: int = 0
    size: int = 1
    launch: str | None = None
    job: str | None = None
    nodelist: str = ""  # of the step under srun, else of the Slurm job

    @classmethod
    def current(cls, environment: Mapping[str, str] = os.environ) -> "Rank":
        get = environment.get
        job, step = get("SLURM_JOB_ID"), get("SLURM_STEP_ID", "")
        nodelist = get("SLURM_JOB_NODELIST", "")
        pals = None if is_srun_on_cray(environment) else get("PALS_APID")
        # mpiexec comes first: in a Slurm job its ranks inherit the variables of its daemons.
        if "OMPI_COMM_WORLD_SIZE" in environment:
            variables, launch = "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE", get("PMIX_NAMESPACE")
        elif "PMI_SIZE" in environment and (launch := pals or _hydra_address()):
            variables = "PMI_RANK PMI_SIZE"
        elif in_slurm_step(environment) and "MPI_LOCALRANKID" not in environment:
            variables = "SLURM_PROCID SLURM_STEP_NUM_TASKS"
            launch = f"{step}.{get('SLURM_RESTART_COUNT', '0')}"
            nodelist = get("SLURM_STEP_NODELIST", "")
        elif "PMI_SIZE" in environment:
            variables, launch = "PMI_RANK PMI_SIZE", get("PMI_JOBID")
        else:
            return cls(job=job, nodelist=nodelist)
        number, size = (
            int(get(name, default)) for name, default in zip(variables.split(), "01", strict=True)
        )
        key = f"{job or 'local'}-{hashlib.sha256(f'{launch} {size}'.encode()).hexdigest()[:12]}"
        return cls(number, size, key, job, nodelist)

    def nodes(self) -> list[str]:
        """Where the launch or the job runs, if Slurm says."""
        return expand(self.nodelist)


def in_slurm_step(environment: Mapping[str, str]) -> bool:
    """Whether srun started this process, and not sbatch or salloc."""
    step = environment.get("SLURM_STEP_ID", "")
    return step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP


def is_srun_on_cray(environment: Mapping[str, str]) -> bool:
    """Slurm's plugin for Cray systems gives its own tasks the variables of PALS too."""
    pairs = ("PMI_RANK", "SLURM_PROCID"), ("PMI_SIZE", "SLURM_STEP_NUM_TASKS")
    is_task = all(environment.get(pals) == environment.get(slurm) for pals, slurm in pairs)
    return "PALS_APID" in environment and in_slurm_step(environment) and is_task


def node_name(environment: Mapping[str, str] = os.environ) -> str:
    """Slurm's name for this node, else its host name."""
    name = environment.get("SLURMD_NODENAME")
    # MPICH's mpiexec gives every rank the first node's variables. Its proxy has this node's.
    if name and "PMI_SIZE" in environment and (proxy := _hydra_proxy()):
        with suppress(OSError):
            own = _words(proxy / "environ")
            name = next((w.partition("=")[2] for w in own if w.startswith("SLURMD_NODENAME=")), "")
    return name or platform.node()


def _hydra_address() -> str | None:
    """MPICH's mpiexec sets no variable that names the launch, but its proxy's arguments do."""
    arguments = _words(proxy / "cmdline") if (proxy := _hydra_proxy()) else []
    return dict(pairwise(arguments)).get("--control-port")


@cache
def _hydra_proxy() -> Path | None:
    """Its folder in /proc, if this process descends from one."""
    pid = os.getppid()
    with suppress(OSError):
        while pid > 1:
            if "--control-port" in _words((folder := Path(f"/proc/{pid}")) / "cmdline"):
                return folder
            pid = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
    return None


def _words(path: Path) -> list[str]:
    return os.fsdecode(path.read_bytes()).split("\0")
