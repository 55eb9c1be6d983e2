"""Memory, streams and events on any GPU. Each frees itself at the end of its `with`.

A GPU is given as `state.device` gives it: `gpu:N`.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpudyno.devices.cuda.device import CudaDevice
from gpudyno.devices.cuda.driver import Kernel, check, cu
from gpudyno.errors import Cause, MeasurementError, OutOfMemoryError

Bytes = NDArray[np.uint8]


class NoPeerAccessError(MeasurementError):
    """The message names the two GPUs, and the cause."""

    cause = Cause.UNSUPPORTED


def gpu_of(label: str) -> CudaDevice:
    return CudaDevice(int(label.removeprefix("gpu:")))


def free_bytes(label: str) -> int:
    """What is left of the GPU's memory."""
    with gpu_of(label).selected():
        status, free, _ = cu.cuMemGetInfo()
    return int(check((status, free)))


@contextmanager
def peer_access(label: str, peer: str) -> Iterator[None]:
    """Let the GPU reach the peer's memory within the block. A GPU always reaches its own."""
    device, other = gpu_of(label), gpu_of(peer)
    if device.index == other.index:
        yield
        return
    refusal = f"{label} has no peer access to {peer}"
    if not check(cu.cuDeviceCanAccessPeer(device.index, other.index)):
        raise NoPeerAccessError(f"{refusal}: the driver finds no route between them")
    with other.selected():
        context = check(cu.cuCtxGetCurrent())
    with device.selected():
        (status,) = cu.cuCtxEnablePeerAccess(context, 0)
    if status == cu.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED:
        yield  # whoever enabled it still needs it afterwards
        return
    if status == cu.CUresult.CUDA_ERROR_TOO_MANY_PEERS:
        raise NoPeerAccessError(f"{refusal}: without NVSwitch, a GPU has eight peers at most")
    check((status,))
    try:
        yield
    finally:
        with device.selected():
            cu.cuCtxDisablePeerAccess(context)  # unchecked, as in _Resource


class _Resource:
    def __init__(self, label: str) -> None:
        self.device = gpu_of(label)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.device.selected():
            self._release()  # unchecked: a ruined context has been reported by whoever met it

    def _release(self) -> None:
        raise NotImplementedError

    def _call(self, function: Any, *arguments: object) -> Any:
        with self.device.selected():
            return check(function(*arguments))

    def _allocate(self, size: int, what: str, function: Any, *arguments: object) -> Any:
        with self.device.selected():
            reply = function(*arguments)
        if reply[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise OutOfMemoryError(f"there is no room for {size:,} bytes of {what}")
        return check(reply)


class DeviceBuffer(_Resource):
    """Bytes in a GPU's memory, with no set value."""

    def __init__(self, label: str, size: int) -> None:
        super().__init__(label)
        self.size = size
        self.address = int(self._allocate(size, f"{label}'s memory", cu.cuMemAlloc, max(size, 1)))

    def read(self, offset: int = 0, size: int | None = None) -> Bytes:
        """A copy on the host, once all of the GPU's work is done."""
        data = np.empty(self.size - offset if size is None else size, np.uint8)
        self._move(data.ctypes.data, self._at(offset, data.nbytes), data.nbytes)
        return data

    def write(self, data: NDArray[Any], offset: int = 0) -> None:
        """Copy the array's bytes in, once all of the GPU's work is done, and wait for that."""
        data = np.ascontiguousarray(data)
        self._move(self._at(offset, data.nbytes), data.ctypes.data, data.nbytes)

    def _at(self, offset: int, size: int) -> int:
        if not 0 <= offset <= self.size - size:
            raise IndexError(f"{size} bytes at {offset} are outside a buffer of {self.size}")
        return self.address + offset

    def _move(self, target: int, source: int, size: int) -> None:
        self.device.synchronize()
        self._call(cu.cuMemcpy, target, source, size)
        self.device.synchronize()

    def _release(self) -> None:
        cu.cuMemFree(self.address)


class PinnedBuffer(_Resource):
    """Host memory that every GPU reaches at `address`, and the host through `array`."""

    def __init__(self, label: str, size: int) -> None:
        super().__init__(label)
        flags = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
        self.size = size
        self.address = int(
            self._allocate(size, "pinned memory", cu.cuMemHostAlloc, max(size, 1), flags)
        )
        self.array: Bytes = np.asarray((ctypes.c_uint8 * size).from_address(self.address))

    def _release(self) -> None:
        cu.cuMemFreeHost(self.address)


class PinnedArray(_Resource):
    """An array's own pages, pinned where they are. This GPU's kernels reach them at `address`."""

    def __init__(self, label: str, array: Bytes) -> None:
        super().__init__(label)
        flags = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP
        self.array, self.size, host = array, array.nbytes, array.ctypes.data
        self._allocate(self.size, "pinned memory", cu.cuMemHostRegister, host, self.size, flags)
        self.address = int(self._call(cu.cuMemHostGetDevicePointer, host, 0))

    def _release(self) -> None:
        cu.cuMemHostUnregister(self.array.ctypes.data)


class Event(_Resource):
    """A point in a stream. Only `timed` ones have `seconds_since`."""

    def __init__(self, label: str, *, timed: bool = False) -> None:
        super().__init__(label)
        flags = 0 if timed else cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self.handle = self._call(cu.cuEventCreate, flags)

    def seconds_since(self, earlier: "Event") -> float:
        """Wait for this event, and give the time since an earlier one of the same GPU."""
        self._call(cu.cuEventSynchronize, self.handle)
        return float(self._call(cu.cuEventElapsedTime, earlier.handle, self.handle)) * 1e-3

    def _release(self) -> None:
        cu.cuEventDestroy(self.handle)


class Stream(_Resource):
    """A queue that does not wait for the default stream. `state.measure` takes it as `stream=`."""

    def __init__(self, label: str) -> None:
        super().__init__(label)
        self.handle = self._call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._mark = Event(label)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self.handle)

    def copy(self, target: int, source: int, size: int) -> None:
        """Queue a copy between two addresses: on the host, on this GPU or on another."""
        self._call(cu.cuMemcpyAsync, target, source, size, self.handle)

    def fill(self, target: int, byte: int, size: int) -> None:
        self._call(cu.cuMemsetD8Async, target, byte, size, self.handle)

    def launch(self, kernel: Kernel, *arguments: int) -> None:
        """Queue a kernel that was loaded on this stream's GPU."""
        with self.device.selected():
            kernel(self.handle, *arguments)

    def record(self, event: Event) -> None:
        self._call(cu.cuEventRecord, event.handle, self.handle)

    def wait(self, event: Event) -> None:
        """Hold later work until the event, which may be of another GPU."""
        self._call(cu.cuStreamWaitEvent, self.handle, event.handle, 0)

    def follow(self, other: "Stream") -> None:
        """Hold later work until the other stream, of any GPU, has done what it holds now."""
        other.record(other._mark)
        self.wait(other._mark)

    @contextmanager
    def fork(self, others: Sequence["Stream"]) -> Iterator[None]:
        """What the block queues on the others starts and ends within this stream's time."""
        if others:  # an event that nobody waits for would only add to the time
            self.record(self._mark)
        for other in others:
            other.wait(self._mark)
        yield
        for other in others:
            self.follow(other)

    def synchronize(self) -> None:
        self._call(cu.cuStreamSynchronize, self.handle)

    def _release(self) -> None:
        cu.cuStreamSynchronize(self.handle)
        cu.cuStreamDestroy(self.handle)
        self._mark._release()
