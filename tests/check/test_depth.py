"""Levels and the choice of parts, and the passive check as Slurm's HealthCheckProgram."""

import shlex
import time

import pytest
from msgspec.structs import replace

import gpudyno
from gpudyno.check.judge.verdicts import judged
from gpudyno.check.part import ON_ONE_NODE
from gpudyno.check.parts import PARTS
from gpudyno.check.selection import select
from gpudyno.cli.app import main
from gpudyno.errors import Cause
from gpudyno.results.level import Level

from commands import GPUDYNO, execute, python
from manual import blocks
from rigs import HERE, require_slurm
from rigs.catalogue.checking import healthy, troubles
from rigs.fake_cuda import fake_cli
from rigs.trees import Tree


def names(parts):
    return {part.name for part in parts}


@pytest.mark.parametrize(("only", "needed"), [("burn", "check.xid"), ("fabric", "check.config")])
def test_a_part_brings_along_those_on_which_its_verdict_depends(only, needed):
    assert needed in names(select(PARTS, Level.BURN, only)[0])


def test_a_lone_node_without_ports_does_not_warn_of_the_parts_that_its_burn_brings_along():
    parts, left_out = select(PARTS, Level.BURN, "burn")
    whole = healthy("no GPU", "burn", "n0")
    results = [r for r in whole if r.benchmark in names(parts) - {"check.fabric"}]
    run = replace(whole, results=results, left_out=left_out)
    assert troubles(judged(run, [part for part in parts if part.scope in ON_ONE_NODE])) == {}


def test_only_and_skip_choose_parts_and_say_what_left_each_of_the_others_out():
    parts, left_out = select(PARTS, Level.QUICK, "ecc, transfer", "transfer.host")
    copies = {name for name in names(PARTS) if name.startswith("transfer.")} - {"transfer.host"}
    needed = "check.pcie", "check.nvlink"  # without which the copies would meet the wrong peaks
    assert names(parts) == {"check.gpus", "check.idle", "check.ecc", *copies, *needed}
    assert left_out.keys() == names(PARTS) - names(parts)
    assert (left_out["transfer.host"], left_out["hash"]) == ("skip", "only")
    parts, left_out = select(PARTS, Level.PASSIVE, "check.ecc")
    assert names(parts) == {"check.gpus", "check.ecc"}
    assert (left_out["check.nvlink"], left_out["hash"]) == ("only", "level")


@pytest.mark.parametrize(
    ("machine", "found"), [("2 A100", {}), ("2 RTX 4090", {"n0 cpu check.only": "warn"})]
)
def test_a_part_that_only_names_is_no_pass_if_it_was_skipped(machine, found):
    parts, left_out = select(PARTS, Level.PASSIVE, "ecc")
    run = healthy(machine, "passive", "n0")
    results = [result for result in run if result.benchmark in names(parts)]
    assert troubles(judged(replace(run, results=results, left_out=left_out), parts)) == found


def two_gpus(folder):
    return Tree(folder / "root").node(0, [0]).nvidia(1, 0).nvidia(2, 0).root


def test_passive_never_starts_cuda_and_passes_beside_a_job(tmp_path):
    busy = {"MemoryInfo": {"used": 2**34}, "UtilizationRates": {"gpu": 100}, "Serial": "165"}
    gpus = {0: {"nvml": busy | {"CurrentClocksEventReasons": 4}}}
    flags = "--level", "passive", "--fail-on", "warn", "--json", tmp_path / "r.json"
    done = fake_cli(two_gpus(tmp_path), "check", *flags, gpus=gpus, driver="stuck")
    run = gpudyno.load(tmp_path / "r.json")
    assert (done.returncode, run.level, run.left_out["check.load"]) == (0, "passive", "level")
    assert [(gpu.index, gpu.serial) for gpu in run.hosts[0].gpus] == [(0, "165"), (1, None)]
    assert {result.where.device for result in run if result.verdict == "pass"} > {"gpu:0", "gpu:1"}


