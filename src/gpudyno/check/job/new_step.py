"""Running parts of a check in a new step of its Slurm job, where its own ranks cannot.

MPI cannot start without a dead rank, and Slurm may bar each rank from the others' GPUs. The new
step runs the same command, with one rank on each living node, and prints its run.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO

import msgspec

from gpudyno.check.part import Scope
from gpudyno.check.request import Request
from gpudyno.cluster.local_launch import start_launcher, stop_launcher
from gpudyno.results.model import Run

_SCOPES = "GPUDYNO_CHECK_SCOPES"  # the variable that tells the new step what to measure
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_END = 0.1, 2.0
# srun would take the variables of our own step for its options.
_OF_THE_STEP = ("SLURM", "SRUN_", "PMI_", "PMIX_")
_OF_THE_JOB = ("SLURM_JOB_", "SLURM_CONF", "SLURM_SUBMIT_", "SLURM_MPI_TYPE", "PMIX_MCA_")


def measure(
    scopes: Sequence[Scope], nodes: Sequence[str], gpus: int, wait: float
) -> Iterator[Run | None]:
    """None several times a second, and then the step's run if it has one. `gpus` is a node's."""
    command = ["srun", "--overlap", "--quiet", "--no-kill", f"--immediate={max(round(wait), 1)}"]
    command += [f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}"]
    command += [f"--gpus-per-node={gpus}", "--gpu-bind=none"] if gpus else ["--gres=none"]
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_OF_THE_JOB) or not name.startswith(_OF_THE_STEP)
    } | {_SCOPES: ",".join(scopes)}
    # Without srun, as in a container, the check goes on as far as it can.
    with suppress(OSError), tempfile.TemporaryFile("w+", errors="replace") as output:
        srun = start_launcher([*command, sys.executable, *sys.orig_argv[1:]], environment, output)
        try:
            # srun may wait for ever for a node that has hung meanwhile.
            while srun.poll() is None and not _is_complete(output):
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                yield None
            with suppress(subprocess.TimeoutExpired):
                srun.wait(_SECONDS_TO_END)
        finally:
            stop_launcher(srun, _SECONDS_TO_END)
        if _is_complete(output):
            output.seek(0)
            run = msgspec.convert(json.loads(output.readlines()[-1]), Run)
            yield Run(versions=run.versions, hosts=run.hosts, results=run.results)


def load_network(nodes: Sequence[str], wait: float) -> Iterator[Run | None]:
    """Load the network for a burn. This check says for itself what else befell the nodes."""
    for run in measure([Scope.TRAFFIC], nodes, 0, wait):
        if run is None:
            yield None
        else:
            traffic = [result for result in run if result.where.device == Scope.TRAFFIC]
            yield Run(versions=run.versions, results=traffic) if traffic else None


def narrowed(request: Request) -> Request:
    """In such a new step, the request that its ranks are to carry out."""
    if not (scopes := os.environ.get(_SCOPES)):
        return request
    parts = request.parts_in(*map(Scope, scopes.split(",")))
    if scopes == Scope.TRAFFIC:  # the outer step logs the burn meanwhile
        request = replace(request, quiet=True)
    # The outer step says what was left out, and writes all that the user asked for.
    return replace(
        request, parts=parts, left_out={}, outputs={"json": "-"}, reason=False, write_expect=None
    )


def _is_complete(output: IO[str]) -> bool:
    """Whether the run has arrived, which is one line of JSON."""
    size = os.fstat(output.fileno()).st_size
    return os.pread(output.fileno(), 2, max(size - 2, 0)) == b"}\n"
