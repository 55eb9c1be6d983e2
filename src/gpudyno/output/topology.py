"""A host's NUMA nodes and GPUs, as rows of text."""

from gpudyno.results.model import Gpu, Host, Link, NumaNode
from gpudyno.topology.sysfs import list_text

NODE_HEADER = ["Node", "CPUs", "Allowed CPUs", "Memory", "Distances", "Notes"]
GPU_HEADER = ["GPU", "Seen as", "Name", "PCI", "Node", "Link", "Best link"]


def node_row(host: Host, node: NumaNode) -> list[str]:
    """What the job may use shows only where that is not everything."""
    every_cpu = {cpu for other in host.numa_nodes for cpu in other.cpus}
    is_limited = bool(host.allowed_cpus) and set(host.allowed_cpus) != every_cpu
    allowed = list_text(set(node.cpus).intersection(host.allowed_cpus)) or "none"
    forbidden = node.memory_bytes and host.allowed_nodes and node.id not in host.allowed_nodes
    notes = [
        *([f"memory of GPU {node.memory_of_gpu}"] if node.memory_of_gpu else []),
        *(["memory not allowed"] if forbidden else []),
    ]
    return [
        str(node.id),
        list_text(node.cpus) or "none",
        allowed if is_limited else "",
        f"{node.memory_bytes / 2**30:.1f} GiB" if node.memory_bytes else "none",
        " ".join(map(str, node.distances)) if len(node.distances) > 1 else "",
        ", ".join(notes),
    ]


def gpu_row(gpu: Gpu) -> list[str]:
    link = gpu.link or Link()
    return [
        "" if gpu.number is None else str(gpu.number),
        "hidden" if gpu.index is None else f"gpu:{gpu.index}",
        gpu.name,
        gpu.pci or "",
        "unknown" if gpu.numa_node is None else str(gpu.numa_node),
        _link_text(link.speed, link.width) or "unknown",
        _link_text(link.max_speed, link.max_width),
    ]


def _link_text(speed: float | None, width: int | None) -> str:
    return " ".join(
        [*([f"{speed / 1e9:g} GT/s"] if speed else []), *([f"x{width}"] if width else [])]
    )
