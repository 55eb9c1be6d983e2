"""`gpudyno mpi` without a launcher: it starts the ranks, and prints what they leave."""

import json
import sys
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpudyno.cli.mpi_job import Job
from gpudyno.cli.mpi_rank import RUN_FILE
from gpudyno.cluster.local_launch import local_launch, start_launcher, stop_launcher
from gpudyno.results.load import load
from gpudyno.runner.interrupts import until_interrupted
from gpudyno.runner.sink import Outputs

_DEFAULT_RANKS = 2
_STANDARD_ERROR = 2
_SECONDS_TO_END = 10.0


def run_locally(job: Job) -> int:
    """The exit status."""
    from gpudyno.comm.library import is_open_mpi, library_path

    Outputs(job.outputs, job.inputs)
    job.listing()  # refused here, a mistake costs no launch and gets no banner from it
    with tempfile.TemporaryDirectory(prefix="gpudyno-mpi-") as folder:
        request = json.dumps(msgspec.to_builtins(replace(job, folder=folder, outputs=job.files)))
        command, environment = local_launch(
            library_path(),
            job.ranks or _DEFAULT_RANKS,
            [sys.executable, "-P", "-m", "gpudyno.cli.mpi_rank", request],
            open_mpi=is_open_mpi(),
        )
        launcher = start_launcher(command, environment, _STANDARD_ERROR)  # for its banners
        with until_interrupted() as interruption:
            launcher.wait()
        stop_launcher(launcher, _SECONDS_TO_END)
        run_file = Path(folder, RUN_FILE)
        run = load(run_file) if run_file.exists() else None
    written = not run or Outputs(job.streams, []).write(run)
    if interruption.number:
        print("gpudyno: interrupted", file=sys.stderr)
        return 128 + interruption.number
    if launcher.returncode == 2 and not run:
        return 2
    return int(bool(launcher.returncode) or not run or not written)
