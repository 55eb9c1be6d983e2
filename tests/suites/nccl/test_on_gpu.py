"""Real NCCL, with its ranks on one GPU. They take turns of milliseconds, so samples are few."""

import os
import sys

import pytest

import gpudyno
from gpudyno.runner.own_launcher import launch
from gpudyno.suites.nccl.collectives import COLLECTIVES, DTYPES, OPS

from commands import GPUDYNO, TESTS, execute
from rigs import require_programs, require_torch
from rigs.mpis import LOOPBACK

pytestmark = pytest.mark.gpu

QUICK = ["--min-samples", "2", "--target-samples", "2", "--batch-target-time", "0.0001"]


@pytest.fixture
def nccl(tmp_path):
    pytest.importorskip("nccl.bindings")

    def run(arguments, launcher=(), env=None):
        command = *launcher, *GPUDYNO, "nccl", *QUICK, *arguments.split(), "--json", "run.json"
        variables = (env or {}) | {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
        done = execute(*command, "--hang-timeout", 20, env=variables, cwd=tmp_path)
        assert (tmp_path / "run.json").exists(), done.stderr
        print(done.stderr)
        return gpudyno.load(tmp_path / "run.json")

    return run


def assert_measured_on_one_gpu(run, ranks):
    assert {(r.status, r.cause, len(r.ranks)) for r in run} == {("partial", "shared-device", ranks)}
    assert {result.settings["transport"] for result in run} == {"NET/Socket"}
    assert all({"batch_time", "bus_bytes_per_second"} <= result.metrics.keys() for result in run)


def test_one_rank(nccl):
    run = nccl("all -d 0 -a size=[64,16M,1T] -a in_place=[0,1]")
    for result in run:
        too_large = "out-of-memory" if result.params["size"] == 2**40 else None
        assert result.cause == ("unsupported" if result.params.get("in_place") else too_large)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_every_collective(nccl, ranks):
    run = nccl(f"all -d 0 -n {ranks} -a size=100K -a in_place=[0,1]")
    assert {result.benchmark for result in run} == {f"nccl.{name}" for name in COLLECTIVES}
    assert_measured_on_one_gpu(run, ranks)


def test_every_type_and_operation(nccl):
    axes = f"-a dtype={','.join(DTYPES)} -a op={','.join(OPS)}"
    run = nccl(f"-d 0,0,0 -a size=8K {axes} --no-batch")
    assert [result.cause for result in run] == ["shared-device"] * len(DTYPES) * len(OPS)


def test_corrupted_data_and_a_killed_rank(nccl):
    path = os.pathsep.join([str(TESTS / "rigs/nccl_faults"), os.environ.get("PYTHONPATH", "")])
    run = nccl("-d 0,0 -S 2K -E 32K", env={"PYTHONPATH": path})
    causes = ["shared-device", "wrong-data", "shared-device", "crashed", "not-run"]
    assert [result.cause for result in run] == causes
    assert "wrong data in 1 of" in run[1].reason
    assert all(run[at].reason.startswith("rank 1 on ") for at in (1, 3))


def test_pairs_of_nodes(nccl):
    command, variables = launch(3, ["sh", "-c", 'SLURMD_NODENAME=n$GPUDYNO_RANK exec "$@"', "-"])
    run = nccl("-d 0 --groups pairs -a size=1M", command, variables)
    assert len({result.params["group"] for result in run}) == 3
    assert_measured_on_one_gpu(run, 2)


def test_under_mpiexec(nccl):
    require_programs("mpiexec")
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    run = nccl("all -d 0 -a size=1M", ["mpiexec", "-n", 2], LOOPBACK | allowed)
    assert_measured_on_one_gpu(run, 2)


def test_under_torchrun_without_a_folder(nccl):
    require_torch()
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--no-python"]
    torchrun = sys.executable, "-m", "torch.distributed.run", *options
    assert_measured_on_one_gpu(nccl("all -d 0 -a size=1M --shared-dir /proc", torchrun), 2)
