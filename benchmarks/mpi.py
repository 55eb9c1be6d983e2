"""gpudyno's MPI numbers beside plain C, mpi4py's plain loop and NetPIPE, on two local ranks.

    python benchmarks/mpi.py

Needs Debian's openmpi-bin, libopenmpi-dev, mpich, libmpich-dev, netpipe-openmpi and
netpipe-mpich2, and two idle cores. Exits 1 if a target is missed.
"""

import ctypes
import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np

# Where a launch's memory happens to lie can favour either side by a tenth, so there are several.
LAUNCHES, ROUNDS = 7, 15
KIB, MIB = 2**10, 2**20
# The benchmark, its size, the samples in a round, and the C function with its operations a sample
CASES = [
    *(("sendrecv", size, 1000, "ping_pong", 2) for size in (0, 8, 4 * KIB)),
    ("sendrecv", MIB, 100, "ping_pong", 2),
    ("coll_allreduce", 8, 1000, "allreduce", 1),
    *(("bw", size, count, "window", 64) for size, count in ((8, 200), (4 * KIB, 100), (MIB, 8))),
]
LIBRARIES = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
MPIS = {
    "openmpi": ("libmpi.so.40", "libmpi.so.40", "NPopenmpi"),
    "mpich": ("libmpich.so.12", "libmpi.so.12", "NPmpich2"),
}


def plain_mpi4py(comm, name, size, count):
    """The median seconds of the loop that one would write first."""
    from mpi4py import MPI

    data, sums, other = np.ones(size, np.uint8), np.ones(size // 4, np.float32), 1 - comm.rank
    terms, first, times = sums.copy(), comm.rank == 0, []
    for _ in range(count):
        if name == "coll_allreduce":
            comm.Barrier()
        began = time.perf_counter()
        if name == "coll_allreduce":
            comm.Allreduce(terms, sums)
        elif name == "bw":
            post = comm.Isend if first else comm.Irecv
            MPI.Request.Waitall([post(data, other) for _ in range(64)])
            (comm.Recv if first else comm.Send)(data[:0], other)
        elif first:
            comm.Send(data, other)
            comm.Recv(data, other)
        else:
            comm.Recv(data, other)
            comm.Send(data, other)
        times.append(time.perf_counter() - began)
    return np.median(times)


def on_a_rank(folder):
    """The three take turns in a shuffled order, since this machine's latency wanders."""
    from gpudyno.comm.library import MPI, library_name, start
    from gpudyno.suites.mpi.case import Case
    from gpudyno.suites.mpi.catalog import BUILT_IN
    from gpudyno.suites.mpi.options import Options
    from gpudyno.suites.mpi.world import World

    world, comm = World(MPI.COMM_WORLD, start("single")), MPI.COMM_WORLD
    peer, order = ctypes.CDLL(f"{folder}/peer.so"), random.Random(0)

    def in_c(function, size, count):
        seconds = np.zeros(count)
        getattr(peer, function)(size, count, ctypes.c_void_p(seconds.ctypes.data))
        return seconds

    def take(who, name, size, count, function, operations):
        comm.Barrier()
        if who == "mpi4py":
            return plain_mpi4py(comm, name, size, count) / operations
        if who == "C":  # without the clock's cost, which gpudyno removes too
            clock = np.sort(in_c("nothing", 0, 1000))[:900].mean()
            return (np.median(in_c(function, size, count)) - clock) / operations
        benchmark = world.new_benchmark(BUILT_IN[name])
        results = Case(world, benchmark, size, Options(iterations=count)).measure()
        assert all(r.settings["engine"] == "replay" for r in results)
        return results[0].metrics["time"].value if results else 0.0

    times = [{"C": [], "gpudyno": [], "mpi4py": []} for _ in CASES]
    for _ in range(ROUNDS):
        for case, taken in zip(CASES, times, strict=True):
            for who in order.sample(list(taken), 3):
                taken[who].append(take(who, *case))
    if comm.rank == 0:
        Path(folder, "times.json").write_text(json.dumps([library_name(), times]))
    MPI.Finalize()


def netpipe(launch, program, size, folder):
    """Seconds one way. It is a program of its own, so it cannot share the launch."""
    bounds = ["-l", str(size), "-u", str(size), "-p", "0", "-o", f"{folder}/netpipe"]
    subprocess.run([*launch, program, *bounds], check=True, capture_output=True, timeout=60)
    size, megabits, _ = map(float, Path(folder, "netpipe").read_text().split()[:3])
    return 8 * size / (megabits * 2**20)


def compare(family, folder):
    library, link, netpipe_program = MPIS[family]
    Path(folder, link).symlink_to(LIBRARIES / library)
    source = Path(__file__).with_name("mpi_peer.c")
    build = [f"mpicc.{family}", "-O2", "-w", "-shared", "-fPIC", source, "-o", f"{folder}/peer.so"]
    subprocess.run(build, check=True)
    launch = [f"mpiexec.{family}", "--bind-to", "core", "-n", "2"]
    choice = {"MPI4PY_MPIABI": family, "LD_PRELOAD": f"{folder}/{link}", "LD_LIBRARY_PATH": folder}
    settings = [f"{name}={value}" for name, value in choice.items()]
    launches = []
    for _ in range(LAUNCHES):
        subprocess.run([*launch, "env", *settings, sys.executable, __file__, folder], check=True)
        name, times = json.loads(Path(folder, "times.json").read_text())
        launches.append(times)

    print(f"\n{name}: times, and as ratios to C in the same round (bandwidth ratios for bw)\n")
    print("| Case | C | gpudyno | gpudyno / C | Launches | Target | mpi4py / C | NetPIPE |")
    print("|---|--:|--:|--:|--:|---|--:|--:|")
    all_met = True
    for (benchmark, size, *_), *taken in zip(CASES, *launches, strict=True):
        c, ours, python = (np.array([t[who] for t in taken]) for who in ("C", "gpudyno", "mpi4py"))
        power = -1 if benchmark == "bw" else 1
        ratios, python_ratios = (np.median((own / c) ** power, axis=1) for own in (ours, python))
        ratio, python_ratio = np.median(ratios), np.median(python_ratios)
        met = ratio >= 0.97 if benchmark == "bw" else ratio <= 1.03
        target = "at least 0.97" if benchmark == "bw" else "at most 1.03"
        target += "" if met else ", MISSED"
        has_netpipe = benchmark == "sendrecv" and size
        other = (
            f"{netpipe(launch, netpipe_program, size, folder) * 1e6:.3f} us" if has_netpipe else ""
        )
        print(
            f"| {benchmark} {size:,} B "
            f"| {np.median(c) * 1e6:.3f} us | {np.median(ours) * 1e6:.3f} us "
            f"| {ratio:.3f} | {ratios.min():.2f} to {ratios.max():.2f} "
            f"| {target} | {python_ratio:.2f} | {other} |"
        )
        all_met &= bool(met)
    return all_met


def main():
    os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    met = []
    for family in MPIS:
        with tempfile.TemporaryDirectory() as folder:
            met.append(compare(family, folder))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(on_a_rank(sys.argv[1]) if sys.argv[1:] else main())
