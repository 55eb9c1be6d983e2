"""Launching the hashing kernel on rows in a GPU's memory."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gpudyno.devices.cuda.device import CudaDevice
from gpudyno.devices.cuda.driver import check, cu
from gpudyno.devices.cuda.modules import load_kernel
from gpudyno.suites.hashing.launch import Launch, Limits

SOURCE = Path(__file__).with_name("rows.cu")


class Rows(NamedTuple):
    """`length` rows of `size` bytes, each `stride` bytes after the one before."""

    address: int
    stride: int
    length: int
    size: int


def hasher(device: CudaDevice, launch: Launch, rows: Rows, out: int) -> Callable[[Any], None]:
    """A function that queues the hashing on a stream of the device."""
    kernel = load_kernel(
        device,
        SOURCE,
        "gpudyno_hash_rows",
        launch.options,
        blocks=launch.blocks(rows.length),
        threads=launch.threads,
        shared_bytes=launch.shared_bytes,
    )

    def queue(stream: Any) -> None:
        with device.selected():
            kernel(stream, *rows, out)

    return queue


def limits_of(*devices: CudaDevice) -> Limits:
    """The limits that a launch must suit to run on all of them."""
    shared = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    return Limits(
        min(int(check(cu.cuDeviceGetAttribute(shared, device.index))) for device in devices),
        max(device.gpu.peak_bytes_per_second or math.inf for device in devices),
    )
