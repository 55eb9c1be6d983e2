"""Real MPIs, on loopback and shared memory alone."""

import os
import sys
import sysconfig
import textwrap
from importlib.util import find_spec
from pathlib import Path

import gpudyno

from commands import GPUDYNO, execute
from rigs import require, require_programs

LOOPBACK = {
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "shm",
}
_FOR_OPEN_MPI = "--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
IMPORTS = """\
import os, signal, time
import numpy as np
from mpi4py import MPI
from gpudyno.mpi import *
"""


class Mpi:
    """`openmpi` is that of the extra where it is installed, and else Debian's, like `mpich`."""

    def __init__(self, family, folder):
        require(find_spec("mpi4py"), "mpi4py")
        self.family, self.folder, self.env = family, folder, dict(LOOPBACK)
        own = Path(sys.prefix, "bin", "mpiexec")
        self.mpiexec = [own if family == "openmpi" and own.exists() else f"mpiexec.{family}"]
        require_programs(self.mpiexec[0])
        if family == "openmpi":
            self.mpiexec += _FOR_OPEN_MPI.split()
        else:  # mpi4py looks for MPICH under a name that Debian does not give it
            library = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "libmpich.so.12")
            (folder / "libmpi.so.12").symlink_to(library)
            self.env |= {"MPI4PY_MPIABI": "mpich", "LD_LIBRARY_PATH": str(folder)}

    def command(self, *arguments, launcher=(), env=None):
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        return [*map(str, launcher), "env", *variables, *GPUDYNO, "mpi", *map(str, arguments)]

    def execute(self, *arguments, **options):
        return execute(*self.command(*arguments, **options), cwd=self.folder, env=self.env)

    def run(self, *arguments, status=0, **options):
        """The run that it stores."""
        done = self.execute(*arguments, "--json", "run.json", **options)
        assert done.returncode == status, done.stderr
        return self.stored()

    def stored(self):
        return gpudyno.load(self.folder / "run.json")

    def launcher(self, ranks):
        return [*self.mpiexec, "-n", ranks]

    def write(self, source):
        """A file of benchmarks."""
        (self.folder / "own.py").write_text(IMPORTS + textwrap.dedent(source))
        return "own.py"

    def script(self, source, ranks=1, env=None):
        """The output of a Python program on that many ranks."""
        (self.folder / "script.py").write_text(textwrap.dedent(source))
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        command = *self.launcher(ranks), "env", *variables, sys.executable, "script.py"
        done = execute(*command, cwd=self.folder, env=self.env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def preload(self, source):
        """The variables that put these C functions in the place of libc's or MPICH's."""
        require_programs("mpicc.mpich")
        options = "-xc", "-", "-shared", "-fPIC", "-Wl,--as-needed", "-o", "shim.so"
        execute("mpicc.mpich", *options, input=source, cwd=self.folder, check=True)
        return {"LD_PRELOAD": self.folder / "shim.so"}


def has_cores(count):
    return len(os.sched_getaffinity(0)) >= count
