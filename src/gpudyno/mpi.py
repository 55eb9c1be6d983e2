"""What a file for `gpudyno mpi FILE.py` needs. docs/reference/mpi-own.md describes it."""

from gpudyno.suites.mpi.benchmark import Benchmark
from gpudyno.suites.mpi.data import expect, pattern, spread, zeros
from gpudyno.suites.mpi.options import Bounds
from gpudyno.suites.mpi.summary import Amounts, Timing

__all__ = ["Amounts", "Benchmark", "Bounds", "Timing", "expect", "pattern", "spread", "zeros"]
