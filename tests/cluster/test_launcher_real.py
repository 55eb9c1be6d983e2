"""Real launchers, on loopback. Intel MPI and torchrun run only where they are on the PATH."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

from commands import GPUDYNO, execute
from rigs import require_programs
from rigs.fake_cuda import two_cpus
from rigs.mpis import LOOPBACK

ON_LOOPBACK = LOOPBACK | {"I_MPI_HYDRA_IFACE": "lo"}
WHO = """
import os
from gpudyno.cluster.local import LocalRank
from gpudyno.cluster.rank import Rank, node_name
rank, local = Rank.current(), LocalRank.current()
line = f"{rank.number}/{rank.size} {local.number}/{local.size} {node_name()} {rank.launch}\\n"
os.write(1, line.encode())
"""
TORCHRUN = "torchrun --local-addr 127.0.0.1 --no-python"
# How each starts N ranks on this node, and one rank on each node of a Slurm job.
COMMANDS = {
    "openmpi": (
        "mpiexec.openmpi --allow-run-as-root --oversubscribe --bind-to none -n",
        "mpiexec.openmpi -x SLURMD_NODENAME --map-by node -n 2",
    ),
    "mpich": ("mpiexec.mpich -n", "mpiexec.mpich -ppn 1 -n 2"),
    "intel": ("{intel} -bootstrap fork -hosts localhost -n", "{intel} -ppn 1 -n 2"),
    "torchrun": (
        f"{TORCHRUN} --standalone --nproc-per-node",
        f"srun -n2 {TORCHRUN} --nnodes 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:29500",
    ),
}


@pytest.fixture(params=COMMANDS)
def commands(request):
    name, proxy = request.param, shutil.which("hydra_bstrap_proxy")
    if name == "intel" and not proxy:
        pytest.skip("needs Intel MPI on the PATH: pip install impi_rt")
    if name == "torchrun" and not shutil.which("torchrun"):
        pytest.skip("needs torchrun on the PATH: pip install torch")
    if name in ("openmpi", "mpich"):
        require_programs(f"mpiexec.{name}")
    intel = proxy and Path(proxy).with_name("mpiexec")
    return [command.format(intel=intel) for command in COMMANDS[name]]


def columns(output):
    return list(zip(*map(str.split, sorted(output.splitlines())), strict=True))


def test_ranks_know_their_place_and_their_launch(commands):
    command = *commands[0].split(), 2, sys.executable, "-c", WHO
    first, second = (columns(execute(*command, env=ON_LOOPBACK).stdout) for _ in range(2))
    assert first[:2] == [("0/2", "1/2")] * 2
    assert len(set(first[3])) == 1
    assert first[3] != second[3]


def test_bind_keeps_to_the_launchers_cpus(commands):
    cpu = two_cpus()[1]
    bind = *GPUDYNO, "bind", "--", "grep", "Cpus_allowed_list", "/proc/self/status"
    done = execute("taskset", "-c", cpu, *commands[0].split(), 1, *bind, env=ON_LOOPBACK)
    assert done.stdout.split()[1:] == [str(cpu)], done.stderr


def test_ranks_in_a_slurm_job_know_their_node(commands, rig):
    rig.env |= ON_LOOPBACK
    out, err = rig.batch(f"{commands[1]} {sys.executable} -c {shlex.quote(WHO)}", "-N2 -n2")
    ranks, local_ranks, nodes, launches = columns(out)
    assert (ranks, local_ranks) == (("0/2", "1/2"), ("0/1", "0/1")), err
    assert (sorted(nodes), len(set(launches))) == (["n1", "n2"], 1)


def test_the_pals_file_that_slurms_plugin_for_cray_writes(rig):
    """Without the step's id, its tasks look like those of PALS."""
    source = "from gpudyno.cluster.rank import Rank; print(Rank.current().size)"
    task = f"env -u SLURM_STEP_ID -u PMI_SIZE {sys.executable} -c {shlex.quote(source)}"
    out, err = rig.allocation(f"srun --mpi=cray_shasta {task}", "-N1 -n3")
    assert out.split() == ["3"] * 3, err
