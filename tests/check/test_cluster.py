"""`gpudyno check` under a real Slurm and real MPIs. All nodes share this machine's cores."""

import os
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpudyno
from gpudyno.results.model import Where

from commands import ROOT, assert_refused, execute
from rigs import QUICK_CHECK
from rigs.fake_cuda import fake_environment, small_machine
from rigs.fake_cuda.faults import UNSUPPORTED
from rigs.mpis import Mpi, has_cores

QUICK = f"{shlex.join(QUICK_CHECK)} -q"
# Each rank gets a core, and a busy loop shares that of rank 1.
SLOWED = """#!/bin/bash
rank=$SLURM_PROCID cores=(%d %d)
taskset -cp ${cores[rank]} $$ >/dev/null
[[ $rank = 0 ]] || { timeout 30 sh -c 'while :; do :; done' & }
REAL_CORES=1 "$@"
status=$?
[[ $rank = 0 ]] || kill $(jobs -p)
exit $status
"""


def failures(run):
    return [(r.benchmark, r.where.host) for r in run.results if r.verdict == "fail"]


def hosts_of(run, benchmark):
    return [r.where.host for r in run.results if r.benchmark == benchmark and r.metrics]


def links_of(run):
    return [(r.where.host, r.params["peer"], r.verdict) for r in run if r.benchmark == "mpi.bibw"]


def slowed(folder):
    if not has_cores(2):
        pytest.skip("needs two cores")
    (folder / "slowed").write_text(SLOWED % tuple(sorted(os.sched_getaffinity(0))[:2]))
    (folder / "slowed").chmod(0o755)
    return folder / "slowed"


def in_slurm(rig, steps, options="-N2 -n2"):
    """By the name of each step: its exit status, and its run. The steps run side by side."""
    rig.env |= Mpi("openmpi", rig.folder).env
    lines = (f"{{ {line} --json {name}.json; echo {name} $?; }} &" for name, line in steps.items())
    out, err = rig.allocation("\n".join(["export SLURM_OVERLAP=1", *lines, "wait"]), options)
    statuses = dict(re.findall(r"^(\w+) (\d+)$", out, re.M))
    assert statuses.keys() == steps.keys(), err
    assert rig.leftovers() == []
    return {n: (int(statuses[n]), gpudyno.load(rig.folder / f"{n}.json")) for n in steps}


def test_the_manuals_job_checks_both_nodes_and_their_link(rig):
    line = re.search("^srun .*", (ROOT / "docs/guides/admins.md").read_text(), re.M)[0]
    line = line.replace("gpudyno check", f"{sys.executable} -m gpudyno check -d cpu")
    status, run = in_slurm(rig, {"whole": line})["whole"]
    assert [host.name for host in run.hosts] == ["n1", "n2"]
    assert hosts_of(run, "hash") == ["n1", "n2"]
    links = [r for r in run.results if r.params.get("peer") == "n2"]
    assert [(r.benchmark, r.verdict) for r in links] == [
        ("mpi.sendrecv", "pass"),
        ("mpi.bibw", "pass"),
    ]
    # Other tests' work may really slow a node, but nothing may break.
    assert [r.reason for r in run.results if r.status == "failed"] == []
    assert status == bool(failures(run))


def test_every_gpu_and_rail_is_tested_where_each_rank_can_open_one_gpu(rig, host_kernels):
    nccl = {"folder": str(rig.folder / "tmp"), "kernels": str(host_kernels)}
    no_peaks = {"nvml": {"P2PStatus": UNSUPPORTED, "MaxPcieLinkWidth": UNSUPPORTED}}
    setup = {"nccl": nccl, "cgroups": True, "gpus": {0: no_peaks, 1: no_peaks}}
    fake = fake_environment(small_machine(rig.folder / "root", [0, 0]), **setup)
    variables = shlex.join(f"{name}={fake[name]}" for name in ("PYTHONPATH", "FAKE_CUDA"))
    step = f"srun --mpi=pmix -m cyclic --gpus-per-task=1 env WITH_GPUS=1 {variables} {QUICK}"
    status, run = in_slurm(rig, {"all": step}, "-N2 --ntasks-per-node=2 --gres=gpu:2")["all"]
    assert (status, {result.verdict for result in run}) == (0, {"pass"})
    assert hosts_of(run, "check.ecc") == ["n1", "n1", "n2", "n2"]
    assert hosts_of(run, "mpi.sendrecv") == ["n1"]
    during_links = [r.metrics["new_xid_13"].value for r in run if r.benchmark == "check.xid"]
    assert during_links == [1] * 4
    collectives = [r.where for r in run if r.benchmark == "nccl.all_reduce"]
    assert collectives == [
        *(Where("n1", device) for device in ("gpus", "rail:0", "rail:1")),
        Where("n2", "gpus"),
    ]


