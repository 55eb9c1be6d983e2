"""Every built-in benchmark, briefly, on both real MPIs."""

import os
from functools import cache
from shlex import split

import pytest

from gpudyno.errors import Cause

from rigs.mpis import Mpi, has_cores

BRIEF = split("-S 0 -E 70000 -I 70000 -P 2 -N 3 -q")
FEW = split("-S 100 -E 100 -P 2 -N 2 -q")
OPERATIONS = split(
    "barrier bcast reduce allreduce gather scatter allgather alltoall reduce_scatter"
)
ORIGINALS = [
    *split("""sendrecv bidir send_overhead multi multi_nonblock multi_hetero noncontig
    overlap_sender overlap_sender_noncontig overlap_send_overhead overlap_recv
    overlap_bidir overlap_Nload
    thread_1toN_rr thread_1toN_single thread_NtoN noise_nocomm noise_omp_nocomm noise_posted_recv
    reqs_burst reqs_tags reqs_shuffle reqs_test reqs_any rma_fence rma_pscw rma_put_overhead
    rma_accumulate_overhead rma_put_overlap_ac rma_accumulate_overlap_target rmaoverlap_put_origin
    rmaoverlap_put_target rmaoverlap_put_passive rmaoverlap_put_noncontig rmaoverlap_accumulate
    rmaoverlap_get_active"""),
    *(
        f"rma_{operation}_{manner}"
        for operation in ("put", "get", "accumulate", "get_accumulate")
        for manner in ("active", "passive", "noncontig")
    ),
]
NAMES = {*ORIGINALS, *(f"coll_{i}{name}" for name in OPERATIONS for i in ("", "i"))}
NAMES |= {"bw", "bibw", "mbw_mr", "flood"}
COLLECTIVES = "coll", "colloverlap", "flood"
OF_PAIRS = "sendrecv", "rmaoverlap_put_origin", "mbw_mr"
WITHOUT_DATA = {"rma_fence", "rma_pscw", "coll_barrier", "coll_ibarrier"}
ALTERED = """
    from gpudyno.suites.mpi.catalog import BUILT_IN
    def idle(self, buffer):
        pass
    for change, parts in ("python", {"replay": False}), ("idle", {"client": idle, "server": idle}):
        for name, kind in BUILT_IN.items():
            name = f"{name}.{change}"
            globals()[name] = type(name, (kind,), {"__module__": __name__, **parts})
    del kind
"""
# With its sizes the brief series would take thousands of requests.
FEW_REQUESTS = """
    from gpudyno.suites.mpi.catalog import SUITES
    for kind in SUITES["reqs"]:
        parts = {"__module__": __name__, "size_sent": lambda self, size: 100}
        globals()[kind.name] = type(kind.name, (kind,), parts)
    del kind
"""


def names(results):
    return {result.benchmark.split(".")[1] for result in results}


def measured(mpi, *arguments):
    """Open MPI 4.1 fetches garbage in a strided Get_accumulate, in plain C too."""
    done = mpi.execute(*arguments, "--json", "run.json")
    run = mpi.stored()
    failed = [result for result in run.results if result.status != "ok"]
    known = {"rma_get_accumulate_noncontig"} if "Open MPI 4.1" in run.versions["mpi"] else set()
    assert names(failed) <= known, done.stderr
    assert all(result.cause is Cause.WRONG_DATA for result in failed)
    assert done.returncode == bool(failed), done.stderr
    return run.results


def test_every_benchmark_is_replayed_and_checked(mpi):
    suites = split("base overlap thread noise rma rmaoverlap coll colloverlap bandwidth")
    results = measured(mpi, *suites, mpi.write(FEW_REQUESTS), *BRIEF)
    assert names(results) == NAMES
    for result in (result for result in results if result.status == "ok"):
        assert result.settings["engine"] == "replay", result
        assert result.settings["data_checked"] or names([result]) <= WITHOUT_DATA
        assert not any("less than the size" in note for note in result.notes), result
        assert result.sampling.count == len(result.samples["time"]) >= 2
        assert result.metrics["time"].value > 0 or result.params["size"] == 0, result
        if "compute_us" in result.params:
            assert "comm_time" in result.metrics
            assert "overlap_ratio" in result.metrics or result.params["size"] == 0
    sizes = {(r.benchmark, r.params["size"]) for r in results if r.params["size"] > 100}
    assert {("mpi.multi", 70000), ("mpi.overlap_sender_noncontig", 69984)} <= sizes


@pytest.fixture(scope="module")
def altered(tmp_path_factory):
    """Every built-in benchmark twice: run in Python, and with methods that do nothing."""
    mpich = Mpi("mpich", tmp_path_factory.mktemp("altered"))
    return mpich.run(mpich.write(ALTERED), *FEW, status=1).results


def test_mpi4py_reads_the_same_calls_the_same_way(altered):
    results = [result for result in altered if result.benchmark.endswith(".python")]
    assert names(results) == NAMES
    assert {(r.status, r.settings.get("engine")) for r in results} == {("ok", "python")}


