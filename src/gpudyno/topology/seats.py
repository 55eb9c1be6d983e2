"""The plan of `bind`: a GPU, CPUs and memory nodes for each rank on a machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpudyno.topology.gpus import PciGpu
from gpudyno.topology.machine import Machine
from gpudyno.topology.shares import Cpus, share_out
from gpudyno.topology.sysfs import list_text
from gpudyno.topology.visible import Visible


class Seat(NamedTuple):
    gpu: Visible | None
    cpus: Cpus
    memory_nodes: list[int]
    warnings: list[str]


@dataclass(frozen=True)
class Planner:
    """`measured` has an affinity file's CPUs, by the GPU's number."""

    machine: Machine
    allowed: Cpus
    measured: Mapping[int, Cpus] | None = None

    def seats(self, gpus: Sequence[Visible], ranks: int) -> list[Seat]:
        """For ranks that all see these GPUs, and take them in turn."""
        taken = [gpus[rank % len(gpus)] if gpus else None for rank in range(ranks)]
        pools = {gpu: self._pool(gpu) for gpu in dict.fromkeys(taken)}
        cores = self.machine.cores(self.allowed)
        for pool in pools.values():  # a file may name one thread of a core without the others
            cores = [part for core in cores for part in (core & pool, core - pool) if part]
        shares = share_out(cores, [pools[gpu] for gpu in taken])
        crowded = [f"{ranks} ranks share {len(self.allowed)} CPUs"] * (ranks > len(self.allowed))
        return [
            Seat(gpu, cpus, self.machine.memory_near(cpus), [*self._doubts(gpu, cpus), *crowded])
            for gpu, cpus in zip(taken, shares, strict=True)
        ]

    def lone_seat(self, gpu: Visible, rank: int, ranks: int, *, is_exclusive: bool) -> Seat:
        """For a rank that cannot see the others' GPUs. It leaves room for all that may be near."""
        if is_exclusive and gpu.gpu:
            everyone = [Visible(gpu.entry, other) for other in self._siblings(gpu.gpu)]
            if sum(self._pool(other) == self._pool(gpu) for other in everyone) <= ranks:
                return self.seats(everyone, len(everyone))[everyone.index(gpu)]
        return self.seats([gpu], ranks)[rank]

    def _siblings(self, gpu: PciGpu) -> list[PciGpu]:
        return [other for other in self.machine.gpus if other.vendor == gpu.vendor]

    def _near(self, gpu: Visible | None) -> Cpus:
        if gpu and (cpus := self._measured(gpu)):
            return cpus
        return self.machine.cpus_near(gpu.gpu) if gpu and gpu.gpu else self.machine.cpus

    def _measured(self, gpu: Visible) -> Cpus | None:
        return (self.measured or {}).get(gpu.number) if gpu.number is not None else None

    def _pool(self, gpu: Visible | None) -> Cpus:
        return self.machine.within(self.allowed, self._near(gpu))

    def _doubts(self, gpu: Visible | None, cpus: Cpus) -> list[str]:
        if gpu is None:
            return []
        doubts, near = [], self._near(gpu)
        if not self._measured(gpu):
            if self.measured is not None:
                doubts.append(f"the affinity file has no line for {gpu}, so the firmware decides")
            if near == self.machine.cpus and len(self.machine.nodes_of(near)) > 1:
                doubts.append(
                    f"nothing says which CPUs are near {gpu}: gpudyno affinity finds them"
                )
        if cpus.isdisjoint(near):
            lack = "too few" if near & self.allowed else "none"
            doubts.append(f"the job has {lack} of the CPUs near {gpu} ({list_text(near)})")
        return doubts