def test_slurm_names_a_slowed_rank_and_a_dead_node_and_measures_the_other_links(rig):
    steps = {
        "slowed": f"srun -N2 -n2 -w n1,n2 --mpi=none {slowed(rig.folder)} {QUICK}",
        "absent": f"FAULTS=n2:absent srun --mpi=pmix {QUICK} --wait 4",
    }
    rig.env["NODE_COUNT"] = "3"
    done = in_slurm(rig, steps, "-N3 -n3")
    assert [status for status, _ in done.values()] == [1, 1]
    (core,) = [r for r in done["slowed"][1].results if r.where == Where("n2", "rank:1")]
    assert (core.benchmark, core.verdict) == ("check.core", "fail")
    assert core.metrics["cpu_share"].value < 0.6
    assert core.settings["measured_twice"]
    assert failures(done["absent"][1]) == [("check.node", "n2")]
    assert hosts_of(done["absent"][1], "hash") == ["n1", "n3"]
    assert links_of(done["absent"][1]) == [("n1", "n3", "pass")]
    unlinked = [r for r in done["slowed"][1].results if r.benchmark == "check.links"]
    assert [r.verdict == "warn" and "--mpi=pmix" in r.reason for r in unlinked] == [True, True]


def traffic_of(run):
    return {r.where.host: r for r in run if r.where.device == "traffic"}


def test_the_network_is_loaded_while_the_nodes_burn(rig):
    step = f"AWAIT_TRAFFIC=1 srun --mpi=pmix {QUICK} --level burn --duration 0.01"
    status, run = in_slurm(rig, {"burn": step})["burn"]
    assert (status, {result.verdict for result in run}) == (0, {"pass"})
    assert [r.params["peers"] for r in traffic_of(run).values()] == ["n2", "n1"]
    assert [r.metrics["hashed"].value > 1e8 for r in run if "hashed" in r.metrics] == [True, True]
    assert links_of(run) == [("n1", "n2", "pass")]


def launch(mpi, nodes, *arguments, faults=""):
    variables = f"NODES={nodes}", f"FAULTS={faults}"
    command = *mpi.launcher(len(nodes.split())), "env", *variables, *QUICK_CHECK, "-q"
    return execute(*command, *arguments, cwd=mpi.folder, env=mpi.env)


def check(family, folder, nodes, *arguments, status=1, **options):
    mpi = Mpi(family, folder)
    done = launch(mpi, nodes, "--json", "run.json", *arguments, **options)
    assert done.returncode == status, done.stderr
    assert len(re.findall("^(PASS|WARN|FAIL) on ", done.stdout, re.M)) == 1
    assert not list(folder.glob(".gpudyno*"))
    return mpi.stored()


def test_what_only_siblings_show_is_measured_again_and_a_slow_nodes_partners_pass(tmp_path):
    run = check("mpich", tmp_path, "a a b c d", faults="b:slow c:slow-once d:slow-links")
    assert failures(run) == [("transfer.host", "b"), ("check.links", "d")]
    log = (tmp_path / "measured.log").read_text()
    assert [log.count(f"{node} transfer.host") for node in "abcd"] == [1, 2, 2, 1]
    links = [r for r in run.results if r.benchmark == "mpi.bibw"]
    twice = {r.where.host + r.params["peer"] for r in links if "measured_twice" in r.settings}
    assert (len(links), twice) == (6, {"ad", "bd", "cd"})


def test_nodes_that_share_a_name_do_not_pass_as_one(tmp_path):
    mpi = Mpi("mpich", tmp_path)
    mpi.mpiexec += "-launcher", "fork", "-hosts", "localhost,127.0.0.1"
    assert launch(mpi, "a a", "--json", "run.json").returncode == 1
    assert failures(run := mpi.stored()) == [("check.node", "a")]
    assert run.results[0].reason.startswith("2 of the launch's nodes have this name")