def test_every_check_fails_when_nothing_is_sent(altered):
    failed = [r for r in altered if r.benchmark.endswith(".idle") and r.status == "failed"]
    assert names(failed) == NAMES - WITHOUT_DATA
    assert all(result.cause is Cause.WRONG_DATA and not result.metrics for result in failed)


@pytest.fixture(scope="module")
def run_on(shared_mpi):
    chosen = {3: COLLECTIVES + OF_PAIRS, 4: COLLECTIVES, 5: (*OF_PAIRS, "coll_barrier")}
    return cache(lambda ranks: shared_mpi.run(*chosen[ranks], "-n", ranks, *FEW))


@pytest.mark.parametrize("ranks", [3, 4])
def test_collectives_on_more_ranks(run_on, ranks):
    run = run_on(ranks)
    assert (
        len([r for r in run.results if names([r]).isdisjoint(OF_PAIRS)]) == 2 * len(OPERATIONS) + 1
    )
    share = (ranks - 1) / ranks
    for name, total, factor in [
        ("bcast", 100, 1),
        ("reduce", 100, 1),
        ("allreduce", 100, 2 * share),
        *((name, 100 * ranks, share) for name in OPERATIONS[4:]),
    ]:
        result = run[f"mpi.coll_{name}"]
        time, rate, bus = (
            result.metrics[m].value for m in ("time", "bytes_per_second", "bus_bytes_per_second")
        )
        assert (rate * time, bus / rate) == pytest.approx((total, factor))
        assert result.where.device == f"ranks:0-{ranks - 1}"
        assert any("more ranks than cores" in note for note in result.notes) != has_cores(ranks)


@pytest.mark.parametrize(("ranks", "pairs"), [(3, ["0-1"]), (5, ["0-1", "2-3"])])
def test_each_pair_has_a_result_and_a_spare_rank_idles(run_on, ranks, pairs):
    run = run_on(ranks)
    for name in OF_PAIRS[:2]:
        devices = [r.where.device for r in run.results if r.benchmark == f"mpi.{name}"]
        assert devices == [f"ranks:{pair}" for pair in pairs]
    metrics = run["mpi.mbw_mr"].metrics
    assert metrics["items_per_second"].value * metrics["time"].value == pytest.approx(len(pairs))
    assert run["mpi.coll_barrier"].settings["ranks"] == ranks


@pytest.mark.skipif(not has_cores(2), reason="needs two cores")
@pytest.mark.parametrize("launched", [False, True])
def test_threads_are_noted_just_where_they_outnumber_the_cores(mpich, launched):
    two_cores = "taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    launcher = *two_cores, *(mpich.launcher(2) if launched else ())  # which binds no rank
    run = mpich.run("thread", "-E", 0, "-a", "threads=1,2", "-N", 2, launcher=launcher)
    noted = [any("more threads than CPUs" in note for note in r.notes) for r in run.results]
    assert noted == [False, True] * 3


def test_512_threads(openmpi):
    run = openmpi.run("thread_NtoN", "-S", 8, "-E", 8, "-P", 512, "-N", 1)
    assert run["mpi.thread_NtoN"].params == {"threads": 512, "size": 8}


def test_a_suite_takes_a_part_of_the_grid_that_a_name_takes(mpich):
    source = """
        from gpudyno.comm.library import MPI, start
        from gpudyno.suites.mpi.catalog import choose
        from gpudyno.suites.mpi.options import Options
        from gpudyno.suites.mpi.world import World
        from gpudyno.suites.mpi.sweep import Sweep
        world = World(MPI.COMM_WORLD, start("single"))
        for target, given in [
            ("mpi_bench_overlap_sender", {}),
            ("overlap", {}),
            ("overlap", {"increment": 0}),
            ("colloverlap", {"end": 2**27, "iterations": 5}),
            ("base", {}),
        ]:
            first = choose([target], options := Options(**given))[target == "colloverlap" :][:1]
            *_, last = cases = Sweep(world, first, options).cases
            if MPI.COMM_WORLD.rank == 0:
                print(len(cases), last.param, last.size >> 20, last.options.settings.timeout)
        MPI.Finalize()
    """
    assert mpich.script(source, 2).splitlines() == [
        f"{57 * 28} 15189 104 3.0",
        f"{15 * 10} 15189 7 0.25",
        f"{57 * 28} 15189 104 3.0",
        f"{15 * 10} 16384 104 3.0",
        "57 0 104 3.0",
    ]


def test_axes_list_sizes_and_parameters(mpich):
    run = mpich.run(
        "-b", "noncontig", "-a", "size=[100,8,0.125K]", "-a", "block[pow2]=3,6,3", "-N", 1
    )
    cases = [tuple(result.params.values()) for result in run.results]
    assert cases == [(8, 8), (8, 96), (8, 128), (64, 64), (64, 128)]
    assert run.results[0].pow2_axes == ["block"]
    assert not any("Interrupted" in note for note in run.notes)
