"""AMD's GPUs and their partitions, in the order in which ROCm numbers them."""

from pathlib import Path
from typing import NamedTuple

from gpudyno.topology.sysfs import number, read


class Agent(NamedTuple):
    """A GPU, or a partition of one. `uuid` is empty where it has none."""

    pci: str
    uuid: str = ""
    device_file: str = "kfd"


def find_agents(root: Path) -> list[Agent | None]:
    """The GPUs in KFD's order, which need not be PCI's. None stands for another job's."""
    folders = (root / "sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    nodes = [_properties(folder) for folder in sorted(folders, key=lambda f: int(f.name))]
    return [_agent(node) if node else None for node in nodes if not node or node.get("simd_count")]


def pci_address(domain: int, location: int) -> str:
    """The socket's address: an MI300's partitions differ in the higher bits, or in the function."""
    return f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"


def _properties(folder: Path) -> dict[str, int]:
    lines = (line.partition(" ") for line in read(folder / "properties").splitlines())
    return {name: number(value) or 0 for name, _, value in lines}


def _agent(node: dict[str, int]) -> Agent:
    unique, minor = node.get("unique_id"), node.get("drm_render_minor")
    return Agent(
        pci_address(node.get("domain", 0), node.get("location_id", 0)),
        f"GPU-{unique:016x}" if unique else "",
        "kfd" if minor is None else f"dri/renderD{minor}",
    )
