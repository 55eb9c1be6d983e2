"""The kernels that make and check the data, against NumPy's arithmetic."""

import ctypes

import numpy as np
import pytest

from gpudyno.suites.nccl.collectives import COLLECTIVES, DTYPES, OPS

from rigs.fake_cuda.fake_nccl import array, combine

COUNT = 200


@pytest.mark.parametrize("ranks", [1, 3, 16, 17, 250])
@pytest.mark.parametrize("op", OPS)
def test_any_order_of_reduction_passes_and_a_fault_does_not(host_kernels, op, ranks):
    kernels, random = ctypes.CDLL(host_kernels), np.random.default_rng(0)

    def launch(name, data, *arguments):
        kernels[f"gpudyno_nccl_{name}"](
            *map(ctypes.c_uint64, [data.ctypes.data, COUNT, *arguments])
        )

    def wrong_elements(output):
        faults = np.zeros(1, np.uint64)
        launch("check", output, 5, 0, packed, 1, faults.ctypes.data)
        return faults[0]

    for dtype in DTYPES.values():
        packed, memory = dtype.packed(op, ranks), np.zeros((ranks, 8 * COUNT), np.uint8)
        for rank, row in enumerate(memory):
            launch("fill", row, 5, rank, packed)
        inputs = [
            array(memory[rank].ctypes.data, COUNT, dtype.code) for rank in random.permutation(ranks)
        ]
        output = combine(inputs, dtype.code, OPS[op]).copy()
        assert wrong_elements(output) == 0
        assert wrong_elements(output) == COUNT  # a call that does nothing cannot pass
        if ranks > 1 and op == "sum":
            assert wrong_elements(combine(inputs[1:], dtype.code, OPS[op]).copy()) > 0


@pytest.mark.parametrize(
    ("name", "size", "factor"),
    [
        ("all_reduce", 1000, 4 / 3),
        *((name, 960, 2 / 3) for name in ("all_gather", "reduce_scatter", "alltoall")),
        *((name, 960, 2 / 3) for name in ("gather", "scatter")),
        *((name, 1000, 1) for name in ("broadcast", "reduce", "sendrecv")),
    ],
)
def test_sizes_and_factors_are_those_of_nccl_tests(name, size, factor):
    collective = COLLECTIVES[name]
    assert collective.rounded(1003, DTYPES["float32"], 3) == size
    assert collective.bus_factor(3) == pytest.approx(factor)
