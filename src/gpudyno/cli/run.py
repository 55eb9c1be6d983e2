"""gpudyno run"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from gpudyno.cli.flags import KERNELS
from gpudyno.cli.sweeps import SweepFlags, run_sweep, with_sweep_flags


@with_sweep_flags(KERNELS)
def run(
    files: Annotated[list[Path], Argument(help="Python files with @gpudyno.benchmark functions.")],
    *,
    kernels: bool,
    flags: SweepFlags,
) -> None:
    """Run the benchmarks in the files."""
    raise Exit(run_sweep(files, flags, kernels=kernels).status)
