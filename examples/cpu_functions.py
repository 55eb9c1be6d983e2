"""Plain CPU functions: gpudyno run examples/cpu_functions.py"""

import numpy as np

import gpudyno


@gpudyno.benchmark(n=gpudyno.pow2([12, 16, 20]), dtype=["float32", "float64"], device="cpu")
def scale(state, n, dtype):
    x, y = np.ones(n, dtype), np.empty(n, dtype)
    state.throughput(items=n, bytes=2 * x.nbytes, flops=n)
    state.measure(lambda: np.multiply(x, 2, out=y))


@gpudyno.benchmark(n=[1_000, 100_000], device="cpu")
def sort(state, n):
    shuffled = np.random.default_rng(0).random(n)
    x = shuffled.copy()
    state.throughput(items=n)
    state.measure(x.sort, setup=lambda: np.copyto(x, shuffled))  # or it would sort sorted data
