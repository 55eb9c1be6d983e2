"""Commands that really start, alone and under real launchers. test_bind.py has the plans."""

import os
import re
import signal
import subprocess

import pytest

from gpudyno.topology.visible import MASKS

from commands import GPUDYNO, cli, execute
from rigs import HERE, NO_MASKS, require_programs, require_slurm
from rigs.fake_cuda import small_machine, two_cpus
from rigs.trees import Tree

REPORT = [
    "--",
    "sh",
    "-c",
    "echo $CUDA_VISIBLE_DEVICES $(grep Cpus_allowed_list /proc/self/status)",
]


def test_the_command_replaces_us_with_its_own_status_and_signals():
    script = "echo $PPID; kill -PIPE $$"
    done = cli("bind", "--", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (-signal.SIGPIPE, f"{os.getpid()}\n")
    assert cli("bind", "--", "no-such-program").returncode == 127


def test_a_binding_that_fails_starts_nothing(tmp_path):
    Tree(tmp_path).node(0, [two_cpus()[0], 9000])
    done = cli("bind", "-v", "--root", tmp_path, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"gpudyno: rank 0: cannot bind to CPUs .*\n", done.stderr)


def test_outside_a_launcher_taskset_holds():
    cpu = two_cpus()[1]
    assert execute("taskset", "-c", cpu, *GPUDYNO, "bind", *REPORT).stdout.split()[-1] == str(cpu)


def test_strict_memory_starts_nothing_where_no_node_has_any(tmp_path):
    first, second = two_cpus()
    Tree(tmp_path).node(0, [first], memory=0).node(1, [second], memory=0)
    done = cli("bind", "--strict-memory", "--root", tmp_path, "--", "echo", "ran")
    assert (done.returncode, done.stdout, "memory is not" in done.stderr) == (1, "", True)


def test_a_plan_into_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*GPUDYNO, "bind", "--dry-run"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert done.stderr == b""


def test_mpiexec_in_a_job_without_cgroups_keeps_to_the_scripts_cpus():
    require_programs("mpiexec.mpich")
    first, second = two_cpus()
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_CPUS_PER_NODE": "1"}
    job["SLURM_CPU_BIND_LIST"] = hex(1 << first | 1 << second)  # left over from another job
    launcher = "mpiexec.mpich", "-launcher", "fork", "-hosts", "localhost", "-n", 1
    rank = "taskset", "-c", first, *GPUDYNO, "bind", *REPORT
    done = execute("taskset", "-c", second, *launcher, *rank, env=job)
    assert done.stdout.split()[-1] == str(second), done.stderr


def crossed(folder):
    """A command for a machine whose GPU 0 is near the second CPU, and what two ranks report."""
    first, second = two_cpus()
    expected = [f"0 Cpus_allowed_list: {second}", f"1 Cpus_allowed_list: {first}"]
    return [*GPUDYNO, "bind", "--root", small_machine(folder / "machine", [1, 0])], expected


@pytest.mark.parametrize(
    "launcher",
    [
        "mpiexec.openmpi --allow-run-as-root --oversubscribe --bind-to hwthread:overload-allowed",
        "mpiexec.mpich -bind-to hwthread",
    ],
)
def test_mpiexec_with_its_own_narrow_binding(tmp_path, launcher):
    require_programs(launcher.split()[0])
    bind, expected = crossed(tmp_path)
    unset = [f"-u{name}" for name in MASKS]
    done = execute("env", *unset, *launcher.split(), "-n", "2", *bind, *REPORT)
    assert sorted(done.stdout.splitlines()) == expected, done.stderr


def test_slurm(tmp_path):
    require_slurm()
    bind, expected = crossed(tmp_path)
    for node in "n1", "n2":
        (tmp_path / node).mkdir()
    steps = [
        "-N2 --ntasks-per-node=2 --gres=gpu:2",
        "-N1 -n2 --gpus-per-task=1",
        "-N2 -n3 --gres=gpu:1",
    ]
    script = "; ".join([NO_MASKS, *(f'srun {step} "$@" | sort' for step in steps)])
    done = execute(
        "bash", HERE / "slurm.sh", "sh", "-c", script, "sh", *bind, *REPORT, cwd=tmp_path
    )
    lines = done.stdout.splitlines()
    assert lines[:6] == [*sorted(2 * expected), *expected], done.stderr
    # One node has two ranks on GPU 0, whose second takes the far CPU.
    assert sorted(lines[6:]) == sorted([expected[0], expected[0], f"0{expected[1][1:]}"])


def test_ranks_keep_off_the_cpu_of_another_job_on_their_own_node(tmp_path):
    require_slurm()
    require_programs("mpiexec.mpich")
    two_cpus()
    for node in "n1", "n2":
        (tmp_path / node).mkdir()
        (tmp_path / node / "name").write_text(node)
    cpus = "grep Cpus_allowed_list /proc/self/status"
    (tmp_path / "rank").write_text(f'echo $(cat /sys/class/name) $({cpus}) $("$@" -- {cpus})')
    job = '#!/bin/sh\nsrun sh rank "$@"; HYDRA_IFACE=lo timeout 30 mpiexec.mpich sh rank "$@"'
    (tmp_path / "job").write_text(job)
    script = (
        "sbatch -Q -w n2 -o started --wrap 'exec sleep 100'; "
        "until [ -e started ]; do sleep 0.1; done; "
        'sbatch -Q -N2 -n3 -o out job "$@"; '
        "while [ $(squeue -h | wc -l) = 2 ]; do sleep 0.2; done; cat out"
    )
    rig = "bash", HERE / "slurm.sh", "sh", "-c", script, "sh"
    done = execute(*rig, *GPUDYNO, "bind", cwd=tmp_path, env={"BINDS_CPUS": "1"})
    shared = [line.split() for line in done.stdout.splitlines() if line.startswith("n2 ")]
    assert [given == bound for _, _, given, _, bound in shared] == [True, True], done
