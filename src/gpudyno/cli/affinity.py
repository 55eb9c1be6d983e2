"""gpudyno affinity"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from gpudyno.cli.flags import Flag
from gpudyno.cli.sweeps import SweepFlags, run_sweep, with_sweep_flags
from gpudyno.errors import UsageError
from gpudyno.results.text import printable

if TYPE_CHECKING:
    from gpudyno.results.model import Run

_MODULE = "gpudyno.suites.affinity.benchmarks"
_OUTPUT = Flag("file", "-o --output", Path, "Replace the affinity lines of this file.", "FILE")


@with_sweep_flags(_OUTPUT)
def affinity(
    *,
    verbose: Annotated[
        int,
        Option(
            "-v", "--verbose", count=True, help="Print the scores. -vv prints every measurement."
        ),
    ] = 0,
    file: Path | None,
    flags: SweepFlags,
) -> None:
    """Find each GPU's best NUMA node by measuring, and print the CPUs of that node."""
    from gpudyno.runner.worker import start_early

    start_early(_MODULE)

    from gpudyno.devices.select import await_driver, device_labels
    from gpudyno.output.replaced import affinity_text as text
    from gpudyno.runner.sink import Outputs
    from gpudyno.suites.affinity import verdict
    from gpudyno.suites.transfer.sites import usable_gpus
    from gpudyno.topology import affinity_file
    from gpudyno.topology.machine import this_machine

    if flags.sampling.get("energy"):
        raise UsageError("affinity measures no energy: use gpudyno transfer --energy")
    if str(file) == "-":
        file = None
    if file:
        affinity_file.require_updatable(file)
    await_driver(flags.devices, flags.hang_timeout)
    gpus, why_none = usable_gpus()
    pool = device_labels(flags.devices) if gpus and flags.devices else gpus
    if not pool or "cpu" in pool:
        why = "-d names the CPU" if gpus else why_none or "no GPU is visible"
        raise UsageError(f"affinity measures NVIDIA GPUs, and {why}")
    inputs = [file] if file else []
    stream = sys.stderr if Outputs(flags.outputs, inputs).uses_stdout else sys.stdout
    run, status = run_sweep(
        [_MODULE],
        replace(flags, devices=",".join(pool), quiet=True),
        inputs=inputs,
        table=False,
        conclude=partial(verdict.conclude, machine=this_machine()),
    )
    if status > 128:
        raise Exit(status)
    # The file comes first, so that a closed pipe cannot cost it.
    is_stored = bool(file and _update(file, run))
    lines = [
        *(text.measurement_lines(run) if verbose > 1 else []),
        *(text.score_lines(run) if verbose else []),
        *([] if is_stored else [affinity_file.HEADER, *affinity_file.lines_of(text.choices(run))]),
    ]
    sys.stderr.writelines(f"{line}\n" for line in text.remarks(run))
    stream.writelines(f"{line}\n" for line in lines)
    raise Exit(1 if file and not is_stored else status)


def _update(file: Path, run: "Run") -> bool:
    """The machine's GPUs that were not measured keep their lines."""
    from gpudyno.output.replaced.affinity_text import choices
    from gpudyno.topology.affinity_file import update

    if not (chosen := choices(run)):
        return False
    present = {gpu.index if gpu.number is None else gpu.number for gpu in run.hosts[0].gpus}
    try:
        update(file, chosen, keep={gpu for gpu in present - chosen.keys() if gpu is not None})
    except (OSError, UsageError) as error:
        print(printable(f"gpudyno: {error}"), file=sys.stderr)
        return False
    return True
