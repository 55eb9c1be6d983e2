"""`gpudyno run` on the ranks of real launchers: never a hang, and never the wrong rank's name."""

import json
import re
import shlex
import signal
import subprocess
import sys

import pytest

import gpudyno
from gpudyno.errors import Cause

from commands import GPUDYNO, execute, write_benchmarks
from rigs import require_torch
from rigs.fake_cuda import fake_environment, small_machine
from rigs.mpis import Mpi

QUICK = shlex.split("-d cpu --target-samples 10 --no-batch --json run.json")
WITH_MPI = "from mpi4py.MPI import COMM_WORLD\ncollective = COMM_WORLD.Barrier"
WITH_TORCH = """import torch, torch.distributed as dist
dist.init_process_group("gloo")
collective = lambda: dist.all_reduce(torch.ones(8))"""
WITH_NEITHER = "collective = int"
# The fates befall rank 1. Those in `step` leave rank 0 inside the collective.
FATES = """
import os, time

@gpudyno.benchmark(fate=["fine"])
def case(state, fate):
    fate = fate if state.rank == 1 or fate == "all hang" else "fine"
    if fate == "skip":
        state.skip("not here")
    if fate == "raise":
        raise ValueError("boom")

    def step():
        if fate == "die":
            os.abort()
        if fate == "raise inside":
            raise ValueError("boom")
        if "hang" in fate:
            open(f"hangs-{state.rank}", "w").close(), time.sleep(600)
        collective()
        time.sleep(0.002 * state.rank)

    state.measure(step)
"""
OK, SKIPPED, FAILED = "ok", "skipped", "failed"


def run(mpi, library, fates, *flags, ranks=2):
    write_benchmarks(mpi.folder, library + FATES)
    command = *mpi.launcher(ranks), *GPUDYNO, "run", "bench.py", "-a", f"fate={fates}"
    return execute(*command, *QUICK, *flags, cwd=mpi.folder, env=mpi.env)


def said(done):
    return [line for line in done.stderr.splitlines() if line.startswith("gpudyno:")]


def assert_went_on(path):
    """For the fates fine, skip, raise and fine."""
    first, skipped, failed, last = gpudyno.load(path).results[:4]
    assert [r.status for r in (first, skipped, failed, last)] == [OK, SKIPPED, FAILED, OK]
    assert re.fullmatch(r"rank 1 on \S+: not here", skipped.reason)
    assert re.fullmatch(r"rank 1 on \S+: ValueError: boom \(bench.py, line \d+\)", failed.reason)
    assert (last.where.device, len(last.ranks)) == ("ranks:0-1", 2)
    assert last.metrics["time"].value >= 0.002


def assert_ended(path, cause, reason):
    """In the last case but one."""
    *_, good, failed, rest = gpudyno.load(path).results
    assert (good.status, failed.status, failed.cause) == (OK, FAILED, cause)
    assert re.fullmatch(reason, failed.reason), failed.reason
    assert (rest.status, rest.cause) == (SKIPPED, Cause.NOT_RUN)
    assert not list(path.parent.glob(".gpudyno*"))


@pytest.fixture
def mpich(tmp_path):
    return Mpi("mpich", tmp_path)


@pytest.mark.parametrize("family", ["openmpi", "mpich"])
def test_cases_go_on_until_a_rank_dies(tmp_path, family):
    done = run(Mpi(family, tmp_path), WITH_MPI, "fine,skip,raise,fine,die,fine")
    assert done.returncode == 1, done.stderr
    assert_went_on(tmp_path / "run.json")
    assert_ended(tmp_path / "run.json", Cause.CRASHED, r"rank 1 on \S+: crashed with signal 6.*")
    assert (done.stderr.count("[1/6]"), done.stdout.count("case on ranks:0-1")) == (1, 1)
    assert len(said(done)) == 1


