"""The CPUs and memory that the job may use. A launcher may have bound us to fewer."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpudyno.topology.sysfs import number, parse_list, read, read_fields


class Cpuset(NamedTuple):
    """The CPUs and memory nodes of a job. A set is empty if it is unknown."""

    cpus: frozenset[int]
    nodes: frozenset[int]


def live_cpuset(online: frozenset[int]) -> Cpuset:
    """What the kernel grants a thread that asks for every CPU, wherever cgroups are mounted."""
    granted = os.sched_getaffinity(0)

    def ask() -> None:
        with suppress(OSError):
            os.sched_setaffinity(0, online)
            granted.update(os.sched_getaffinity(0))

    thread = threading.Thread(target=ask)
    thread.start()
    thread.join()
    return Cpuset(frozenset(granted), _status(Path("/")).nodes)


def recorded_cpuset(root: Path) -> Cpuset:
    """A recorded machine's cpuset, from its cgroup files or else from the process's status."""
    folders = _groups(root, "cpuset", read(root / "proc/self/cpuset"))

    def limit(kind: str) -> frozenset[int]:
        # A mount of the cpuset file system, or with the option noprefix, has the short names.
        short = [f"{kind}.effective", f"effective_{kind}", kind]
        names = [f"cpuset.{name}" for name in short] + short
        texts = (read(folder / name) for folder in folders for name in names)
        return parse_list(next(filter(None, texts), ""))

    status = _status(root)
    return Cpuset(limit("cpus") or status.cpus, limit("mems") or status.nodes)


def free_memory() -> int:
    """The bytes that this process can still take, on all nodes together."""
    available = read_fields(Path("/proc/meminfo"))["MemAvailable"]
    return min([int(available.split()[0]) * 1024, *memory_left(Path("/"))])


def memory_left(root: Path) -> Iterator[int]:
    """The bytes under each of the job's memory limits. Cached files can go, so they are free."""
    for folder in _groups(root, "memory"):
        limit = number(read(folder / "memory.max") or read(folder / "memory.limit_in_bytes"))
        if limit is not None:
            used = number(read(folder / "memory.current") or read(folder / "memory.usage_in_bytes"))
            sizes = dict(map(str.split, read(folder / "memory.stat").splitlines()))
            names = "active_file", "inactive_file"
            cached = sum(int(sizes.get(f"total_{name}", sizes.get(name, 0))) for name in names)
            yield max(limit - (used or 0) + cached, 0)


def _groups(root: Path, controller: str, known: str = "") -> list[Path]:
    """The folders that this process's group may have, and then those of the groups above it."""
    mounts = [line.split() for line in read(root / "proc/mounts").splitlines()]
    bases = [
        base
        for _, base, kind, options, *_ in (mount for mount in mounts if len(mount) > 3)
        if kind in ("cgroup2", controller) or controller in options.split(",")
    ]
    groups = [line.split(":", 2) for line in read(root / "proc/self/cgroup").splitlines()]
    paths = [g[2] for g in groups if g[2:] and (not g[1] or controller in g[1].split(","))]
    own = Path(known or next(iter(paths), "/"))
    # A container sees its own group at the top of the mount.
    return [
        root / base.lstrip("/") / str(group).lstrip("/")
        for group in (own, *own.parents)
        for base in bases or ["/sys/fs/cgroup"]
    ]


def _status(root: Path) -> Cpuset:
    fields = read_fields(root / "proc/self/status")
    return Cpuset(*(parse_list(fields.get(f"{k}_allowed_list", "")) for k in ("Cpus", "Mems")))
