"""The plan of `bind`: GPUs, CPUs and memory nodes for each rank on a machine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from gpudyno.topology.machine import Machine
from gpudyno.topology.shares import Cpus, share_out, split_evenly
from gpudyno.topology.sysfs import list_text
from gpudyno.topology.visible import VisibleGpu

Gpus = tuple[VisibleGpu, ...]  # those of one rank


class Binding(NamedTuple):
    gpus: Gpus
    cpus: Cpus
    memory_nodes: list[int]
    warnings: list[str]


@dataclass(frozen=True)
class Planner:
    """Plans bindings within the allowed CPUs. `measured` is an affinity file's CPUs by GPU."""

    machine: Machine
    allowed: Cpus
    measured: Mapping[int, Cpus] | None = None

    def bindings(self, choices: Sequence[Gpus], ranks: int) -> list[Binding]:
        """The binding of each rank, where all see these sets of GPUs and take them in turn."""
        taken = [choices[rank % len(choices)] if choices else () for rank in range(ranks)]
        pools = {gpus: self._pool(gpus) for gpus in dict.fromkeys(taken)}
        cores, distance = self._cores(pools.values()), cache(self.machine.distance)
        # GPUs that share a node get its cores in their own order, whatever the mask's.
        numbers = [gpus[0].number or 0 for gpus in choices] or [0]
        order = sorted(range(ranks), key=lambda r: (r // len(numbers), numbers[r % len(numbers)]))
        parts = share_out(cores, [pools[taken[rank]] for rank in order], distance)
        shares = dict(zip(order, parts, strict=True))
        return [self._binding(gpus, shares[rank], ranks) for rank, gpus in enumerate(taken)]

    def binding_alone(self, gpus: Gpus, rank: int, ranks: int, *, is_exclusive: bool) -> Binding:
        """The binding of a rank that cannot see the others' GPUs.

        All must split the CPUs alike, or their shares overlap. So the split, among the machine's
        GPUs or else among the ranks, never depends on which GPU this rank has.
        """
        vendor, used = gpus[0].gpu and gpus[0].gpu.vendor, ranks * len(gpus)
        siblings = [(VisibleGpu("", gpu),) for gpu in self.machine.gpus if gpu.vendor == vendor]
        gpus_by_pool = Counter(map(self._pool, siblings))
        pools = dict.fromkeys([*gpus_by_pool, *(self.measured or {}).values()])
        cores = self._cores(pools)
        has_room = used <= len(siblings) <= max(used, len(self.machine.cores(self.allowed)))
        are_whole = all(seen.gpu and not seen.is_slice for seen in gpus)
        if is_exclusive and are_whole and has_room and max(gpus_by_pool.values()) <= used:
            shares = {
                each.gpus[0].gpu: each.cpus for each in self.bindings(siblings, len(siblings))
            }
            cpus = frozenset().union(*(shares[seen.gpu] for seen in gpus))
            return self._binding(gpus, cpus, len(siblings))
        # The first ranks most often have the first GPUs, so the cores near those come first.
        groups: dict[tuple[int, ...], list[Cpus]] = defaultdict(list)
        for core in cores:
            groups[*map(core.isdisjoint, pools), *self.machine.nodes_of(core)].append(core)
        own = split_evenly([groups[key] for key in sorted(groups)], ranks)[rank]
        return self._binding(gpus, self.machine.within(own, self._near(gpus)), ranks)

    def shortfall(self, binding: Binding, ranks: int) -> list[str]:
        """A warning if `binding_alone` gave less than an even share, though more cores are near."""
        own, near, every = (
            len(self.machine.cores(cpus))
            for cpus in (binding.cpus, self._pool(binding.gpus), self.allowed)
        )
        warning = (
            f"it takes {own} of the {near} cores near {' and '.join(map(str, binding.gpus))}, "
            "as it cannot see whether other ranks need the rest. With srun --gpu-bind=none it can."
        )
        return [warning] if own < min(near, every // ranks) else []

    def _binding(self, gpus: Gpus, cpus: Cpus, ranks: int) -> Binding:
        warnings = [warning for gpu in gpus for warning in self._warnings(gpu, cpus)]
        if ranks > len(self.allowed):
            warnings.append(f"{ranks} ranks share {len(self.allowed)} CPUs")
        return Binding(gpus, cpus, self.machine.memory_near(cpus), warnings)

    def _cores(self, pools: Iterable[Cpus]) -> list[Cpus]:
        cores = self.machine.cores(self.allowed)
        for pool in pools:  # a file may name one thread of a core without the others
            cores = [part for core in cores for part in (core & pool, core - pool) if part]
        return cores

    def _near(self, gpus: Gpus) -> Cpus:
        return frozenset().union(*map(self._near_one, gpus)) or self.machine.cpus

    def _near_one(self, gpu: VisibleGpu) -> Cpus:
        if cpus := self._measured(gpu):
            return cpus
        return self.machine.cpus_near(gpu.gpu) if gpu.gpu else self.machine.cpus

    def _measured(self, gpu: VisibleGpu) -> Cpus | None:
        return (self.measured or {}).get(gpu.number) if gpu.number is not None else None

    def _pool(self, gpus: Gpus) -> Cpus:
        return self.machine.within(self.allowed, self._near(gpus))

    def _warnings(self, gpu: VisibleGpu, cpus: Cpus) -> list[str]:
        warnings, near = [], self._near_one(gpu)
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
