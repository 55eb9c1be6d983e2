"""Numba-CUDA: gpudyno run examples/with_numba.py"""

import numpy as np
from numba import cuda

import gpudyno


@cuda.jit
def axpy_kernel(a, x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] += a * x[i]


@gpudyno.benchmark(threads=[128, 512], n=gpudyno.pow2([24]))
def axpy(state, threads, n):
    x, y = (cuda.to_device(np.ones(n, np.float32)) for _ in range(2))
    launch = axpy_kernel[(n + threads - 1) // threads, threads]
    state.throughput(items=n, bytes=3 * x.nbytes, flops=2 * n)
    state.measure(lambda: launch(np.float32(0.5), x, y))
