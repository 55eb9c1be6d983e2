"""Every launcher by its variables. test_launcher_real.py starts those that are installed."""

import json
import shutil
import struct
import sys

import pytest

from gpudyno import UsageError
from gpudyno.cluster import launcher as table
from gpudyno.cluster.local import LocalRank
from gpudyno.cluster.mpi_launch import mpi_launcher, offers_pmi
from gpudyno.cluster.rank import Rank, node_name

from commands import GPUDYNO, assert_refused, cli, execute, write_benchmarks
from rigs.fake_cuda import two_cpus


def variables(text):
    return dict(entry.split("=") for entry in text.split())


# The one task of an srun on the second node, which starts a launcher or its daemon.
OUTER_STEP = variables(
    "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0 "
    "SLURM_NODEID=1 SLURM_STEP_TASKS_PER_NODE=1(x2) SLURMD_NODENAME=n2"
)
HYDRA = "PMI_RANK=6 PMI_SIZE=8 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4"
PALS = "PALS_RANKID=6 PALS_LOCAL_RANKID=2 PALS_LOCAL_SIZE=4"
FLUX = "FLUX_TASK_RANK=6 FLUX_JOB_SIZE=8 FLUX_TASK_LOCAL_ID=2 FLUX_JOB_NNODES=2 FLUX_JOB_ID=ƒ{id}"
TORCHRUN = (
    "RANK=6 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 GROUP_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none "
    "MASTER_ADDR=n1 MASTER_PORT=2950{id}"
)
SRUN = (
    "SLURM_JOB_ID=7 SLURM_STEP_ID={id} SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=2 "
    "SLURM_NODEID=1 SLURM_STEP_TASKS_PER_NODE=4(x2)"
)
# Rank 6 of 8, which is the third of four on its node.
LAUNCHES = [
    (table.TORCHRUN, f"{TORCHRUN} LOCAL_RANK=2"),
    (table.TORCHRUN, f"{TORCHRUN} LOCAL_RANK=0 TORCHELASTIC_ERROR_FILE=/t/attempt_0/2/error.json"),
    (
        table.OPEN_MPI,
        "OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=2 "
        "OMPI_COMM_WORLD_LOCAL_SIZE=4 PMIX_NAMESPACE={id}",
    ),
    (table.INTEL_MPI, HYDRA + " I_MPI_HYDRA_UUID={id}"),
    (
        table.MVAPICH,
        "MV2_COMM_WORLD_RANK=6 MV2_COMM_WORLD_SIZE=8 MV2_COMM_WORLD_LOCAL_RANK=2 "
        "MV2_COMM_WORLD_LOCAL_SIZE=4 MPISPAWN_MPIRUN_ID={id}",
    ),
    (
        table.MVAPICH,
        "PMI_ID=6 MPISPAWN_GLOBAL_NPROCS=8 MVP_COMM_WORLD_LOCAL_RANK=2 MPISPAWN_LOCAL_NPROCS=4 "
        "MPISPAWN_MPIRUN_ID={id}",
    ),
    (table.FLUX, FLUX),
    (table.FLUX, f"{FLUX} {PALS} PALS_APID=1 PMI_RANK=6 PMI_SIZE=8"),
    (table.PALS, PALS + " PALS_APID=a{id} PMI_RANK=6 PMI_SIZE=8"),
    (table.PALS, PALS + " PALS_APID=a{id} PMI_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=2"),
    (table.SLURM, SRUN),
    (table.SLURM, f"{SRUN} PMI_RANK=6 PMI_SIZE=8"),
    (table.SLURM, f"{SRUN} {PALS} PALS_APID=7.{{id}}"),
    (table.SLURM, f"{SRUN} MV2_COMM_WORLD_LOCAL_RANK=2 RANK=6 WORLD_SIZE=8"),
]


@pytest.mark.parametrize("outer", [{}, OUTER_STEP], ids=["alone", "in a step"])
@pytest.mark.parametrize(("launcher", "text"), LAUNCHES, ids=lambda value: str(value)[:20])
def test_every_command_gets_the_same_answer(launcher, text, outer):
    first, second = (outer | variables(text.format(id=id)) for id in "12")
    rank, local = Rank.current(first), LocalRank.current(first)
    assert table.current_launcher(first) is mpi_launcher(first) is launcher
    assert (rank.number, rank.size, local.number, local.size) == (6, 8, 2, 4)
    assert rank.launch != Rank.current(second).launch


def test_pals_has_the_number_of_ranks_in_its_file(tmp_path):
    header = bytearray(128)
    struct.pack_into("i", header, 0, 5)
    struct.pack_into("i", header, 80, 8)  # offsetof(pals_header_t, npes)
    environment = variables(f"{PALS} PALS_APID=a PALS_APINFO={tmp_path}/apinfo")
    with pytest.raises(UsageError, match="how many ranks there are: set PMI_SIZE"):
        Rank.current(environment)
    (tmp_path / "apinfo").write_bytes(header)
    assert Rank.current(environment).size == 8


