"""gpudyno mpi"""

import os
import re
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

from gpudyno.cli.flags import (
    AXES,
    BENCHMARKS,
    HANG_TIMEOUT,
    HELP_AXES,
    LIST,
    MADMPI,
    PLAIN_OUTPUTS,
    QUIET,
    Flag,
)
from gpudyno.cli.typer_parser import with_flags
from gpudyno.errors import UsageError

if TYPE_CHECKING:
    from gpudyno.suites.mpi.options import Options

_MOST_LOCAL_RANKS = 4096
_SIZE = re.compile(r"\b[0-9.]+[KMGT]i?B?\b(?!.*=)", re.I)  # among the values of an axis

# fmt: off
_SERIES = [
    Flag("start", "-S --start", str, "The first size, in bytes or as 64K. [0]", "SIZE"),
    Flag("end", "-E --end", str, "The largest size allowed. [128M]", "SIZE"),
    Flag("multiplier", "-M --multiplier", float, "From one size to the next. [1.4]", "FACTOR"),
    Flag("increment", "-I --increment", str, "Added to each next size. [0]", "SIZE"),
    Flag("iterations", "-N --iterations", int,
         "Samples for each case. [up to 1000; 50 with a parameter]", "N"),
    Flag("param", "-P --param", int, "Fix the parameter. -1 sweeps it. [-1]", "N",
         lambda value: None if value == -1 else value),
    Flag("timeout", "--timeout", float,
         "The limit of one case's sampling. [3; 0.25 in long suites]", "SECONDS"),
]
_RANKS = Flag("ranks", "-n --ranks", int,
              "Start this many ranks here, without a launcher. The default is 2.", "N")
# fmt: on
_FLAGS = [_RANKS, BENCHMARKS, AXES, HELP_AXES, LIST, HANG_TIMEOUT.with_default(120), QUIET]


@with_flags(*_FLAGS, series=_SERIES, outputs=[*PLAIN_OUTPUTS, MADMPI])
def mpi(
    targets: Annotated[
        list[str] | None,
        Argument(metavar="NAME|SUITE|FILE.py", help="What to run. [base]"),
    ] = None,
    *,
    ranks: int | None,
    benchmarks: list[str] | None,
    axes: list[str] | None,
    list_only: bool,
    hang_timeout: float,
    quiet: bool,
    series: dict[str, Any],
    outputs: dict[str, str],
) -> None:
    """Run MPI benchmarks: under mpiexec or srun, or alone on ranks that it starts itself."""
    from gpudyno.cli.mpi_job import Job
    from gpudyno.cluster.launcher import TORCHRUN
    from gpudyno.cluster.mpi_launch import mpi_launcher, no_pmi
    from gpudyno.cluster.rank import Rank

    launcher, rank = mpi_launcher(), Rank.current()
    if launcher is TORCHRUN and not list_only:
        raise UsageError(no_pmi(launcher))
    if list_only and outputs:
        raise UsageError("--list gives no results to write")
    if ranks is not None and not 2 <= ranks <= _MOST_LOCAL_RANKS:
        raise UsageError(f"-n must be from 2 to {_MOST_LOCAL_RANKS:,}")
    job = Job(
        targets=targets or ["all" if list_only or benchmarks else "base"],
        only=benchmarks or [],
        options=_options(series, axes or []),
        ranks=ranks,
        outputs=outputs,
        hang_timeout=hang_timeout,
        quiet=quiet,
        command=sys.argv,
    )
    if list_only:
        sys.stdout.write("" if launcher and rank.number else job.listing())
        return
    if launcher:
        from gpudyno.cli.mpi_rank import run_rank

        raise typer.Exit(run_rank(job))
    from gpudyno.cli.mpi_local import run_locally

    raise typer.Exit(run_locally(job))


def _options(given: dict[str, Any], axes: list[str]) -> "Options":
    from gpudyno.engine.axis_syntax import AxisOption
    from gpudyno.suites.mpi.options import Options, parse_size

    sizes: dict[str, int] = {
        name: parse_size(given[name]) for name in ("start", "end", "increment") if name in given
    }
    if acks := os.environ.get("MPI_BENCH_CALIBRATE"):
        sizes["calibration_acks"] = int(acks) if acks.isdecimal() else 0
    parsed = [AxisOption.parse(_SIZE.sub(lambda size: str(parse_size(size[0])), a)) for a in axes]
    lists = {a.name: list(dict.fromkeys(map(int, a.axis(int).values))) for a in parsed}
    if len(lists) < len(axes):
        raise UsageError("an axis is given twice: list its values once, as in size=[8,64]")
    return Options(**given | sizes, axes=lists)