def with_broken_start(family, folder, body, hang_timeout):
    """The check of nodes a and b, where this C code takes the place of b's start of MPI."""
    headers = "#include <stdlib.h>\n#include <unistd.h>"
    Mpi("openmpi", folder).preload(f"{headers}\nvoid MPI_Init_thread() {{ {body}; }}")
    return check(family, folder, "a b", "--hang-timeout", hang_timeout, faults="b:shim")


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    """Checks that mostly wait for a timeout, and so run side by side."""
    first, second, third = (tmp_path_factory.mktemp("hung") for _ in range(3))
    burn = "a b c d e", "--level", "burn", "--duration", 0.01, "--hang-timeout", 4
    with ThreadPoolExecutor() as threads:
        return {
            "rank": threads.submit(check, "mpich", first, "a b", "--wait", 4, faults="a:STOP"),
            "mpi": threads.submit(with_broken_start, "mpich", second, "sleep(100)", 2),
            "burn": threads.submit(
                check, "mpich", third, *burn, faults="c:corrupts d:traffic-hangs"
            ),
        }


def test_mpiexec_does_not_wait_for_a_hung_rank_0(hung):
    run = hung["rank"].result()
    assert failures(run) == [("check.node", "a")]
    assert (hosts_of(run, "transfer.host"), hosts_of(run, "hash")) == (["a", "b"], ["b"])
    assert (run["check.links"].verdict, run["check.links"].where.host) == ("warn", "b")


def test_an_mpi_that_hangs_as_it_starts_fails_every_node_and_costs_no_results(hung):
    run = hung["mpi"].result()
    assert failures(run) == [("check.links", "a"), ("check.links", "b")]
    assert ("stuck" in run.results[0].reason, hosts_of(run, "hash")) == (True, ["a", "b"])


def test_a_burn_names_the_ring_that_corrupts_data_and_the_ring_that_hangs(hung):
    traffic = traffic_of(hung["burn"].result())
    verdicts = {node: result.verdict for node, result in traffic.items()}
    assert verdicts == {"a": "pass", "b": "fail", "c": "pass", "d": "fail", "e": "fail"}
    assert traffic["e"].reason.startswith("wrong data: 1 of 4,194,304 items differ, first item 7")
    assert [where.host for where in traffic["e"].finding.culprits] == ["a", "c", "e"]
    assert "loading the network: stuck" in traffic["b"].reason


def test_an_mpi_that_crashes_as_it_starts_fails_that_node_and_costs_no_results(tmp_path):
    run = with_broken_start("openmpi", tmp_path, "abort()", 60)
    assert (failures(run), hosts_of(run, "hash")) == ([("check.links", "b")], ["a", "b"])
    assert "on b, starting Open MPI" in run.results[0].reason


def test_a_crash_between_two_nodes_fails_one_and_the_launcher_exits_with_1(tmp_path):
    run = check("mpich", tmp_path, "a b c", faults="b:link-crashes")
    assert failures(run) == [("check.links", "b")]
    assert "measuring a link: crashed" in run.results[0].reason


def test_an_abort_that_kills_every_rank_leaves_the_nodes_results_and_passes_none(tmp_path):
    mpi = Mpi("mpich", tmp_path)
    done = launch(mpi, "a b", "--json", "run.json", "--html", "r.html", faults="b:link-aborts")
    assert (done.returncode, "fail so far" in done.stderr) == (1, False)
    assert hosts_of(run := mpi.stored(), "hash") == ["a", "b"]
    assert failures(run) == [("check.job", "a"), ("check.job", "b")]
    assert not (tmp_path / "r.html").exists()


def test_a_report_is_drawn_before_mpi_if_no_other_file_would_keep_the_results(tmp_path):
    launch(Mpi("mpich", tmp_path), "a b", "--html", "r.html", faults="b:link-aborts")
    assert "did not get past measuring the links" in (tmp_path / "r.html").read_text()


def test_a_signal_to_all_ranks_keeps_what_they_have(tmp_path):
    mpi = Mpi("mpich", tmp_path)
    assert launch(mpi, "a b", "--json", "run.json", faults="a:TERM b:TERM").returncode != 0
    assert hosts_of(run := mpi.stored(), "transfer.host")
    assert "interrupted" in next(r.reason for r in run.results if r.benchmark == "check.job")
    assert not list(tmp_path.glob(".gpudyno*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("--json no/folder", "cannot write"), ("--shared-dir /proc", "cannot share")],
)
def test_ranks_refuse_with_one_message_before_measuring(tmp_path, arguments, cause):
    assert_refused(launch(Mpi("mpich", tmp_path), "a b c", *arguments.split()), cause)
    assert not list(tmp_path.iterdir())
