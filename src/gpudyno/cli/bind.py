"""gpudyno bind"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gpudyno.cli.topo import Root
from gpudyno.errors import UsageError


def bind(
    command: Annotated[list[str] | None, Argument(help="-- and the rank's command.")] = None,
    *,
    affinity: Annotated[
        Path | None, Option(metavar="FILE", help="Each GPU's CPUs, from gpudyno affinity.")
    ] = None,
    root: Root = None,
    ranks: Annotated[
        int | None, Option(metavar="N", help="The ranks on this node, where no launcher says.")
    ] = None,
    strict_memory: Annotated[
        bool, Option("--strict-memory", help="Never take far memory, even if the near is full.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and run nothing.")] = False,
    slurm: Annotated[
        bool, Option("--slurm", help="Print it as srun's --cpu-bind=mask_cpu: list.")
    ] = False,
    verbose: Annotated[bool, Option("-v", "--verbose", help="Say what was bound.")] = False,
) -> None:
    """Start one rank of a job on its GPU, and on the CPUs and memory near that."""
    from gpudyno.cli.bind_call import BindCall

    if not (dry_run or slurm or (command and command[0])):
        raise UsageError("give the command to start, as in: gpudyno bind -- ./program")
    call = BindCall(root, affinity, ranks, planning=dry_run or slurm)
    if slurm:
        call.print_masks()
    elif dry_run:
        call.print_plan()
    else:
        raise Exit(call.start(command or [], strict_memory=strict_memory, verbose=verbose))
