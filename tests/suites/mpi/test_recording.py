"""Users' classes: what is replayed, what runs in Python, and what their times mean."""

import re
from shlex import split

import pytest

from gpudyno.errors import Cause

from commands import ROOT, execute
from rigs import require_programs
from rigs.mpis import Mpi

ONE_SIZE = split("-S 64 -E 64 -N 5")
PING_PONG = """
    class _PingPong(Benchmark):
        def client(self, buffer):
            self.comm.Send(buffer, self.peer)
            self.comm.Recv(buffer, self.peer)
        def server(self, buffer):
            self.comm.Recv(buffer, self.peer)
            self.comm.Send(buffer, self.peer)
        def check(self, buffer):
            expect(buffer, pattern(0, len(buffer)))
"""


SPELLINGS = """
    WORLD, TAG = MPI.COMM_WORLD, 5
    def helper(comm, data):
        comm.Send(buf=[data, len(data), MPI.BYTE], dest=1 - comm.Get_rank(), tag=TAG)

    class Globals(_PingPong):
        def client(self, buffer):
            helper(WORLD, buffer)
            MPI.COMM_WORLD.Irecv(buffer).Wait()

    class Interleaved(_PingPong):
        def client(self, buffer):
            parts = buffer[:8], buffer[8:]
            pairs = [(self.comm.Issend(part, 1), self.comm.Irecv(self.inbox, 1)) for part in parts]
            MPI.Request.Waitall([send for send, _ in pairs])
            self.poll([receive for _, receive in pairs])
        def server(self, buffer):
            for part in buffer[:8], buffer[8:]:
                self.comm.Sendrecv([None, 0, MPI.BYTE], 0, recvbuf=part)
        def init(self, buffer):
            self.inbox = bytearray(4)

    class Persistent(_PingPong):
        def init(self, buffer):
            post = self.comm.Recv_init if self.is_server else self.comm.Send_init
            self.requests = [post(buffer[:8], self.peer, 1), post(buffer[8:], self.peer, 2)]
        def client(self, buffer):
            MPI.Prequest.Startall(self.requests)
            MPI.Request.Waitall(self.requests)
        def server(self, buffer):
            for request in self.requests:
                request.Start()
                request.Wait()

    class InPlace(Benchmark):
        collective, timing = True, Timing.FULL
        def init(self, buffer):
            self.value = np.ones(3)
        def client(self, buffer):
            self.comm.Allreduce(MPI.IN_PLACE, self.value, op=MPI.SUM)
        def check(self, buffer):
            expect(self.value, np.full(3, 2.0**self.rounds))

    class RaggedType(_PingPong):
        def init(self, buffer):
            self.message = self.noncontig(buffer, 24)
        def client(self, buffer):
            _PingPong.client(self, self.message)
"""


@pytest.fixture(scope="module")
def spelled(shared_mpi):
    own, example = shared_mpi.write(PING_PONG + SPELLINGS), ROOT / "examples" / "mpi_own.py"
    return shared_mpi.run(own, example, *split("-S 1K -E 1K -N 5"))


def test_the_ways_to_spell_a_call_are_replayed(spelled):
    assert [result.settings["engine"] for result in spelled.results[:5]] == ["replay"] * 5, spelled


def test_the_example(spelled):
    results = spelled.results[5:]
    assert [result.settings["engine"] for result in results] == ["replay"] * 4
    assert ["overlap_ratio" in result.metrics for result in results] == [False, False, True, True]


