"""gpudyno check"""

from pathlib import Path
from typing import Any

from gpudyno.cli.flags import DEVICES, HANG_TIMEOUT, PLAIN_OUTPUTS, QUIET, SHARED_DIR, WAIT, Flag
from gpudyno.cli.typer_parser import with_flags

_BASELINE = Flag(
    "baseline", "--baseline", Path, "Also compare the figures with this earlier check.", "RUN.json"
)
_HANG_TIMEOUT = HANG_TIMEOUT.with_help("Fail a part that makes no progress for this long.")
_FLAGS = [_BASELINE, DEVICES, _HANG_TIMEOUT.with_default(60), SHARED_DIR, WAIT, QUIET]


@with_flags(*_FLAGS, outputs=PLAIN_OUTPUTS)
def check(**flags: Any) -> int:
    """Say whether this node is healthy. Under a launcher, check all nodes and their links."""
    from gpudyno.check.parts import PARTS
    from gpudyno.check.request import Request
    from gpudyno.check.run import run_check

    return run_check(Request(PARTS, **flags))
