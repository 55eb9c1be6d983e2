"""gpudyno affinity"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from gpudyno.cli.flags import Flag
from gpudyno.cli.sweeps import with_sweep_flags
from gpudyno.errors import UsageError
from gpudyno.runner.request import Request

_MODULE = "gpudyno.suites.affinity.benchmarks"
_OUTPUT = Flag("file", "-o --output", Path, "Replace the affinity lines of this file.", "FILE")
_VERBOSE = Option(
    "-v", "--verbose", count=True, help="Print the scores. -vv prints every measurement."
)


@with_sweep_flags(_OUTPUT)
def affinity(*, verbose: Annotated[int, _VERBOSE] = 0, file: Path | None, request: Request) -> int:
    """Find each GPU's best NUMA node by measuring, and print the CPUs of that node."""
    from gpudyno.runner.worker import start_early

    start_early(_MODULE)

    from gpudyno.devices.select import await_driver, device_labels
    from gpudyno.output.replaced.affinity_text import present
    from gpudyno.runner.each_node import for_this_node, node_file
    from gpudyno.runner.sink import uses_stdout
    from gpudyno.runner.sweep import run_sweep
    from gpudyno.suites.affinity import verdict
    from gpudyno.suites.transfer.sites import usable_gpus
    from gpudyno.topology import affinity_file
    from gpudyno.topology.machine import this_machine

    if request.sampling.get("energy"):
        raise UsageError("affinity measures no energy: use gpudyno transfer --energy")
    if file := node_file(file) if file and str(file) != "-" else None:
        affinity_file.require_updatable(file)
    await_driver(request.devices, request.hang_timeout)
    gpus, why_none = usable_gpus()
    pool = device_labels(request.devices) if gpus and request.devices else gpus
    if not pool or "cpu" in pool:
        why = "-d names the CPU" if gpus else why_none or "no GPU is visible"
        raise UsageError(f"affinity measures NVIDIA GPUs, and {why}")
    request = replace(for_this_node(request), devices=",".join(pool), quiet=True, table=False)
    request = replace(request, inputs=[file] if file else [])
    conclude = partial(verdict.conclude, machine=this_machine())
    run, status = run_sweep([_MODULE], request, conclude=conclude)
    if status > 128 or request.list_only:
        return status
    stream = sys.stderr if uses_stdout(request.outputs) else sys.stdout
    return status if present(run, file, stream, verbose) else 1