OBSTACLES = {
    "time.sleep(0)": "uses time.sleep",
    "np.sum(buffer)": "uses np.sum",
    "buffer[0] = buffer[0]": "reads the buffer",
    "buffer[:0] = 1": "writes to the buffer",
    "buffer += 0": "does more than call MPI",
    "self.count += 1": "changes count",
    "_PingPong.count = 1": "changes count",
    "self.seen.append(1)": "does more than call MPI",
    "global COUNT; COUNT = 1": "changes COUNT",
    "LOG.append(1)": "does more than call MPI",
    "import math": "imports math",
    "print(end='')": "uses print",
    "[n for n in range(9999)]": "does work of its own",
    "nap()": "uses sleep from outside",
    "self.sleep(0)": "uses self.sleep",
    "self.comm.Iprobe()": "uses self.comm.Iprobe",
    "MPI.Wtime()": "uses MPI.Wtime",
    "MPI.BYTE.Create_contiguous(2).Free()": "uses MPI.BYTE.Create_contiguous",
    "self.comm.Isend(buffer, MPI.PROC_NULL)": "leaves a request open",
    "self.comm.Send(b'x', MPI.PROC_NULL)": "only mpi4py reads",
    "self.parallel(lambda _: time.sleep(0), 2)": "uses time.sleep",
}
IN_PYTHON = "".join(
    f"""
    class Python{number}(_PingPong):
        count, seen, sleep = 0, [], staticmethod(time.sleep)
        def client(self, buffer):
            {statement}
            super().client(buffer)
    """
    for number, statement in enumerate(OBSTACLES)
)
IN_PYTHON += """
    LOG = []
    def nap(sleep=time.sleep):
        sleep(0)
    class PythonCounted(_PingPong):
        calls = 0
        def client(self, buffer):
            self.calls += 1
        server = client
        def check(self, buffer):
            assert self.calls == self.rounds
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """One launch of all classes that end no job. Some of their checks are meant to fail."""
    mpich = Mpi("mpich", tmp_path_factory.mktemp("own"))
    source = PING_PONG + IN_PYTHON + TIMINGS + SENDERS + CHECKS + KERNEL
    mpich.run(mpich.write(source), *ONE_SIZE, status=1)
    return mpich


def results_of(own, prefix):
    return [r for r in own.stored().results if r.benchmark.startswith(f"mpi.{prefix}")]


def test_whatever_a_replay_would_drop_runs_in_python_and_says_so(own):
    causes = [*OBSTACLES.values(), "changes calls"]
    for result, cause in zip(results_of(own, "Python"), causes, strict=True):
        assert result.settings["engine"] == "python", cause
        assert re.match(f"Timed in Python, .*: the client .*{cause}", result.notes[0])


TIMINGS = """
    class _Computing(Benchmark):
        def client(self, buffer):
            self.compute(20_000)
    class Half(_Computing):
        pass
    class Full(_Computing):
        timing = Timing.FULL
    class MinusAck(_Computing):
        timing = Timing.MINUS_ACK
    class Slowest(Benchmark):
        collective, timing = True, Timing.MAX
        def client(self, buffer):
            self.compute(20_000 * self.rank)
    class Serial(Benchmark):
        timing, overlap, param_bounds = Timing.FULL, True, Bounds(20_000, 20_000)
        def client(self, buffer):
            time.sleep(0.02)
            self.compute(self.param)
    class Parts(Benchmark):
        param_label, param_bounds = "k", Bounds(1, 2)
        def note(self, *words):
            with open(f"log{self.rank}", "a") as log:
                print(*words, file=log, end=";")
        def setparam(self, value): self.note("set", value)
        def init(self, buffer): self.note("init", len(buffer))
        def client(self, buffer): pass
        def finalize(self): self.note("finalize")
        def check(self, buffer): self.note("check")
        def endparam(self): self.note("end")
"""


def test_the_timing_modes_and_the_order_of_the_parts(own):
    run = own.stored()
    # A loaded machine can only add to these times.
    least = {r.benchmark: r.metrics["time_min"].value for r in run.results if r.metrics}
    assert 0.0099 < least["mpi.Half"] < 0.0199 < least["mpi.Full"]
    assert least["mpi.Slowest"] > 0.0199
    assert least["mpi.MinusAck"] + run["mpi.MinusAck"].metrics["ack_latency"].value > 0.0199
    serial = run["mpi.Serial"].metrics
    assert 0.02 < serial["comm_time"].value < 0.04 < serial["time"].value
    assert serial["overlap_ratio"].value > 0.3
    for rank in 0, 1:
        log = (own.folder / f"log{rank}").read_text()
        assert log == "".join(f"set {k};init 64;finalize;check;end;" for k in (1, 2))


def test_a_server_that_never_waits_is_held_back_before_each_sample(mpich):
    counting = """
    #include <mpi.h>
    int votes;
    int MPI_Allreduce(const void *from, void *to, int n, MPI_Datatype t, MPI_Op op, MPI_Comm c) {
        return votes++, PMPI_Allreduce(from, to, n, t, op, c);
    }
    """
    source = """
    import ctypes
    class RunsAhead(Benchmark):
        def client(self, buffer):
            self.ack_recv()
        def server(self, buffer):
            self.ack_send()
        def check(self, buffer):
            assert ctypes.c_int.in_dll(ctypes.CDLL(None), "votes").value >= self.rounds > 99
    """
    run = mpich.run(mpich.write(source), "-E", 0, "-N", 99, env=mpich.preload(counting))
    assert run["mpi.RunsAhead"].status == "ok"


SENDERS = """
    class SendsWhole(_PingPong):
        pass
    class SendsPart(_PingPong):
        def client(self, buffer):
            super().client(buffer[:32])
        def server(self, buffer):
            super().server(buffer[:32])
        def check(self, buffer):
            pass
    class SendsHalved(_PingPong):
        def client(self, buffer):
            self.comm.Send(buffer, self.peer)
        def server(self, buffer):
            self.comm.Recv(buffer, self.peer)
    class SendsOneWay(SendsHalved):
        timing = Timing.FULL
    class SendsNothing(Benchmark):
        collective, timing = True, Timing.FULL
        def client(self, buffer):
            self.comm.Barrier()
