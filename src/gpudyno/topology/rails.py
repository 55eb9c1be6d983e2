"""Which network ports go with which GPU. Such a pairing, repeated on all nodes, is a rail."""

from collections.abc import Iterable, Sequence

from gpudyno.sequences import grouped
from gpudyno.topology.adapters import Port, gpu_route, share_a_switch, shared_bridges
from gpudyno.topology.machine import Machine
from gpudyno.topology.sysfs import read


class NoRailError(Exception):
    """A rank should keep all adapters. The text says why."""


class Rails:
    """The ports of each GPU. Every rank works out the same for the whole machine."""

    def __init__(self, machine: Machine, ports: Sequence[Port]) -> None:
        self._machine = machine
        self._nodes = {gpu.pci: gpu.node for gpu in machine.gpus}
        self._routes = {pci: gpu_route(machine.root, pci) for pci in self._nodes}
        ports = _without_spare_functions(ports)
        self._usable = [port for port in ports if port.accessible and port.state == "active"]
        if not self._usable:
            raise NoRailError("no port is both active and open to this job")
        main = _main_ports(self._usable)
        self.fabric, self._rate = main[0].fabric, main[0].bits_per_second or 0
        # Ports that are down count as near, or a storage adapter would take a broken rail's place.
        candidates = [port for port in ports if port.fabric == self.fabric]
        self._nearest = {pci: self._nearest_to(pci, candidates) for pci in self._nodes}
        if all(len(near) == len(candidates) for near in self._nearest.values()):
            raise NoRailError(f"no {self.fabric} port is nearer to a GPU than another")
        self._own = self._share_out(main)

    def ports_of(self, gpus: Iterable[str]) -> list[Port]:
        """The ports of the GPUs at these PCI addresses."""
        own: list[Port] = []
        for pci in gpus:
            if not self._own[pci]:
                names = ", ".join(port.name for port in self._nearest[pci])
                raise NoRailError(
                    f"the nearest port ({names}) is down, closed to this job, or of another rate"
                )
            own += self._own[pci]
        return list(dict.fromkeys(own))

    def require_one_network(self) -> None:
        """Refuse unless ranks on different rails are known to reach each other at full speed."""
        taken = {port for own in self._own.values() for port in own}
        if self.fabric != "InfiniBand":
            raise NoRailError(
                f"nothing shows that the {self.fabric} ports of different GPUs reach each other. "
                "If they do, pass --adapters nearest"
            )
        # Separate networks often keep the default prefix, but then tend to repeat local addresses.
        addresses = {read(port.folder / "lid") for port in taken}
        if len(set(map(_subnet, taken))) > 1 or len(addresses) < len(taken):
            raise NoRailError("the GPUs' ports are on different InfiniBand subnets or partitions")
        spare = [
            port.name
            for port in self._usable
            if port not in taken and (port.bits_per_second or 0) >= self._rate
        ]
        on_switches = all(
            share_a_switch(self._routes[pci], port.route)
            for pci, own in self._own.items()
            for port in own
        )
        if spare and not on_switches:
            raise NoRailError(
                f"no rank would use {', '.join(spare)}, and no PCIe switch shows that other "
                "ports are meant for the GPUs"
            )

    def _nearest_to(self, pci: str, ports: Sequence[Port]) -> list[Port]:
        """The ports on the GPU's lowest switch, else its NUMA node, and there its host bridge."""
        route, node = self._routes[pci], self._nodes[pci]

        def distance(port: Port) -> tuple[int, int, int]:
            bridges = shared_bridges(route, port.route)
            switches = bridges if share_a_switch(route, port.route) else 0
            numa = 0 if node is None else self._machine.nodes[node].distance_to(port.node)
            return -switches, numa, -bridges

        least = min(map(distance, ports))
        return [port for port in ports if distance(port) == least]

    def _share_out(self, main: Sequence[Port]) -> dict[str, list[Port]]:
        """GPUs that have the same nearest ports divide them, both in the order of the bus."""
        neighbours = grouped(
            sorted(self._nearest), lambda pci: tuple(p for p in self._nearest[pci] if p in main)
        )
        own = {}
        for near, gpus in neighbours.items():
            ports = sorted(near, key=lambda port: port.pci or "")
            for position, pci in enumerate(gpus):
                first, end = (at * len(ports) // len(gpus) for at in (position, position + 1))
                own[pci] = ports[first : max(end, first + 1)]
        return own


def _without_spare_functions(ports: Sequence[Port]) -> Sequence[Port]:
    """Virtual functions are other tenants', unless the job has nothing else, as in a pod."""
    physical = [port for port in ports if not port.is_virtual]
    return physical if any(port.accessible for port in physical) else ports


def _main_ports(ports: Sequence[Port]) -> list[Port]:
    """The ports of the fabric and rate that carry most. The rest serve storage or management."""
    alike = grouped(ports, lambda port: (port.fabric, port.bits_per_second))
    return max(alike.values(), key=lambda own: len(own) * (own[0].bits_per_second or 1))


def _subnet(port: Port) -> tuple[str, str, str]:
    """An InfiniBand port's subnet prefix, its subnet manager's address and its partition."""
    prefix = read(port.folder / "gids/0")[: len("fe80:0000:0000:0000")]
    return prefix, read(port.folder / "sm_lid"), read(port.folder / "pkeys/0")
