"""How much the system and the library disturb a computation."""

import numpy as np

from gpudyno.suites.mpi.benchmark import Benchmark, variant
from gpudyno.suites.mpi.data import Bytes, expect
from gpudyno.suites.mpi.families.matching import PendingReceive
from gpudyno.suites.mpi.summary import Timing


class Noise(Benchmark):
    """The vector kernel, with no communication."""

    name = "noise_nocomm"
    timing = Timing.FULL

    def init(self, buffer: Bytes) -> None:
        super().init(buffer)
        buffer[:] = 0  # the only value that the kernel changes

    def client(self, buffer: Bytes) -> None:
        self.vector(buffer, 1 if self.thread_level == "single" else self.cpu_count)

    server = client

    def check(self, buffer: Bytes) -> None:
        expect(buffer, np.ones_like(buffer))


NOISE: list[type[Benchmark]] = [
    Noise,
    variant(
        "noise_omp_nocomm",
        "The vector kernel on all of the rank's CPUs.",
        Noise,
        thread_level="funneled",
    ),
    variant(
        "noise_posted_recv", "The vector kernel, with a receive pending.", PendingReceive, Noise
    ),
]
