"""Host memory on a chosen NUMA node, with a check of where it really is."""

import mmap
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from gpudyno.errors import Cause, MeasurementError
from gpudyno.topology import numa
from gpudyno.topology.machine import Machine

_HUGE_PAGE = 2 << 20


class PlacementError(MeasurementError):
    """The node cannot have the pages, so a figure for it would be another node's."""

    cause = Cause.UNSUPPORTED


class HostPages:
    """An array on one NUMA node. If its place could not be checked, `unverified` says why."""

    def __init__(self, machine: Machine, size: int, node: int, cpus: Collection[int]) -> None:
        # Past a bound node's memory or the job's limit, the kernel kills instead of failing.
        if size > 0.9 * (spare := machine.spare_bytes(node)):
            raise PlacementError(
                f"node {node} has no room for {size:,} bytes: {spare:,} are free to this job",
                Cause.OUT_OF_MEMORY,
            )
        length = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        mapping = mmap.mmap(-1, length + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        whole = np.frombuffer(mapping, np.uint8)
        start = _HUGE_PAGE - whole.ctypes.data % _HUGE_PAGE
        self.array: NDArray[np.uint8] = whole[start : start + size]
        self.node, self.unverified = node, ""
        # The advice also makes it a mapping of its own, whose pages Linux counts separately.
        mapping.madvise(mmap.MADV_DONTFORK, start, length)
        with suppress(OSError):  # a kernel without huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE, start, length)
        self._has_choice = sum(bool(n.memory_bytes) for n in machine.nodes.values()) > 1
        with suppress(OSError):  # the first touch then places them, as the check will show
            numa.bind_pages(self.array.ctypes.data, length, node)
        with numa.on_cpus(cpus):
            self.array[:: mmap.PAGESIZE] = 1
        self.check()

    def check(self) -> None:
        """Refuse pages that are elsewhere. Linux may move those that it did not let us bind."""
        try:
            counts = numa.page_nodes(self.array.ctypes.data, self.array.nbytes)
        except OSError as error:
            self.unverified = str(error.strerror) if self._has_choice else ""
            return
        if strays := counts.total() - counts[self.node]:
            raise PlacementError(
                f"{strays:,} of {counts.total():,} pages could not be put on node {self.node}"
            )