@pytest.mark.parametrize(
    ("library", "fate", "cause", "reason"),
    [
        (WITH_NEITHER, "hang", Cause.HUNG, r"rank 1 on \S+: stuck[^;]*"),
        (WITH_MPI, "hang", Cause.HUNG, "rank 0 .*line 21.*; rank 1 .*line 20.*"),
        (WITH_MPI, "all hang", Cause.HUNG, "all 2 ranks: stuck.*line 20[^;]*"),
        (WITH_MPI, "raise inside", Cause.ERROR, r"rank 1 on \S+: ValueError: boom[^;]*"),
    ],
    ids=["one hangs", "one hangs and one waits", "all hang", "one raises and one waits"],
)
def test_ranks_that_are_stuck_blame_the_right_one(mpich, library, fate, cause, reason):
    done = run(mpich, library, f"fine,{fate},fine", "--hang-timeout", 3)
    assert done.returncode == 1, done.stderr
    assert_ended(mpich.folder / "run.json", cause, reason)


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        ("", "-b other", "gpudyno: unknown benchmark 'other'"),
        ("", "--csv no/such/folder", "gpudyno: cannot write no/such/folder"),
        ("assert not COMM_WORLD.rank", "", "ranks 1, 2 on .*: cannot import"),
        ("f = gpudyno.benchmark(n=COMM_WORLD.rank // 2)(lambda s, n: 0)", "", "rank 2 .*different"),
    ],
)
def test_bad_usage_is_told_once(mpich, source, flags, cause):
    done = run(mpich, f"{WITH_MPI}\n{source}", "fine", *flags.split(), ranks=3)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert re.search(cause, done.stderr)
    assert not list(mpich.folder.glob(".gpudyno*"))


def test_a_signal_to_the_launcher_keeps_the_results(mpich):
    write_benchmarks(mpich.folder, WITH_MPI + FATES)
    command = *mpich.launcher(2), *GPUDYNO, "run", "bench.py", "-a", "fate=fine,all hang", *QUICK
    command = "env", *(f"{name}={value}" for name, value in mpich.env.items()), *command
    with subprocess.Popen(map(str, command), cwd=mpich.folder) as process:
        wait = "until [ -e hangs-0 ]; do sleep 0.05; done"
        execute("sh", "-c", wait, cwd=mpich.folder)
        process.send_signal(signal.SIGTERM)
    stored = mpich.stored()
    assert [result.status for result in stored] == [OK]
    assert stored.notes == ["Interrupted after 1 of 2 cases."]


@pytest.mark.parametrize(("flags", "devices"), [("", [0, 1]), ("-d 2,0", [2, 0])])
def test_each_rank_takes_a_gpu_by_its_local_rank(mpich, flags, devices):
    source = "f = gpudyno.benchmark(lambda state: state.report().notes.append(state.device))"
    write_benchmarks(mpich.folder, source)
    env = mpich.env | fake_environment(small_machine(mpich.folder / "root", [0, 0, 1]))
    command = *mpich.launcher(2), *GPUDYNO, "run", "bench.py", "--json", "-", *flags.split()
    done = execute(*command, cwd=mpich.folder, env=env)
    (result,) = json.loads(done.stdout)["results"]
    assert [one["notes"] for one in result["ranks"]] == [[f"gpu:{index}"] for index in devices]


def test_ranks_that_each_see_one_gpu_are_stored_with_that_one(mpich):
    write_benchmarks(mpich.folder, "f = gpudyno.benchmark(lambda state: state.report())")
    env = mpich.env | fake_environment(small_machine(mpich.folder / "root", [0, 1]))
    masked = "sh", "-c", 'CUDA_VISIBLE_DEVICES=$PMI_RANK exec "$@"', "sh"
    command = *mpich.launcher(2), *masked, *GPUDYNO, "run", "bench.py", "--json", "run.json"
    execute(*command, cwd=mpich.folder, env=env)
    stored = mpich.stored()
    seen = {host.name: gpu.pci for host in stored.hosts for gpu in host.gpus if gpu.index == 0}
    places = [seen[one.where.host] for one in stored[0].ranks]
    assert places == ["0000:a0:00.0", "0000:a1:00.0"]


