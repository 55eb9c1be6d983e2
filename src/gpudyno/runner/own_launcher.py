"""A launcher for ranks on this node that need no MPI. Run as a program, this is that launcher."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

from gpudyno.orphans import die_with
from gpudyno.results.text import complain
from gpudyno.runner.interrupts import until_interrupted

_SECONDS_TO_END = 8.0
_OF_AN_OUTER_LAUNCH = ("LOCAL_RANK", "LOCAL_WORLD_SIZE")  # these would outrank our own


def launch(ranks: int, command: list[str]) -> tuple[list[str], dict[str, str]]:
    """The command line and environment that start so many ranks."""
    inherited = {k: value for k, value in os.environ.items() if k not in _OF_AN_OUTER_LAUNCH}
    own = {"GPUDYNO_LAUNCH": os.urandom(6).hex(), "GPUDYNO_RANKS": str(ranks)}
    return [sys.executable, "-P", "-m", __name__, *command], inherited | own


def _main(command: list[str]) -> int:
    """Give rank 0's status. A signal, or a rank that is killed, ends all ranks."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, there is no exit status
    ranks: list[subprocess.Popen[bytes]] = []
    with until_interrupted():
        for rank in range(int(os.environ["GPUDYNO_RANKS"])):
            environment = os.environ | {"GPUDYNO_RANK": str(rank)}
            tie = partial(die_with, os.getpid())
            ranks.append(subprocess.Popen(command, env=environment, preexec_fn=tie))
        while not _killed(ranks) and ranks[0].returncode is None:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        for number in _killed(ranks):
            complain(f"rank {number} was killed")
    for process in ranks:
        process.terminate()
    with suppress(subprocess.TimeoutExpired):
        for process in ranks:
            process.wait(_SECONDS_TO_END)
    return ranks[0].returncode if ranks[0].returncode in (0, 2) else 1


def _killed(ranks: list[subprocess.Popen[bytes]]) -> list[int]:
    return [number for number, process in enumerate(ranks) if (process.poll() or 0) < 0]


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
