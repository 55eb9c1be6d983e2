"""Triton: gpudyno run examples/with_triton.py"""

import torch
import triton
import triton.language as tl

import gpudyno


@triton.jit
def add_kernel(x, y, out, n, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    inside = at < n
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


@gpudyno.benchmark(block=[128, 1024], n=gpudyno.pow2([20, 24]))
def add(state, block, n):
    x, y, out = (torch.rand(n, device="cuda") for _ in range(3))
    state.throughput(items=n, bytes=3 * x.nbytes)
    state.measure(lambda: add_kernel[(triton.cdiv(n, block),)](x, y, out, n, block))
    torch.testing.assert_close(out, x + y)  # a wrong answer fails the case
