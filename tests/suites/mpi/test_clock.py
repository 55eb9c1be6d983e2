"""The shared clock, against clocks and delays that we know."""

import json
import os
from shlex import split

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudyno.comm.clock_model import ClockModel, best_sync_point

from rigs.mpis import has_cores

# Rank r's clock is r * 1000 s ahead, and runs r * 5% fast.
SKEWED = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>
static int (*real)(clockid_t, struct timespec *), rank;
int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!real) {
        rank = atoi(getenv("PMI_RANK") ?: getenv("OMPI_COMM_WORLD_RANK") ?: "0");
        real = dlsym(RTLD_NEXT, "clock_gettime");
    }
    int code = real(clock, time);
    if (clock == CLOCK_MONOTONIC_RAW) {
        long t = time->tv_sec * 1000000000L + time->tv_nsec;
        t += t / 20 * rank + rank * 1000000000000L;
        time->tv_sec = t / 1000000000, time->tv_nsec = t % 1000000000;
    }
    return code;
}
"""
# Rank 1 leaves the vote before each sample so many microseconds late.
LATE = """
#include <mpi.h>
int MPI_Allreduce(const void *from, void *to, int n, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    int code = PMPI_Allreduce(from, to, n, type, op, comm), rank;
    PMPI_Comm_rank(comm, &rank);
    for (double end = PMPI_Wtime() + %d * 1e-6; rank && PMPI_Wtime() < end;) {}
    return code;
}
"""
BARRIER = split("coll_barrier -N 40")
needs_two_cores = pytest.mark.skipif(not has_cores(2), reason="needs two cores")


@given(st.integers(-(10**15), 10**15), st.floats(-1e-3, 1e-3), st.integers(0, 2**32))
def test_the_model_is_within_its_error(offset, drift, seed):
    random = np.random.default_rng(seed)

    def true(local):
        return offset + np.round(local * (1 + drift)).astype(np.int64)

    def point(start):
        there, back = 500 + random.exponential(3000, (2, 100)).astype(np.int64)
        sent = start + 10**5 * np.arange(100)
        return best_sync_point(sent, true(sent + there), sent + there + back)

    model, later = ClockModel.through(point(0), point(10**9)), 11 * 10**8
    assert abs(model.shared(later) - true(np.int64(later))) <= model.error(later) + 3 < 2000
    assert abs(model.rate - 1 - drift) <= model.rate_error + 1e-8 < 4e-6


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_known_offset_and_drift_are_found(openmpi, ranks):
    source = """
        import json, time
        from gpudyno.comm.clock import SharedClock
        from gpudyno.comm.library import MPI, start
        from gpudyno.comm.replay.tape import read_clock
        from gpudyno.comm.control import ControlComm
        start("single")
        clock = SharedClock(control := ControlComm(MPI.COMM_WORLD))
        for _ in range(10):
            time.sleep(0.05)
            clock.synchronize()
        model, later = clock.model, read_clock() + 10**8
        rows = control.allgather([later, model.shared(later), model.error(later), *model[1:]])
        if control.rank == 0:
            print(json.dumps(rows))
        MPI.Finalize()
    """
    rows = json.loads(openmpi.script(source, ranks, openmpi.preload(SKEWED)))
    assert len(rows) == ranks
    for rank, (local, shared, error, rate, rate_error) in enumerate(rows):
        pace = 1 + rank / 20
        # Without the drift it would be off by 5 ms for each rank.
        assert abs(shared - (local - rank * 10**12) / pace) <= error + 10 < 4e6 * rank + 11
        assert abs(rate - 1 / pace) <= rate_error + 1e-9 < 0.02


def on_the_clock(mpi, env):
    """Other work on the ranks' cores may rightly force a barrier."""
    for _ in range(3):
        result = mpi.run(*BARRIER, env=env)["mpi.coll_barrier"]
        if result.settings["start"] == "clock":
            return result
    assert os.getloadavg()[0] > len(os.sched_getaffinity(0)), result
    pytest.skip("the machine is too busy for ranks to start together")


@needs_two_cores
def test_collectives_start_together_on_skewed_clocks(mpich):
    result = on_the_clock(mpich, mpich.preload(SKEWED))
    assert 0 < result.metrics["clock_error"].value <= 1e-4
    assert result.metrics["time_min"].value < 1e-4


@needs_two_cores
def test_late_samples_are_taken_again_with_a_longer_lead(mpich):
    result = on_the_clock(mpich, mpich.preload(LATE % 300))
    assert result.sampling.count == 40
    assert result.sampling.dropped > 0
    assert result.metrics["time"].value < 150e-6


@needs_two_cores
def test_ranks_that_are_always_late_start_from_a_barrier(mpich):
    result = mpich.run(*BARRIER, env=mpich.preload(LATE % 5000))["mpi.coll_barrier"]
    assert (result.settings["start"], result.sampling.count) == ("barrier", 40)
    assert result.notes[0].startswith("Started from a barrier")
    assert "clock_error" not in result.metrics