def test_passive_starts_no_threads_that_would_spin_on_a_jobs_cores():
    program = """
        import os, sys
        from gpudyno.cli.app import main

        # The threads are counted at the first fork, which would end those of OpenBLAS.
        os.fork = lambda: sys.exit(len(os.listdir("/proc/self/task")))
        main(["check", "--level", "passive"])
    """
    done = python(program, env={"OPENBLAS_NUM_THREADS": "2"})
    assert (done.returncode, done.stderr) == (1, "")


def test_passive_ends_at_the_first_hang(tmp_path):
    flags = "--level", "passive", "--hang-timeout", 0.5, "--reason", "--json", tmp_path / "r.json"
    gpus = {number: {"hangs": ["TotalEccErrors"]} for number in range(2)}
    done = fake_cli(two_gpus(tmp_path), "check", *flags, gpus=gpus)
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith("gpudyno: check.ecc on gpu:0: stuck")
    assert [r.cause for r in gpudyno.load(tmp_path / "r.json")].count(Cause.HUNG) == 1


def test_a_driver_that_holds_up_its_files_in_proc_gives_a_reason_too(monkeypatch, capfd):
    monkeypatch.setattr("gpudyno.check.run.this_machine", lambda: time.sleep(100))
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    assert main(["check", "--level", "passive", "--hang-timeout", "0.1", "--reason"]) == 1
    assert capfd.readouterr().out.startswith("gpudyno: check.node: reading /proc and /sys failed")


def test_the_manuals_health_check_drains_the_node_whose_port_is_down(tmp_path):
    require_slurm()
    for node, state, physical in ("n1", "4: ACTIVE", "5: LinkUp"), ("n2", "1: DOWN", "2: Polling"):
        port = {"state": state, "phys_state": physical, "link_layer": "InfiniBand"}
        for name, text in (port | {"rate": "400 Gb/sec (4X NDR)"}).items():
            Tree(tmp_path / node).write(f"infiniband/mlx5_0/ports/1/{name}", text)
    topic = "Check beside running jobs"
    files = {
        "health-check": blocks("guides/admins.md", "sh", topic)[-1],
        "more.conf": blocks("guides/admins.md", "ini", topic)[0].replace("=300", "=2"),
        "site.toml": "[counts]\nadapter_ports = 1",
        "bin/gpudyno": f"""#!/bin/sh
            {shlex.join(GPUDYNO)} "$@"
            status=$?
            echo "$status $HOME" >{tmp_path}/$SLURMD_NODENAME.status
            exit $status""",
    }
    for name, text in files.items():
        Tree(tmp_path).write(name, text.replace("/opt/gpudyno", str(tmp_path)))
        (tmp_path / name).chmod(0o755)
    script = """
        mkdir -p /run/slurm/conf
        ln -s $SLURM_CONF /run/slurm/conf/  # where scontrol looks, without that variable
        cat more.conf >>$SLURM_CONF
        scontrol reconfigure
        until [ -s n1.status ] && [ -n "$(sinfo -hR)" ]; do sleep 0.2; done
        sinfo -hN -o '%N %T %E'
    """
    done = execute("bash", HERE / "slurm.sh", "sh", "-ec", script, cwd=tmp_path)
    first, second = done.stdout.splitlines()
    assert (first, (tmp_path / "n1.status").read_text()) == ("n1 idle none", "0 \n")
    assert second.startswith("n2 drained gpudyno: check.")
    assert "mlx5_0" in second or "adapter_ports is 0" in second


@pytest.mark.gpu
def test_passive_reads_a_real_gpu_without_starting_cuda(tmp_path):
    program = """
        import ctypes, sys
        from gpudyno.cli import main
        from gpudyno.runner.cases import Benchmarks

        def run_and_look(*arguments, run=Benchmarks.run, **keywords):
            measured = run(*arguments, **keywords)
            status = ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p()))
            assert status == 3, "CUDA has been started"
            return measured

        Benchmarks.run = run_and_look
        sys.argv[1:] = "check --level passive --json r.json".split()
        main()
    """
    python(program, cwd=tmp_path)
    run = gpudyno.load(tmp_path / "r.json")
    assert [result for result in run if result.status == "failed"] == []
    assert all(gpu.uuid for gpu in run.gpus().values())
    assert run.gpus()
