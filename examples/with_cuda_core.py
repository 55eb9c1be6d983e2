"""A CUDA C++ kernel, launched by cuda.core: gpudyno run examples/with_cuda_core.py"""

from pathlib import Path

import numpy as np
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

import gpudyno

gpu = Device()  # the one that -d selected
gpu.set_current()
stream = gpu.create_stream()
source = Path(__file__).with_suffix(".cu").read_text()
module = Program(source, "c++", ProgramOptions(arch=f"sm_{gpu.arch}")).compile("cubin")
kernel = module.get_kernel("copy")


@gpudyno.benchmark(size=gpudyno.pow2([16, 20, 24, 28]), threads=[64, 256])
def copy(state, size, threads):
    origin, target = (gpu.allocate(size, stream=stream) for _ in range(2))
    words = size // 16
    config = LaunchConfig(grid=(words + threads - 1) // threads, block=threads)
    arguments = origin, target, np.uint64(words)
    state.throughput(bytes=2 * size)
    state.measure(lambda: launch(stream, config, kernel, *arguments), stream=stream)
