"""gpudyno check"""

from pathlib import Path

from gpudyno.cli.flags import DEVICES, HANG_TIMEOUT, PLAIN_OUTPUTS, QUIET, SHARED_DIR, WAIT, Flag
from gpudyno.cli.typer_parser import with_flags
from gpudyno.errors import UsageError

_BASELINE = Flag(
    "baseline", "--baseline", Path, "Also compare the figures with this earlier check.", "RUN.json"
)
_FLAGS = [_BASELINE, DEVICES, HANG_TIMEOUT.with_default(60), SHARED_DIR, WAIT, QUIET]


@with_flags(*_FLAGS, outputs=PLAIN_OUTPUTS)
def check(
    *,
    baseline: Path | None,
    devices: str | None,
    hang_timeout: float,
    shared_dir: Path | None,
    wait: float,
    quiet: bool,
    outputs: dict[str, str],
) -> int:
    """Say whether this node is healthy; under srun or mpiexec, every node and its links."""
    from gpudyno.check.apart import NodeCheck
    from gpudyno.cli.check_call import Call, check_node
    from gpudyno.cli.check_rank import check_job
    from gpudyno.cluster.rank import Rank
    from gpudyno.cluster.rendezvous import shared_folder

    rank = Rank.current()
    if shared_dir and not rank.number and not shared_dir.is_dir():
        raise UsageError(f"--shared-dir {shared_dir} is not a folder")
    call = Call(NodeCheck(devices, hang_timeout), baseline, outputs, quiet=quiet)
    if rank.size == 1:
        return check_node(call)
    return check_job(call, rank, shared_folder(shared_dir), wait)
