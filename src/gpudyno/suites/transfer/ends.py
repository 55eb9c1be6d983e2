"""The two ends of a copy, and the kernels that make and check their data."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gpudyno.devices.cuda.driver import Kernel
from gpudyno.devices.cuda.memory import DeviceBuffer, PinnedArray, Stream, gpu_of
from gpudyno.devices.cuda.modules import load_kernel
from gpudyno.topology.pages import HostPages

THREADS = 256


@dataclass(frozen=True)
class End:
    """The copy engine reaches it at `address`, and the kernels of `gpu` at `mapped`."""

    name: str
    gpu: str
    address: int
    mapped: int
    pages: HostPages | None = None
    is_pageable: bool = False  # then `mapped` is a stand-in on the GPU

    def apply(self, stream: Stream, name: str, size: int, *arguments: int) -> None:
        """Queue one of the kernels that take the data and its size."""
        if self.is_pageable:
            stream.copy(self.mapped, self.address, size)
        blocks = 8 * (stream.device.gpu.sm_count or 1)
        stream.launch(kernel(self.gpu, name, blocks), self.mapped, size, *arguments)
        if self.is_pageable:
            stream.copy(self.address, self.mapped, size)


def device_end(stack: ExitStack, gpu: str, size: int) -> End:
    address = stack.enter_context(DeviceBuffer(gpu, size)).address
    return End(gpu, gpu, address, address)


def host_end(stack: ExitStack, gpu: str, pages: HostPages, *, pinned: bool = True) -> End:
    array = pages.array
    mapped = PinnedArray(gpu, array) if pinned else DeviceBuffer(gpu, array.nbytes)
    stack.push(mapped)
    pages.check()  # pinning may move them
    return End("the host", gpu, array.ctypes.data, mapped.address, pages, not pinned)


def kernel(gpu: str, name: str, blocks: int, threads: int = THREADS) -> Kernel:
    source = Path(__file__).with_name("kernels.cu")
    return load_kernel(gpu_of(gpu), source, f"gpudyno_{name}", blocks=blocks, threads=threads)
