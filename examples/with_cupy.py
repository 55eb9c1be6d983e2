"""CuPy: gpudyno run examples/with_cupy.py"""

import cupy

import gpudyno


@gpudyno.benchmark(n=[2**20, 2**24], dtype=["float16", "float32"])
def scale(state, n, dtype):
    x, y = cupy.random.rand(n).astype(dtype), cupy.empty(n, dtype)
    state.throughput(items=n, bytes=2 * x.nbytes, flops=n)
    state.measure(lambda: cupy.multiply(x, 2, out=y))
