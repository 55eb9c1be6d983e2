"""A machine's NUMA nodes, cores and GPUs: this one's, or a recording's."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path

from gpudyno.errors import UsageError
from gpudyno.topology.cpuset import live_cpuset, memory_left, recorded_cpuset
from gpudyno.topology.gpus import PciGpu, find_gpus
from gpudyno.topology.sysfs import number, parse_list, read, read_set

LIVE = Path("/")

_CPUS = "sys/devices/system/cpu"
_NODES = "sys/devices/system/node"
_UNKNOWN_DISTANCE = 255


@dataclass(frozen=True)
class Node:
    """A NUMA node, with those of its CPUs that are online."""

    id: int
    cpus: frozenset[int]
    memory_bytes: int
    distances: dict[int, int]

    def distance_to(self, other: int | None) -> int:
        if other is None:
            return _UNKNOWN_DISTANCE
        return 0 if other == self.id else self.distances.get(other, _UNKNOWN_DISTANCE)


@dataclass(frozen=True)
class Machine:
    root: Path
    nodes: dict[int, Node]
    gpus: list[PciGpu]
    cpus: frozenset[int]
    allowed_cpus: frozenset[int]
    allowed_nodes: frozenset[int]  # for memory

    @cached_property
    def memory_nodes(self) -> list[int]:
        """The nodes on which the job may have host memory. A GPU's own memory does not count."""
        # The driver names one node for a GPU. Its MIG slices have more, none with normal memory.
        normal = parse_list(read(self.root / _NODES / "has_normal_memory"))
        of_gpus = {gpu.memory_node for gpu in self.gpus}
        coherent = bool(of_gpus - {None})
        return [
            node.id
            for node in self.nodes.values()
            if node.memory_bytes and node.id in self.allowed_nodes - of_gpus
            if node.cpus or not coherent or node.id in normal
        ]

    def nodes_of(self, cpus: Iterable[int]) -> list[int]:
        wanted = set(cpus)
        return [node.id for node in self.nodes.values() if node.cpus & wanted]

    def nearest(self, origins: Iterable[int], candidates: Iterable[int]) -> list[int]:
        """For each origin, the candidates that are nearest to it, such as itself."""
        chosen, listed = set(), list(candidates)
        for origin in origins:
            distances = {node: self.nodes[origin].distance_to(node) for node in listed}
            chosen |= {node for node in listed if distances[node] == min(distances.values())}
        return sorted(chosen)

    def distance(self, cpus: frozenset[int], others: frozenset[int]) -> int:
        """The NUMA distance between the nearest nodes of two sets of CPUs."""
        pairs = product(self.nodes_of(cpus), self.nodes_of(others))
        return min(self.nodes[one].distance_to(other) for one, other in pairs)

    def cpus_near(self, gpu: PciGpu) -> frozenset[int]:
        """The CPUs that the firmware reports as near this GPU, or all if it reports none."""
        if gpu.node is None:
            return gpu.local_cpus & self.cpus or self.cpus
        nodes = self.nearest([gpu.node], self.nodes_of(self.cpus))
        return frozenset().union(*(self.nodes[node].cpus for node in nodes))

    def within(self, allowed: frozenset[int], wanted: frozenset[int]) -> frozenset[int]:
        """The wanted CPUs that are allowed, or else the allowed ones of the nearest nodes."""
        nodes = self.nearest(self.nodes_of(wanted), self.nodes_of(allowed))
        near = frozenset().union(*(self.nodes[node].cpus for node in nodes))
        return wanted & allowed or near & allowed or allowed

    def memory_near(self, cpus: Iterable[int]) -> list[int]:
        return self.nearest(self.nodes_of(cpus), self.memory_nodes)

    def cores(self, cpus: frozenset[int]) -> list[frozenset[int]]:
        """The CPUs, with the hardware threads of a core together, node by node."""
        cores, left = [], set(cpus)
        for cpu in [cpu for node in self.nodes.values() for cpu in sorted(node.cpus & cpus)]:
            if cpu in left:
                folder = self.root / _CPUS / f"cpu{cpu}/topology"
                siblings = read_set(folder, "thread_siblings_list", "thread_siblings")
                cores.append(siblings & left | {cpu})
                left -= cores[-1]
        return cores

    def cache_bytes(self, cpus: Iterable[int]) -> int:
        """The size of all the last-level caches that these CPUs use."""
        sizes = {}
        for cpu in cpus:
            for folder in sorted((self.root / _CPUS).glob(f"cpu{cpu}/cache/index*"))[-1:]:
                kibibytes = number(read(folder / "size").removesuffix("K")) or 0
                sizes[read(folder / "shared_cpu_list")] = kibibytes << 10
        return sum(sizes.values())

    def rated_bandwidth(self, cpu_node: int, memory_node: int) -> float:
        """The firmware's figure in bytes a second, half read and half written. 0 is unknown.

        Linux gives it only for the CPUs that are nearest to the memory.
        """
        folder = self.root / _NODES / f"node{memory_node}/access1/initiators"
        rates = [number(read(folder / f"{way}_bandwidth")) or 0 for way in ("read", "write")]
        if not (all(rates) and (folder / f"node{cpu_node}").exists()):
            return 0.0
        return 2 / sum(1 / (mebibytes << 20) for mebibytes in rates)

    def spare_bytes(self, node: int) -> int:
        """What the node could give the job now, by dropping cached files too."""
        sizes = _meminfo(self.root, node)
        free = sum(sizes.get(name, 0) for name in ("MemFree", "Active(file)", "Inactive(file)"))
        return min([free, *memory_left(self.root)])


