"""Checked calls of the CUDA driver."""

import ctypes
from typing import Any

from cuda.bindings import driver as cu

from gpudyno.errors import Cause, MeasurementError

__all__ = ["Kernel", "check", "cu"]

_CAUSES = {
    cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY: Cause.OUT_OF_MEMORY,
    cu.CUresult.CUDA_ERROR_DEVICE_UNAVAILABLE: Cause.DEVICE_UNAVAILABLE,
}


def check(reply: tuple[Any, ...]) -> Any:
    """The value of a driver call, or its error raised."""
    if reply[0]:
        message = f"{reply[0].name}: {cu.cuGetErrorString(reply[0])[1].decode()}"
        raise MeasurementError(message, _CAUSES.get(reply[0]))
    return reply[-1]


class Kernel:
    """A kernel and its launch shape. Every parameter is 64 bits wide: a pointer or a count."""

    def __init__(
        self, module: Any, name: str, *, blocks: int = 1, threads: int = 1, shared_bytes: int = 0
    ) -> None:
        self._function = check(cu.cuModuleGetFunction(module, name.encode()))
        self._shape = (blocks, 1, 1, threads, 1, 1, shared_bytes)
        if shared_bytes:  # a block gets over 48 KiB only on request
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            check(cu.cuFuncSetAttribute(self._function, limit, shared_bytes))
        self._values = (ctypes.c_uint64 * 8)()
        first = ctypes.addressof(self._values)
        self._pointers = (ctypes.c_void_p * 8)(*range(first, first + 64, 8))

    def __call__(self, stream: Any, *arguments: int) -> None:
        self._values[: len(arguments)] = list(arguments)
        parameters = ctypes.addressof(self._pointers)
        check(cu.cuLaunchKernel(self._function, *self._shape, stream, parameters, 0))
