"""`measure(together=True)` in a user's own program, on real MPIs, torchrun and a shared folder."""

import json
import os
import sys
import textwrap
import time
from dataclasses import fields
from itertools import count
from types import SimpleNamespace

import pytest

import gpudyno
from gpudyno.api.measure import measure_functions
from gpudyno.api.options import Options
from gpudyno.api.timing import Keywords
from gpudyno.api.together import sharing_of
from gpudyno.devices.cpu import CpuDevice
from gpudyno.engine.crowding import CoreWait
from gpudyno.engine.settings import Settings
from gpudyno.results.hardware import Gpu

from commands import execute
from rigs import require_torch
from rigs.mpis import Mpi
from threaded_ranks import on_ranks

PROGRAM = """
    import json, time, gpudyno
    calls, told = 0, {}

    def step():
        global calls
        calls += 1
        time.sleep(0.002 * rank)
        collective()

    def attempt(name, function, **options):
        try:
            gpudyno.measure(function, together=True, device="cpu", **options)
        except Exception as error:
            told[name] = f"{type(error).__name__}: {error}"

    result = gpudyno.measure(step, together=True, device="cpu", timeout=0.2, items=1 + rank)
    attempt("raises", lambda: 1 / (1 - rank))
    attempt("options", int, min_samples=10 + rank)
    attempt("after", int, timeout=0.01)
    result.save(f"{rank}.json")
    json.dump({"calls": calls, **told}, open(f"told-{rank}.json", "w"))
"""
WITH_MPI = """
    from mpi4py.MPI import COMM_WORLD
    rank, collective = COMM_WORLD.rank, COMM_WORLD.Barrier
"""
WITH_TORCH = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    rank, collective = dist.get_rank(), lambda: dist.all_reduce(torch.ones(8))
"""
WITH_NEITHER = """
    import os
    rank, collective = int(os.environ["OMPI_COMM_WORLD_RANK"]), int
"""


def assert_in_step(folder):
    first, second = (json.loads((folder / f"told-{rank}.json").read_text()) for rank in (0, 1))
    assert first.keys() == second.keys() == {"calls", "raises", "options"}
    assert first["calls"] == second["calls"]
    assert first["raises"].startswith("RankError: rank 1 on ")
    assert "ZeroDivisionError: division by zero (script.py, line" in first["raises"]
    assert second["raises"] == "ZeroDivisionError: division by zero"
    assert first["options"] == second["options"]
    assert "differ in min_samples" in first["options"]

    (result,), (same,) = (gpudyno.load(folder / f"{rank}.json") for rank in (0, 1))
    assert result == same
    assert (result.where.device, [one.where.device for one in result.ranks]) == (
        "ranks:0-1",
        ["cpu"] * 2,
    )
    assert result.samples["time"] == list(map(max, *(one.samples["time"] for one in result.ranks)))
    assert min(result.ranks[1].samples["time"]) >= 0.002
    items = [
        r.metrics["items_per_second"].value * r.metrics["time"].value
        for r in (result, result.ranks[1])
    ]
    assert items == pytest.approx([3, 2])
    assert not list(folder.glob(".gpudyno*"))
    return result


@pytest.mark.parametrize("family", ["openmpi", "mpich"])
def test_under_mpi_the_function_may_hold_a_collective(family, tmp_path):
    ends_mpi = "    from mpi4py import MPI; MPI.Finalize()" if family == "mpich" else ""
    Mpi(family, tmp_path).script(WITH_MPI + PROGRAM + ends_mpi, ranks=2)
    assert "start_skew" in assert_in_step(tmp_path).metrics


def test_without_a_library_the_ranks_meet_in_the_folder(tmp_path):
    Mpi("openmpi", tmp_path).script(WITH_NEITHER + PROGRAM, ranks=2)
    assert_in_step(tmp_path)


@pytest.mark.parametrize(
    ("gives_up", "waits"),
    [
        ("connect.__kwdefaults__['timeout'] = 0.1; measure(int)", "collective()"),
        ("measure(interrupt)", "measure(collective)"),
    ],
    ids=["measures alone", "is interrupted"],
)
def test_a_rank_that_gives_up_does_not_wait_for_one_in_a_collective(gives_up, waits, tmp_path):
    program = f"""
    import functools, gpudyno
    from gpudyno.comm.connect import connect
    measure = functools.partial(gpudyno.measure, together=True, device="cpu")
    def interrupt():
        raise KeyboardInterrupt
    if rank:
        {gives_up}
    {waits}
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(WITH_MPI + program))
    mpi = Mpi("mpich", tmp_path)
    command = "timeout", 60, *mpi.launcher(2), sys.executable, "script.py"
    done = execute(*command, cwd=tmp_path, env=mpi.env)
    assert done.returncode not in (0, 124)
    assert "KeyboardInterrupt" in done.stderr or "did not join" in done.stderr


def test_a_library_that_starts_after_the_ranks_met_makes_their_start_count(monkeypatch):
    def measure(group):
        keywords = Keywords.of(device="cpu", target_samples=10, batch=False)
        return measure_functions({"f": int}, keywords, group)[0].metrics

    assert "start_skew" not in on_ranks(2, measure, start_matters=False)[0]
    mpi = SimpleNamespace(Is_initialized=lambda: True, Is_finalized=lambda: False)
    mpi.COMM_WORLD = SimpleNamespace(size=2)
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", mpi)
    assert "start_skew" in on_ranks(2, measure, start_matters=False)[0]


