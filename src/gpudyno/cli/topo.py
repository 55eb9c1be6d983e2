"""gpudyno topo"""

import os
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from gpudyno.cli.flags import PLAIN_OUTPUTS, with_flags


@with_flags(outputs=[flag for flag in PLAIN_OUTPUTS if flag.key != "csv"])
def topo(
    *,
    root: Annotated[
        Path | None, Option(metavar="DIR", help="Read the machine whose sys and proc are in DIR.")
    ] = None,
    outputs: dict[str, str],
) -> None:
    """Show NUMA nodes, CPUs, memory and GPUs."""
    from gpudyno.api.record import topology_run
    from gpudyno.runner.sink import Outputs
    from gpudyno.topology.machine import machine_at

    destinations = Outputs(outputs, [])
    if not destinations.write(topology_run(machine_at(root), os.environ)):
        raise Exit(1)
