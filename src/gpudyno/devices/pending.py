"""Waiting for the GPU work that this process has queued, without starting CUDA if it has not."""

import ctypes
import os
import sys


def wait_for_queued_work() -> None:
    """Wait for every NVIDIA GPU in use, under any framework, and for AMD's under PyTorch."""
    torch = sys.modules.get("torch")
    if torch and torch.version.hip and torch.cuda.is_initialized():
        for index in range(torch.cuda.device_count()):
            torch.cuda.synchronize(index)
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return
    # Errors are left to the framework, which meets them on its own next call.
    driver.cuCtxSynchronize()
    count, active = ctypes.c_int(), ctypes.c_int()
    flags, context = ctypes.c_uint(), ctypes.c_void_p()
    driver.cuDeviceGetCount(ctypes.byref(count))
    for index in range(count.value):
        driver.cuDevicePrimaryCtxGetState(index, ctypes.byref(flags), ctypes.byref(active))
        if active.value and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), index):
            driver.cuCtxPushCurrent_v2(context)
            driver.cuCtxSynchronize()
            driver.cuCtxPopCurrent_v2(ctypes.byref(context))
            driver.cuDevicePrimaryCtxRelease_v2(index)
