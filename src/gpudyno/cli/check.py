"""gpudyno check"""

import math
import os
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from gpudyno.cli.flags import PLAIN_OUTPUTS, with_flags
from gpudyno.errors import UsageError

_LEAST_WAIT = 2


@with_flags(outputs=PLAIN_OUTPUTS)
def check(
    *,
    baseline: Annotated[
        Path | None,
        Option(metavar="RUN.json", help="Also hold the figures against this earlier check."),
    ] = None,
    devices: Annotated[
        list[str] | None,
        Option("-d", "--devices", metavar="LIST", help="GPU indices, all, or cpu. [every GPU]"),
    ] = None,
    hang_timeout: Annotated[
        float, Option(metavar="SECONDS", help="Fail a part that makes no progress for so long.")
    ] = 60,
    shared_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Where ranks meet. [the submit folder]")
    ] = None,
    wait: Annotated[
        float, Option(metavar="SECONDS", help="Fail a rank that is silent for so long.")
    ] = 60,
    quiet: Annotated[bool, Option("-q", "--quiet", help="Log only the failures.")] = False,
    outputs: dict[str, str],
) -> None:
    """Say whether this node is healthy; under srun or mpiexec, every node and its links."""
    from gpudyno.check.apart import NodeCheck
    from gpudyno.cli.check_call import Call, check_node
    from gpudyno.cli.check_rank import SECONDS_FOR_RANK_0_TO_SPEAK, check_job
    from gpudyno.cluster.rank import Rank

    rank = Rank.current()
    try:
        if not 0 < hang_timeout < math.inf:
            raise UsageError("--hang-timeout must be a finite number above 0")
        if not _LEAST_WAIT <= wait < math.inf:
            raise UsageError(f"--wait must be a finite number of {_LEAST_WAIT} or more")
        if shared_dir and not rank.number and not shared_dir.is_dir():
            raise UsageError(f"--shared-dir {shared_dir} is not a folder")
    except UsageError:
        if rank.number:  # every rank has the same flags, and one message is enough
            time.sleep(SECONDS_FOR_RANK_0_TO_SPEAK)
            raise typer.Exit(2) from None
        raise
    node = NodeCheck(",".join(devices) if devices else None, hang_timeout)
    call = Call(node, baseline, outputs, quiet=quiet)
    if rank.size == 1:
        raise typer.Exit(check_node(call))
    shared = shared_dir or Path(os.environ.get("SLURM_SUBMIT_DIR", "."))
    raise typer.Exit(check_job(call, rank, shared.absolute(), wait))
