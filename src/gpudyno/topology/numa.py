"""Binding a thread and its memory, and seeing where pages really are. It needs no libnuma."""

import ctypes
import errno
import mmap
import os
import platform
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

from gpudyno.topology.sysfs import list_text, mask_of

_CALLS = {
    "x86_64": {"mbind": 237, "set_mempolicy": 238, "get_mempolicy": 239, "move_pages": 279},
    "aarch64": {"mbind": 235, "set_mempolicy": 237, "get_mempolicy": 236, "move_pages": 239},
}
_MASK_BITS = 1024  # the most nodes that Linux can have
_Mask = ctypes.c_uint8 * (_MASK_BITS // 8)


class Policy(IntEnum):
    """A memory policy, by Linux's name and number."""

    PREFERRED = 1
    BIND = 2
    LOCAL = 4


def bind_cpus(cpus: Collection[int]) -> None:
    """Bind this thread. Linux narrows a partly forbidden set in silence, so it is read back."""
    os.sched_setaffinity(0, cpus)
    if (granted := os.sched_getaffinity(0)) != set(cpus):
        raise OSError(errno.EINVAL, f"the kernel granted only {list_text(granted)}")


@contextmanager
def on_cpus(cpus: Collection[int]) -> Iterator[None]:
    """Bind this thread for the block."""
    before = os.sched_getaffinity(0)
    try:
        bind_cpus(cpus)
        yield
    finally:
        os.sched_setaffinity(0, before)


def set_policy(policy: Policy, nodes: Collection[int]) -> None:
    """Set the policy of this thread's later pages, which lasts across exec, and verify it."""
    _call("set_mempolicy", policy, _mask(nodes), _MASK_BITS + 1)
    mode, mask = ctypes.c_int(), _Mask()
    _call("get_mempolicy", ctypes.byref(mode), mask, _MASK_BITS + 1, 0, 0)
    if (mode.value, bytes(mask)) != (policy, bytes(_mask(nodes))):
        raise OSError(errno.EINVAL, "the kernel set another policy")


def bind_pages(address: int, size: int, node: int) -> None:
    """Have the pages of a mapping that is not yet touched come from the node."""
    _call("mbind", address, size, Policy.BIND, _mask([node]), _MASK_BITS + 1, 0)


def page_nodes(address: int, size: int) -> Counter[int]:
    """How many of the pages are on each node. A negative one is the error of an absent page."""
    import numpy as np

    pages = np.arange(address, address + size, mmap.PAGESIZE, dtype=np.uintp)
    status = np.empty(len(pages), np.intc)
    try:
        _call("move_pages", 0, len(pages), pages.ctypes.data, 0, status.ctypes.data, 0)
    except OSError:
        # Container runtimes forbid that call by default, and leave this file readable.
        if mapped := _mapped_nodes(address, len(pages)):
            return mapped
        raise
    nodes, counts = np.unique(status, return_counts=True)
    return Counter(dict(zip(nodes.tolist(), counts.tolist(), strict=True)))


def _mapped_nodes(address: int, pages: int) -> Counter[int] | None:
    """The counts of the mapping that starts there, if it has just these pages."""
    path = Path("/proc/self/numa_maps")
    for start, *fields in map(str.split, path.read_text(errors="replace").splitlines()):
        if int(start, 16) == address:
            pairs = (field[1:].split("=") for field in fields if field.startswith("N"))
            counts = Counter({int(node): int(count) for node, count in pairs})
            return counts if counts.total() == pages else None
    return None


def _mask(nodes: Collection[int]) -> "ctypes.Array[ctypes.c_uint8]":
    return _Mask(*mask_of(nodes).to_bytes(_MASK_BITS // 8, "little"))


def _call(name: str, *arguments: object) -> None:
    if platform.machine() not in _CALLS:
        raise OSError(errno.ENOSYS, f"{name} is not known on {platform.machine()}")
    numbered = (_CALLS[platform.machine()][name], *arguments)
    words = [ctypes.c_ulong(a) if isinstance(a, int) else a for a in numbered]
    if ctypes.CDLL(None, use_errno=True).syscall(*words) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
