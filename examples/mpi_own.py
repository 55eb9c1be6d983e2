"""Two MPI benchmarks of one's own: gpudyno mpi examples/mpi_own.py -E 64K"""

from mpi4py import MPI

from gpudyno.mpi import Amounts, Benchmark, Bounds, Timing, expect, pattern, zeros


class Synchronous(Benchmark):
    """Ping-pong with sends that wait for their receive."""

    def client(self, buffer):
        self.comm.Ssend(buffer, self.peer)
        self.comm.Recv(buffer, self.peer)

    def server(self, buffer):
        self.comm.Recv(buffer, self.peer)
        self.comm.Ssend(buffer, self.peer)

    def check(self, buffer):
        expect(buffer, pattern(min(self.rank, self.peer), len(buffer)))


class Halo(Benchmark):
    """Each rank of a ring swaps a halo with both neighbours, and computes meanwhile."""

    collective = True
    timing = Timing.MAX
    overlap = True
    size_bounds = Bounds(1024, 2**20, multiplier=4)
    param_label, param_bounds = "compute_us", Bounds(0, 100, increment=50)

    def init(self, buffer):
        self.neighbours = [(self.rank + step) % self.size for step in (-1, 1)]
        self.halos = [zeros(len(buffer)) for _ in self.neighbours]

    def client(self, buffer):
        requests = [self.comm.Irecv(self.halos[i], n) for i, n in enumerate(self.neighbours)]
        requests += [self.comm.Isend(buffer, n) for n in self.neighbours]
        self.compute(self.param)
        MPI.Request.Waitall(requests)

    def amounts(self, size):
        return Amounts(bytes=None if self.param else 2 * size)

    def check(self, buffer):
        for halo, neighbour in zip(self.halos, self.neighbours, strict=True):
            expect(halo, pattern(neighbour, len(buffer)))
