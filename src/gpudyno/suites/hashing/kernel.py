"""Launching the hashing kernel on rows in a GPU's memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gpudyno.devices.cuda.device import CudaDevice
from gpudyno.devices.cuda.driver import check, cu
from gpudyno.devices.cuda.modules import load_kernel
from gpudyno.suites.hashing.launch import Launch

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


def most_shared_bytes(device: CudaDevice) -> int:
    """The most shared memory that one block may have."""
    limit = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    return int(check(cu.cuDeviceGetAttribute(limit, device.index)))
