"""Where the parts run that do not run once on each GPU. Each function is given the GPUs to test."""

from collections.abc import Iterator
from contextlib import suppress

from gpudyno.engine.axes import Case
from gpudyno.suites.transfer.host import default_size
from gpudyno.suites.transfer.sites import cpu_nodes, site_of
from gpudyno.topology.machine import this_machine
from gpudyno.topology.pages import PlacementError


def numa_nodes(_: list[str]) -> Iterator[tuple[str, Case]]:
    """Each NUMA node's cores, on their nearest memory."""
    for node in cpu_nodes():
        case: Case = {"memory_node": node, "cpu_node": node, "size": default_size(), "threads": 0}
        with suppress(PlacementError):  # the case is then skipped, with the reason
            site = site_of(node)
            case["memory_node"] = site.memory_node
            case["threads"] = len(this_machine().cores(site.cpus))
        yield "cpu", case


def cpu_without_gpus(gpus: list[str]) -> list[tuple[str, Case]]:
    """The CPU, where there is no GPU to test."""
    return [] if gpus else [("cpu", {})]


def ring(gpus: list[str]) -> Iterator[tuple[str, Case]]:
    """Each GPU with the next as its peer, so that each sends and receives once."""
    for gpu, peer in zip(gpus, [*gpus[1:], *gpus[:1]], strict=True):
        if gpu != peer:
            yield gpu, {"peer": int(peer.removeprefix("gpu:"))}
