"""This process's place in its job, by the table of launchers. It never initializes MPI."""

import hashlib
import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from gpudyno.cluster.hostlist import expand
from gpudyno.cluster.launcher import SLURM, Launcher, current_launcher
from gpudyno.cluster.processes import nearest_ancestor, original_environment
from gpudyno.cluster.variables import Count, Environment, count
from gpudyno.errors import UsageError


@dataclass(frozen=True)
class Rank:
    """A rank of a job. `launch` names the launcher's call that started it, if one did."""

    number: int = 0
    size: int = 1
    launch: str | None = None
    job: str | None = None
    nodelist: str = ""  # of the step under srun, else of the Slurm job

    @classmethod
    def current(cls, environment: Environment = os.environ) -> "Rank":
        job, nodelist = environment.get("SLURM_JOB_ID"), environment.get("SLURM_JOB_NODELIST", "")
        if not (launcher := current_launcher(environment)):
            return cls(job=job, nodelist=nodelist)
        if launcher is SLURM:
            nodelist = environment.get("SLURM_STEP_NODELIST", "")
        number, size = _number_and_size(launcher, environment)
        digest = hashlib.sha256(os.fsencode(f"{launcher.launch_id(environment)} {size}"))
        return cls(number, size, f"{job or 'local'}-{digest.hexdigest()[:12]}", job, nodelist)

    def nodes(self) -> list[str]:
        """The nodes on which the launch or the job runs, if Slurm says."""
        return expand(self.nodelist)


def node_name(environment: Environment = os.environ) -> str:
    """Slurm's name for this node, else its host name."""
    name, launcher = environment.get("SLURMD_NODENAME"), current_launcher(environment)
    if name and launcher and launcher.copies_environment:
        name = _node_of_daemon(launcher.daemons + launcher.programs)
    return name or platform.node()


def _is_typed_at_a_prompt(environment: Environment) -> bool:
    """Whether this is a command in the shell of `srun --pty`, which the other tasks do not run."""
    # That shell leads the session, and gives each command a process group of its own.
    return "SLURM_PTY_PORT" in environment and os.getpgrp() != os.getsid(0) and _has_terminal()


def _has_terminal() -> bool:
    with suppress(OSError):
        os.close(os.open(os.ctermid(), os.O_RDONLY))
        return True
    return False


def _number_and_size(launcher: Launcher, environment: Environment) -> tuple[int, int]:
    """The rank and the count of ranks, never guessed: each might take itself for the only one."""

    def required(source: Count, what: str, variable: str) -> int:
        if (value := count(source, environment)) is None:
            name = source if isinstance(source, str) else variable
            raise UsageError(f"{launcher} does not say {what}: set {name}")
        return value

    if launcher is SLURM and _is_typed_at_a_prompt(environment):
        return 0, 1
    size = required(launcher.size, "how many ranks there are", "PMI_SIZE")
    number = 0 if size == 1 else required(launcher.rank, "which rank this is", "PMI_ID")
    if number >= size:
        raise UsageError(f"the variables of {launcher} make this rank {number} of {size}")
    return number, size


@cache
def _node_of_daemon(names: tuple[str, ...]) -> str | None:
    with suppress(OSError):
        if daemon := nearest_ancestor(names):
            return original_environment(daemon.id).get("SLURMD_NODENAME")
    return None