"""


def test_there_is_no_bandwidth_for_bytes_that_are_not_sent(own):
    results = results_of(own, "Sends")
    assert len(results) == 5
    short = [r for r in results if any("less than the size" in note for note in r.notes)]
    assert [r.benchmark for r in short] == ["mpi.SendsPart", "mpi.SendsHalved", "mpi.SendsNothing"]
    assert not any("bytes_per_second" in result.metrics for result in short)


def test_sizes_may_be_any_kind_of_number(mpich):
    source = """
    class Sizes(Benchmark):
        size_bounds, param_bounds = Bounds(1e3, 2e3, 2), Bounds(np.int64(1), 1)
        def size_sent(self, size):
            return np.int64(size)
        def client(self, buffer):
            pass
    """
    run = mpich.run(mpich.write(source), "-N", 1)
    assert [tuple(result.params.values()) for result in run.results] == [(1, 1000), (1, 2000)]


CHECKS = "".join(
    f"""
    class Check{number}(_PingPong):
        def check(self, buffer):
            {check}
    """
    for number, check in enumerate(
        [
            "return np.array_equal(buffer, buffer)",
            "expect(buffer * 0, 0)",
            "return np.array_equal(buffer, buffer + 1)",
            "return (buffer == 0).all()",
            "expect(buffer, 0)",
            "expect(buffer, buffer[:8])",
        ]
    )
)


def test_the_everyday_ways_to_write_a_check(own):
    assert [result.status for result in results_of(own, "Check")] == ["ok"] * 2 + ["failed"] * 4


@pytest.mark.parametrize(
    ("method", "statement", "cause"),
    [
        ("client", "self.comm.Send(buffer, self.peer)", "more messages than it received"),
        ("server", "self.ack_send()", "more messages than it received"),
        ("client", "self.parallel(self.send, 2)", 'needs thread_level = "multiple"'),
        ("init", "self.background(self.send, 1)", 'needs thread_level = "multiple"'),
    ],
)
def test_a_mistake_that_would_spoil_later_numbers_ends_the_job(mpich, method, statement, cause):
    source = f"""
    class Bad(Benchmark):
        def send(self, index):
            self.comm.Send(None, MPI.PROC_NULL)
        def client(self, buffer):
            pass
        def {method}(self, buffer):
            {statement}
    """
    bad, later = mpich.run(mpich.write(source), "sendrecv", *ONE_SIZE, status=1).results
    assert cause in bad.reason
    assert (later.cause, later.metrics) == (Cause.NOT_RUN, {})


KERNEL = """
    class Kernel(Benchmark):
        def init(self, buffer):
            self.data = np.arange(256, dtype=np.uint8)
            self.vector(self.data, threads=3)
            expect(self.data, np.sqrt(np.arange(256) ** 2 + 1).astype(np.uint8))
        def client(self, buffer):
            pass
"""


def test_the_vector_kernel(own):
    assert own.stored()["mpi.Kernel"].status == "ok"


def test_every_prototype_matches_mpi_h(mpi):
    require_programs(compiler := f"mpicc.{mpi.family}")
    (mpi.folder / "empty.c").write_text("#include <mpi.h>")
    header = execute(compiler, "-E", "-P", "empty.c", cwd=mpi.folder, check=True).stdout
    source = """
        from gpudyno.comm.replay.recorder import SIGNATURES, mpi_step
        for name, signature in SIGNATURES.items():
            print(name, signature, mpi_step(name, signature, [])[0])
    """
    lines = mpi.script(source).splitlines()
    assert len(lines) > 50
    for name, signature, _ in map(str.split, lines):
        parameters = re.search(rf"\bint MPI_{name}\s*\((.*?)\)", header, re.DOTALL)[1].split(",")
        assert "".join(map(letter, parameters)) == signature, name


def letter(parameter):
    if "*" in parameter or "[" in parameter:
        return "p"
    kind = parameter.split()[0]
    handles = dict.fromkeys(["MPI_Comm", "MPI_Datatype", "MPI_Op", "MPI_Win", "MPI_Group"], "h")
    return {"int": "i", "MPI_Aint": "a", **handles}[kind]


@pytest.mark.parametrize(
    "call",
    [
        "self.comm.Send(buffer, 99)",
        "self.parallel(self.send, 2)",
        "[self.send(index == 10) for index in range(20)]",
    ],
)
def test_an_error_code_ends_the_job(mpich, call):
    source = f"""
    class Bad(Benchmark):
        thread_level = "multiple"
        def send(self, index):
            self.comm.Send([None, 0, MPI.BYTE], 99 if index else MPI.PROC_NULL)
        def client(self, buffer):
            {call}
    """
    reason = mpich.run(mpich.write(source), *ONE_SIZE, status=1)["mpi.Bad"].reason
    assert "MPI_Send failed: Invalid rank" in reason
