"""A host's NUMA nodes and GPUs, as tables."""

from collections.abc import Iterator

from gpudyno.output.table import Table, tidy_table
from gpudyno.results.model import Gpu, Host, Link, NumaNode
from gpudyno.topology.sysfs import list_text


def host_tables(host: Host) -> Iterator[Table]:
    if host.numa_nodes:
        yield tidy_table(
            f"NUMA nodes of {host.name}", (_node_row(host, n) for n in host.numa_nodes)
        )
    if host.gpus:
        yield tidy_table(f"GPUs of {host.name}", map(_gpu_row, host.gpus))


def _node_row(host: Host, node: NumaNode) -> dict[str, str]:
    """What the job may use shows only where that is not everything."""
    every_cpu = {cpu for other in host.numa_nodes for cpu in other.cpus}
    is_limited = bool(host.allowed_cpus) and set(host.allowed_cpus) != every_cpu
    allowed = list_text(set(node.cpus).intersection(host.allowed_cpus)) or "none"
    notes = [f"memory of GPU {node.memory_of_gpu}"] if node.memory_of_gpu else []
    if node.memory_bytes and host.allowed_nodes and node.id not in host.allowed_nodes:
        notes.append("memory not allowed")
    return {
        "Node": str(node.id),
        "CPUs": list_text(node.cpus) or "none",
        "Allowed CPUs": allowed if is_limited else "",
        "Memory": f"{node.memory_bytes / 2**30:.1f} GiB" if node.memory_bytes else "none",
        "Distances": " ".join(map(str, node.distances)) if len(node.distances) > 1 else "",
        "Notes": ", ".join(notes),
    }


def _gpu_row(gpu: Gpu) -> dict[str, str]:
    link = gpu.link or Link()
    return {
        "GPU": "" if gpu.number is None else str(gpu.number),
        "Seen as": "hidden" if gpu.index is None else f"gpu:{gpu.index}",
        "Name": gpu.name,
        "PCI": gpu.pci or "",
        "Node": "unknown" if gpu.numa_node is None else str(gpu.numa_node),
        "Link": _link_text(link.speed, link.width) or "unknown",
        "Best link": _link_text(link.max_speed, link.max_width),
    }


def _link_text(speed: float | None, width: int | None) -> str:
    speed_text = f"{speed / 1e9:g} GT/s" if speed else ""
    return f"{speed_text} x{width}".lstrip() if width else speed_text