def torchrun(source, folder):
    require_torch()
    (folder / "script.py").write_text(textwrap.dedent(source))
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    done = execute(*launcher, "--local-addr=127.0.0.1", "script.py", cwd=folder, env=loopback)
    assert done.returncode == 0, done.stderr


def test_under_torchrun_the_function_may_hold_a_collective(tmp_path):
    torchrun(WITH_TORCH + PROGRAM, tmp_path)
    assert_in_step(tmp_path)


@pytest.mark.gpu
def test_two_ranks_on_one_gpu_keep_their_own_times_and_may_call_nccl(tmp_path):
    source = """
        import os, gpudyno, torch, torch.distributed as dist
        from gpu_kernels import Kernels
        rank = int(os.environ["RANK"])
        os.environ["NCCL_HOSTID"] = f"host-{rank}"  # or NCCL refuses two ranks on one GPU
        dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
        kernels, x = Kernels(), torch.ones(1024, device="cuda")
        options = {"together": True, "timeout": 1.0}
        spin = gpudyno.measure(lambda: kernels.spin(20e-6 * (1 + rank)), **options)
        reduce = gpudyno.measure(lambda: dist.all_reduce(x, op=dist.ReduceOp.MAX), **options)
        options |= {"setup": lambda: x.fill_(1), "check": lambda: (x == 2).all()}
        summed = gpudyno.measure(lambda: dist.all_reduce(x), **options)
        if rank == 0:
            gpudyno.Run(results=[spin, reduce, summed]).save("run.json")
        dist.destroy_process_group()
    """
    torchrun(source, tmp_path)
    spin, *collectives = run = gpudyno.load(tmp_path / "run.json")
    times = [one.metrics["time"].value for one in (spin, *spin.ranks)]
    assert times == pytest.approx([40.6e-6, 20.6e-6, 40.6e-6], abs=1e-6)
    assert {(result.status, result.cause) for result in run} == {("partial", "shared-device")}
    assert all("nccl" in result.kernels[0].name.lower() for result in collectives)


def test_slices_of_one_card_share_its_sensor_but_take_no_turns():
    def share(group):
        group.hosts = ["n1", "n1", "n1", "n2", "n2"]
        uuid, pci = [("a", "01"), ("b", "01"), ("c", "02"), ("d", "01"), ("d", "01")][group.rank]
        return sharing_of(group, [Gpu(name="", uuid=uuid, pci=pci)])

    assert on_ranks(5, share) == [(first, [3, 4]) for first in (True, False, True, True, False)]


def test_a_setup_that_is_refused_on_one_rank_fails_the_case_on_all():
    @gpudyno.benchmark
    def case(state):
        calls = count()
        state.measure(int, setup=lambda: map(int, []) if next(calls) == state.rank == 1 else None)

    for result in on_ranks(2, lambda group: case.run_case({}, CpuDevice(), {}, group=group)[0]):
        assert result.reason.startswith("rank 1 on n1: the function returns a map")


def test_without_a_launcher_it_is_a_group_of_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = gpudyno.measure(int, together=True, device="cpu", timeout=0.01)
    assert result.samples["time"] == result.ranks[0].samples["time"]
    assert not os.listdir()  # noqa: PTH208


def test_the_typed_options_are_the_settings():
    public = [field.name for field in fields(Settings) if not field.name.startswith("_")]
    assert list(Options.__annotations__) == public


def test_the_time_stays_the_groups_if_ranks_round_it_differently(monkeypatch):
    def widen(result, _):
        time = result.metrics["time"]
        result.metrics["time"] = time.scaled(1 + next(calls) * 1e-15, "s")

    @gpudyno.benchmark(device="cpu")
    def total(state):
        state.measure(lambda: sum(range(99)), items=1, target_samples=10, batch=False)

    calls = count(1)
    monkeypatch.setattr("gpudyno.engine.ranks.widen", widen)
    [result], _ = on_ranks(2, lambda group: total.run_case({}, CpuDevice(), {}, group=group))
    assert next(calls) == 3
    assert {"time", "items_per_second"} <= result.metrics.keys()


def test_one_ranks_wait_for_its_core_widens_the_time_on_all(monkeypatch):
    shares = iter([0.0, 0.5])
    monkeypatch.setattr(CoreWait, "share", lambda _: next(shares))

    def measure(group):
        keywords = Keywords.of(device="cpu", target_samples=10, batch=False)
        return measure_functions({"nap": lambda: time.sleep(0.002)}, keywords, group)[0]

    first, second = (result.metrics["time"] for result in on_ranks(2, measure))
    assert first == second
    assert first.low <= first.value / 2


@pytest.mark.parametrize("names", ["ba", "abc"])
def test_ranks_that_race_other_rivals_or_in_another_order_are_refused(names):
    @gpudyno.benchmark
    def case(state):
        state.race(dict.fromkeys(names if state.rank else "ab", int), timeout=0.01)

    for result in on_ranks(2, lambda group: case.run_case({}, CpuDevice(), {}, group=group)[0]):
        assert "rank 1 on n1 and rank 0 differ in rivals" in result.reason
