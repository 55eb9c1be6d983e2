"""gpudyno run"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument

from gpudyno.cli.flags import KERNELS, SHARED_DIR
from gpudyno.cli.sweeps import with_sweep_flags
from gpudyno.runner.request import Request


@with_sweep_flags(KERNELS, SHARED_DIR)
def run(
    files: Annotated[
        list[Path],
        Argument(metavar="FILE.py...", help="Python files with @gpudyno.benchmark functions."),
    ],
    *,
    kernels: bool,
    shared_dir: Path | None,
    request: Request,
) -> int:
    """Run the benchmarks in the files. Under a launcher, all ranks run each case together."""
    from gpudyno.cluster.rank import Rank
    from gpudyno.runner.sweep import run_sweep

    request = replace(request, inputs=files, kernels=kernels, shared=shared_dir)
    if Rank.current().size == 1 or request.list_only:
        return run_sweep(files, request).status
    from gpudyno.runner.ranks import run_rank
    from gpudyno.runner.together import Together

    return run_rank(Together(files, request), request)