@cache
def this_machine() -> Machine:
    """Read once in a process."""
    return _read_machine(LIVE)


def machine_at(root: Path | None) -> Machine:
    """The machine whose `sys` and `proc` are in that folder, or this one."""
    if root is None or os.path.realpath(root) == str(LIVE):
        return this_machine()
    try:
        machine = _read_machine(root)
        _ = machine.cores(machine.cpus), machine.memory_nodes  # their files are read on demand
    except ValueError as error:
        raise UsageError(f"{root} holds a file that Linux did not write: {error}") from None
    if not machine.cpus:
        raise UsageError(f"{root} is no recorded machine: it has no CPU in {_CPUS} or {_NODES}")
    return machine


def _read_machine(root: Path) -> Machine:
    # The lists of nodes that are online or have memory are absent or wrong on some kernels.
    ids = sorted(int(folder.name[4:]) for folder in (root / _NODES).glob("node[0-9]*"))
    listed = {id: read_set(root / _NODES / f"node{id}", "cpulist", "cpumap") for id in ids}
    in_nodes = frozenset().union(*listed.values())
    cpus = _online_cpus(root, in_nodes)
    if root == LIVE:
        cpus |= os.sched_getaffinity(0)  # a container may hide or renumber those
    if not in_nodes:  # a kernel without NUMA
        listed = {0: cpus}
    else:
        for cpu in cpus - in_nodes:
            id = _unlisted_node(root, cpu, ids)
            listed[id] = listed.get(id, frozenset()) | {cpu}
    nodes = {
        id: Node(
            id,
            listed[id] & cpus,
            _meminfo(root, id).get("MemTotal", 0),
            _distances(root, id, ids, sorted(listed)),
        )
        for id in sorted(listed)
    }
    cpuset = live_cpuset(cpus) if root == LIVE else recorded_cpuset(root)
    return Machine(
        root=root,
        nodes=nodes,
        gpus=[replace(gpu, node=_reported_node(gpu, nodes)) for gpu in find_gpus(root)],
        cpus=cpus,
        allowed_cpus=cpuset.cpus & cpus or cpus,
        allowed_nodes=cpuset.nodes.intersection(nodes) or frozenset(nodes),
    )


def _online_cpus(root: Path, in_nodes: frozenset[int]) -> frozenset[int]:
    """The CPUs that are online. Old kernels have no list, but a file for each CPU."""
    if online := parse_list(read(root / _CPUS / "online")):
        return online
    present = in_nodes | {int(folder.name[3:]) for folder in (root / _CPUS).glob("cpu[0-9]*")}
    return frozenset(cpu for cpu in present if read(root / _CPUS / f"cpu{cpu}/online") != "0")


def _unlisted_node(root: Path, cpu: int, ids: list[int]) -> int:
    """The node of a CPU that none lists, as when its node has no memory and so is offline."""
    linked = (int(link.name[4:]) for link in (root / _CPUS).glob(f"cpu{cpu}/node[0-9]*"))
    return next(linked, min(set(range(len(ids) + 1)) - set(ids)))


def _reported_node(gpu: PciGpu, nodes: dict[int, Node]) -> int | None:
    """The device's own word, else the one node of several that has its local CPUs."""
    if gpu.node in nodes:
        return gpu.node
    local = [node for node in nodes.values() if node.cpus & gpu.local_cpus]
    is_a_choice = sum(bool(node.cpus) for node in nodes.values()) > 1
    return local[0].id if len(local) == 1 and is_a_choice else None


def _distances(root: Path, node: int, online: list[int], every: list[int]) -> dict[int, int]:
    distances = read(root / _NODES / f"node{node}/distance").split()
    ids = every if len(distances) == len(every) else online
    return dict(zip(ids, map(int, distances), strict=False))


def _meminfo(root: Path, node: int) -> dict[str, int]:
    is_numa = any((root / _NODES).glob("node*/meminfo"))
    text = read(root / _NODES / f"node{node}/meminfo" if is_numa else root / "proc/meminfo")
    return {name: int(size) << 10 for name, size in re.findall(r"(\S+): +([0-9]+) kB", text)}
