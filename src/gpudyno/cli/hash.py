"""gpudyno hash"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument

from gpudyno.cli.flags import Flag
from gpudyno.cli.sweeps import with_sweep_flags
from gpudyno.errors import UsageError
from gpudyno.runner.request import Request

_VERBOSE = Flag("verbose", "-v --verbose", bool, "Print each sample as CSV, in place of the table.")


@with_sweep_flags(_VERBOSE)
def hash(
    config: Annotated[
        Path | None,
        Argument(metavar="[CONFIG.toml]", help="Profiles for vectorized-join's hash benchmark."),
    ] = None,
    profile: Annotated[
        str | None, Argument(metavar="[PROFILE]", help="The profile in that file to run.")
    ] = None,
    *,
    verbose: bool,
    request: Request,
) -> int:
    """Measure row hashing, on one GPU or several."""
    from gpudyno.devices.select import await_driver, gpus_or_cpu
    from gpudyno.engine.axes import Space
    from gpudyno.output.replaced.hash_files import HashFiles
    from gpudyno.runner.each_node import for_this_node
    from gpudyno.runner.plan import Task
    from gpudyno.runner.sink import uses_stdout
    from gpudyno.runner.sweep import run_sweep
    from gpudyno.suites.hashing import plan
    from gpudyno.suites.hashing.profile import read_profile

    if config and profile is None:
        raise UsageError("name the profile too: gpudyno hash CONFIG.toml PROFILE")
    chosen = read_profile(config, profile) if config and profile is not None else None
    await_driver(request.devices, request.hang_timeout)
    pool = ["gpu:0" if label == "gpu" else label for label in gpus_or_cpu(request.devices)]
    if "cpu" in pool and len(pool) > 1:
        raise UsageError("-d takes GPUs, or cpu alone")
    axes = chosen.axes if chosen else plan.default_axes(pool if request.devices else pool[:1])
    request = replace(for_this_node(request), devices=",".join(pool), table=not verbose)
    request = replace(request, inputs=[config] if config else [])
    stream = sys.stderr if uses_stdout(request.outputs) else sys.stdout
    files = HashFiles(stream if verbose else None)

    def vet(tasks: list[Task]) -> list[Task]:
        tasks = plan.vet(tasks)
        if chosen and chosen.output:
            files.open(chosen.output, taken=request.outputs.values())
        return tasks

    spaces = {"hash": Space.of(axes)}
    run, status = run_sweep([plan.MODULE], request, spaces=spaces, vet=vet, on_result=files.add)
    is_written = files.close(run)
    return status or int(not is_written)