def test_torchruns_launches_on_one_node_differ_though_their_port_is_the_same():
    def launch(nodes, logs, local_rank):
        file = f"/tmp/torchelastic_{logs}/none_{logs}/attempt_0/{local_rank}/error.json"
        own = {"GROUP_WORLD_SIZE": nodes, "TORCHELASTIC_ERROR_FILE": file}
        return Rank.current(variables(TORCHRUN.format(id=0)) | own).launch

    assert launch("1", "a", 0) == launch("1", "a", 1) != launch("1", "b", 0)
    assert launch("2", "a", 0) == launch("2", "b", 0)


def test_a_pod_with_pytorchs_variables_is_no_launch():
    assert Rank.current(variables("RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=1")) == Rank()


def test_torchrun_does_not_pass_on_the_pmi_of_its_own_task():
    step = OUTER_STEP | {"PMIX_RANK": "1"}
    assert (offers_pmi(step), offers_pmi(step | variables(TORCHRUN))) == (True, False)


def test_a_node_name_that_the_launcher_copied_is_not_believed():
    names = [node_name(OUTER_STEP | variables(text)) for text in (TORCHRUN, PALS, HYDRA)]
    assert names == ["n2", node_name({}), node_name({})]


def under(folder, name):
    """The start of a command that runs the rest of it from a process of that name."""
    (folder / name).symlink_to(shutil.which("sh"))
    return folder / name, "-c", '"$@"; exit', "sh"


def test_intel_mpis_proxy_has_the_nodes_own_name(tmp_path):
    rank = "env", *HYDRA.split(), "I_MPI_HYDRA_UUID=a", "SLURMD_NODENAME=n1", sys.executable
    source = "from gpudyno.cluster.rank import node_name; print(node_name())"
    done = execute(*under(tmp_path, "hydra_pmi_proxy"), *rank, "-c", source, env=OUTER_STEP)
    assert done.stdout == "n2\n"


def test_bind_keeps_to_the_cpus_that_flux_gave_the_job(tmp_path):
    other, own = two_cpus()
    task = variables("FLUX_TASK_RANK=0 FLUX_TASK_LOCAL_ID=0 FLUX_JOB_SIZE=1")
    task |= variables("LOCAL_RANK=0 LOCAL_WORLD_SIZE=1")  # as a script for PyTorch adds
    bind = "taskset", "-c", other, *GPUDYNO, "bind", "--dry-run"
    done = execute("taskset", "-c", own, *under(tmp_path, "flux-shell"), *bind, env=task)
    assert f"CPUs {own} " in done.stdout


def test_taskset_holds_in_the_shell_of_an_srun(tmp_path):
    cpu, shell = two_cpus()[1], OUTER_STEP | {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}
    bind = "taskset", "-c", cpu, *GPUDYNO, "bind", "--dry-run"
    assert f"CPUs {cpu} " in execute(*under(tmp_path, "bash"), *bind, env=shell).stdout


def test_run_names_its_node(tmp_path):
    source = "@gpudyno.benchmark()\ndef f(state): state.measure(list)"
    flags = "-d", "cpu", "--timeout", "0.01", "--json", "-"
    environment = OUTER_STEP | variables(TORCHRUN) | {"WORLD_SIZE": "1"}
    run = json.loads(cli("run", write_benchmarks(tmp_path, source), *flags, env=environment).stdout)
    assert run["results"][0]["where"]["host"] == "n2"


@pytest.mark.parametrize(
    ("program", "expected"),
    [("srun", True), ("/opt/mpi/bin/mpiexec.hydra", True), ("torchrun", True), ("srun.sh", False)],
)
def test_programs(program, expected):
    assert table.is_launcher(program) == expected


@pytest.mark.parametrize(
    ("command", "text", "cause"),
    [
        ("check", "PMI_SIZE=abc", "PMI_SIZE is 'abc'"),
        ("energy -- true", "PMI_SIZE=2 PMI_RANK=-1", "PMI_RANK is '-1'"),
        ("energy", "PMI_SIZE=2 PMI_RANK=2", "rank 2 of 2"),
        ("energy", "PMI_SIZE=2", "which rank this is: set PMI_RANK"),
        ("mpi sendrecv", "TORCHELASTIC_RUN_ID=a RANK=0 WORLD_SIZE=2", "torchrun gave MPI's ranks"),
        ("mpi sendrecv", "OMPI_COMM_WORLD_SIZE=99999999999", "must be a number from 0"),
    ],
)
def test_bad_variables(command, text, cause):
    assert_refused(cli(*command.split(), env=variables(text)), cause)
