"""The plan of `bind`: a GPU, CPUs and memory nodes for each rank on a machine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from gpudyno.topology.machine import Machine
from gpudyno.topology.shares import Cpus, share_out, split_evenly
from gpudyno.topology.sysfs import list_text
from gpudyno.topology.visible import VisibleGpu


class Binding(NamedTuple):
    gpu: VisibleGpu | None
    cpus: Cpus
    memory_nodes: list[int]
    warnings: list[str]


@dataclass(frozen=True)
class Planner:
    """Plans bindings within the allowed CPUs. `measured` is an affinity file's CPUs by GPU."""

    machine: Machine
    allowed: Cpus
    measured: Mapping[int, Cpus] | None = None

    def bindings(self, gpus: Sequence[VisibleGpu], ranks: int) -> list[Binding]:
        """The binding of each rank, where all see these GPUs and take them in turn."""
        taken = [gpus[rank % len(gpus)] if gpus else None for rank in range(ranks)]
        pools = {gpu: self._pool(gpu) for gpu in dict.fromkeys(taken)}
        cores, distance = self._cores(pools.values()), cache(self.machine.distance)
        # GPUs that share a node get its cores in their own order, whatever the mask's.
        numbers = [gpu.number or 0 for gpu in gpus] or [0]
        order = sorted(range(ranks), key=lambda r: (r // len(numbers), numbers[r % len(numbers)]))
        parts = share_out(cores, [pools[taken[rank]] for rank in order], distance)
        shares = dict(zip(order, parts, strict=True))
        return [self._binding(gpu, shares[rank], ranks) for rank, gpu in enumerate(taken)]

    def binding_alone(
        self, gpu: VisibleGpu, rank: int, ranks: int, *, is_exclusive: bool
    ) -> Binding:
        """The binding of a rank that cannot see the others' GPUs.

        All must split the CPUs alike, or their shares overlap. So the split, among the machine's
        GPUs or else among the ranks, never depends on which GPU this rank has.
        """
        vendor = gpu.gpu and gpu.gpu.vendor
        siblings = [VisibleGpu(gpu.entry, g) for g in self.machine.gpus if g.vendor == vendor]
        gpus_by_pool = Counter(map(self._pool, siblings))
        pools = dict.fromkeys([*gpus_by_pool, *(self.measured or {}).values()])
        cores = self._cores(pools)
        has_room = ranks <= len(siblings) <= max(ranks, len(self.machine.cores(self.allowed)))
        if is_exclusive and not gpu.is_slice and has_room and max(gpus_by_pool.values()) <= ranks:
            return self.bindings(siblings, len(siblings))[siblings.index(gpu)]
        # The first ranks most often have the first GPUs, so the cores near those come first.
        groups: dict[tuple[int, ...], list[Cpus]] = defaultdict(list)
        for core in cores:
            groups[*map(core.isdisjoint, pools), *self.machine.nodes_of(core)].append(core)
        own = split_evenly([groups[key] for key in sorted(groups)], ranks)[rank]
        return self._binding(gpu, self.machine.within(own, self._near(gpu)), ranks)

    def shortfall(self, binding: Binding, ranks: int) -> list[str]:
        """A warning if `binding_alone` gave less than an even share, though more cores are near."""
        own, near, every = (
            len(self.machine.cores(cpus))
            for cpus in (binding.cpus, self._pool(binding.gpu), self.allowed)
        )
        warning = (
            f"it takes {own} of the {near} cores near {binding.gpu}, as it cannot see whether "
            "other ranks need the rest. With srun --gpu-bind=none it can."
        )
        return [warning] if own < min(near, every // ranks) else []

    def _binding(self, gpu: VisibleGpu | None, cpus: Cpus, ranks: int) -> Binding:
        warnings = self._warnings(gpu, cpus)
        if ranks > len(self.allowed):
            warnings.append(f"{ranks} ranks share {len(self.allowed)} CPUs")
        return Binding(gpu, cpus, self.machine.memory_near(cpus), warnings)

    def _cores(self, pools: Iterable[Cpus]) -> list[Cpus]:
        cores = self.machine.cores(self.allowed)
        for pool in pools:  # a file may name one thread of a core without the others
            cores = [part for core in cores for part in (core & pool, core - pool) if part]
        return cores

    def _near(self, gpu: VisibleGpu | None) -> Cpus:
        if gpu and (cpus := self._measured(gpu)):
            return cpus
        return self.machine.cpus_near(gpu.gpu) if gpu and gpu.gpu else self.machine.cpus

    def _measured(self, gpu: VisibleGpu) -> Cpus | None:
        return (self.measured or {}).get(gpu.number) if gpu.number is not None else None

    def _pool(self, gpu: VisibleGpu | None) -> Cpus:
        return self.machine.within(self.allowed, self._near(gpu))

    def _warnings(self, gpu: VisibleGpu | None, cpus: Cpus) -> list[str]:
        if gpu is None:
            return []
        warnings, near = [], self._near(gpu)
        if not self._measured(gpu):
            if self.measured is not None:
                warnings.append(f"the affinity file has no line for {gpu}, so the firmware decides")
            if near == self.machine.cpus and len(self.machine.nodes_of(near)) > 1:
                warnings.append(
                    f"nothing says which CPUs are near {gpu}: gpudyno affinity finds them"
                )
        if cpus.isdisjoint(near):
            lack = "too few" if near & self.allowed else "none"
            warnings.append(f"the job has {lack} of the CPUs near {gpu} ({list_text(near)})")
        return warnings