def test_torchrun_needs_no_shared_folder(tmp_path):
    require_torch()
    write_benchmarks(tmp_path, WITH_TORCH + FATES)
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone"
    ranks = "--local-addr", "127.0.0.1", "--nproc-per-node", 2, "-m", "gpudyno"
    fates = "-a", "fate=fine,skip,raise,fine,die,fine"
    env = {"GLOO_SOCKET_IFNAME": "lo", "SLURM_SUBMIT_DIR": "/proc"}
    done = execute(*torchrun, *ranks, "run", "bench.py", *QUICK, *fates, cwd=tmp_path, env=env)
    assert done.returncode == 1
    assert_went_on(tmp_path / "run.json")
    assert any(re.search(r"rank 1 on \S+: crashed with signal 6", line) for line in said(done))


def test_a_command_at_the_prompt_of_srun_pty_runs_alone(rig):
    write_benchmarks(rig.folder, WITH_NEITHER + FATES)
    program = shlex.join([*GPUDYNO, "run", "bench.py", *QUICK[:-1]])
    (rig.folder / "typed").write_text(
        f"{program} alone.json --hang-timeout 10\nsrun --overlap {program} both.json\nexit\n"
    )
    shell = "srun --pty bash -c '[ $SLURM_PROCID != 0 ] || exec bash -m typed'"
    (rig.folder / "terminal.py").write_text(f"import pty; pty.spawn({shlex.split(shell)})")
    out, err = rig.allocation(f"{sys.executable} terminal.py </dev/null", "-N2 -n2")
    assert gpudyno.load(rig.folder / "alone.json")[0].where.device == "cpu", out + err
    assert gpudyno.load(rig.folder / "both.json")[0].where.device == "ranks:0-1"


def test_two_nodes_under_slurm(rig, mpich):
    write_benchmarks(rig.folder, WITH_NEITHER + FATES, "bench.py")
    (rig.folder / "mpi").mkdir()
    write_benchmarks(rig.folder / "mpi", WITH_MPI + FATES)
    program, flags = shlex.join(GPUDYNO), shlex.join(QUICK[:-1])
    for_mpich = " ".join(f"{name}={value}" for name, value in mpich.env.items())
    fates = "-a fate=fine,skip,raise,fine,die,fine"
    hashes = "hash -q -d cpu -a algorithm=fnv -a size=8 --run-once"
    script = f"""
        srun --mpi=none {program} run bench.py {fates} {flags} none.json; echo none $?
        srun --mpi=pmix {program} run mpi/bench.py {flags} pmix.json; echo pmix $?
        srun --mpi=pmi2 env {for_mpich} {program} run mpi/bench.py {fates} {flags} pmi2.json
        echo pmi2 $?
        srun {program} {hashes} --json hash.json; echo nodes $?
        srun -N1 -n2 -O {program} {hashes}; echo crowded $?
    """
    out, err = rig.allocation(script, "-N2 -n2")
    statuses = dict(re.findall(r"^([a-z0-9]+) (\d+)$", out, re.M))
    assert statuses == {"none": "1", "pmix": "0", "pmi2": "1", "nodes": "0", "crowded": "2"}, err
    for name in "none", "pmi2":
        assert_went_on(rig.folder / f"{name}.json")
        assert_ended(rig.folder / f"{name}.json", Cause.CRASHED, "rank 1 on n2: crashed.*")
    assert err.splitlines().count("rank 1 on n2: crashed with signal 6 (Aborted)") == 2
    whole = gpudyno.load(rig.folder / "pmix.json")
    assert [host.name for host in whole.hosts] == ["n1", "n2"]
    assert [one.where.host for one in whole[0].ranks] == ["n1", "n2"]
    for node in "n1", "n2":
        assert gpudyno.load(rig.folder / f"hash.{node}.json")[0].where.host == node
    assert err.count("start one rank a node") == 1
