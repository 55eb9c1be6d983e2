"""Real components around made-up hardware."""

import ctypes
import os
import shutil
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

from commands import execute
from rigs.amd_sysfs import write_dies

HERE = Path(__file__).parent
QUICK_CHECK = [sys.executable, str(HERE / "quick_check.py"), "check"]
NO_MASKS = "unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES"
# In a `Rig`, node n1 uses 3 Wh for this work, and n2 30 Wh.
WORK = "SLURMD_NODENAME=n1 dies 11 2 4; SLURMD_NODENAME=n2 dies 11 11 22"
UNDO = "SLURMD_NODENAME=n1 dies 1 1 2; SLURMD_NODENAME=n2 dies 1 1 2"


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("REQUIRE_RIGS") else pytest.skip)(f"needs {what}")


def require_programs(*names):
    for name in names:
        require(shutil.which(name), name)


def require_torch():
    """`make test` does without PyTorch, which is large. `make test-torch` brings it."""
    if not find_spec("torch"):
        (pytest.fail if os.environ.get("REQUIRE_TORCH") else pytest.skip)(
            "needs PyTorch: make test-torch"
        )


def require_slurm():
    require_programs("slurmd", "slurmctld", "sbatch", "srun", "munged", "ip")
    require(os.geteuid() == 0, "root, to start Slurm")


def require_amd_library():
    try:
        ctypes.CDLL("librocm_smi64.so.1")
    except OSError:
        require(False, "Debian's librocm-smi64-1")
    require(execute("unshare", "-rnm", "true").returncode == 0, "user namespaces")
    if Path("/dev/nvidiactl").exists():
        pytest.skip("a real GPU would join the totals")


class Rig:
    """Runs shell scripts that have `gpu-energy`, and `dies SECONDS WH...` to set the counters."""

    def __init__(self, folder):
        require_amd_library()
        self.folder = folder
        for name in "bin", "tmp":
            (folder / name).mkdir()
        programs = {
            "gpu-energy": "-c 'import gpudyno.cli; gpudyno.cli.gpu_energy()'",
            "dies": f"-S {HERE / 'amd_sysfs.py'} {folder}/${{SLURMD_NODENAME:-n1}}",
        }
        for name, arguments in programs.items():
            (folder / "bin" / name).write_text(
                f'#!/bin/sh\nexec {sys.executable} {arguments} "$@"\n'
            )
            (folder / "bin" / name).chmod(0o755)
        self.env = {
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
            "TMPDIR": str(folder / "tmp"),
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_oob_tcp_if_include": "lo",
        }
        for node in "n1", "n2":
            self.set_dies(1, [1, 2], node)

    def set_dies(self, seconds, watt_hours, node="n1"):
        write_dies(self.folder / node, seconds, watt_hours)

    def command(self, script):
        """For one node, without Slurm."""
        mounts = "ip link set lo up; mount --bind n1 /sys/class; mount -t tmpfs shm /dev/shm"
        return ["unshare", "-rnm", "bash", "-c", f"{NO_MASKS}; {mounts}\n{textwrap.dedent(script)}"]

    def run(self, script, **options):
        return execute(*self.command(script), cwd=self.folder, env=self.env, **options)

    def batch(self, script, options="-N2 -n4"):
        """The output of a batch job, whose script runs on node n1."""
        # sbatch --wait looks only every few seconds.
        wait = 'until jobs=$(squeue -h) && [ -z "$jobs" ]; do sleep 0.1; done'
        return self._in_slurm(script, f"sbatch -o out -e err {options} job.sh && {wait}")

    def allocation(self, script, options="-N2 -n4"):
        """The same under salloc, for a script of steps alone. Its job starts a second sooner."""
        return self._in_slurm(script, f"salloc -Q {options} bash job.sh >out 2>err || true")

    def _in_slurm(self, script, submit):
        require_slurm()
        (self.folder / "job.sh").write_text(f"#!/bin/bash\n{NO_MASKS}\n{textwrap.dedent(script)}")
        done = execute("bash", HERE / "slurm.sh", "sh", "-c", submit, cwd=self.folder, env=self.env)
        assert done.returncode == 0, done.stderr
        return (self.folder / "out").read_text(), (self.folder / "err").read_text()

    def leftovers(self):
        return list(self.folder.glob(".gpudyno*"))
