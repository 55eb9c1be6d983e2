"""One call of `gpudyno bind`. Every rank's start waits for it, so it imports little."""

import errno
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from gpudyno.cluster.local import MAX_RANKS, LocalRank, job_cpus, position_among
from gpudyno.cluster.processes import cannot_run, original_environment
from gpudyno.cluster.rank import node_name
from gpudyno.errors import UsageError
from gpudyno.jobs.adapters import AdapterPlanner, Narrowing, Policy
from gpudyno.results.text import counted, printable
from gpudyno.topology import numa
from gpudyno.topology.binding import Binding, Gpus, Planner
from gpudyno.topology.machine import LIVE, Machine, machine_at
from gpudyno.topology.sysfs import list_text, mask_of
from gpudyno.topology.visible import MASKS, VisibleGpu, view_of

_MASKS_OF_NO_GPU = {"", "-1", "NoDevFiles"}


class BindCall:
    """The plan for this node. Outside a launcher it has a rank on each GPU, or one to start."""

    def __init__(
        self,
        root: Path | None,
        affinity: Path | None,
        ranks: int | None,
        *,
        planning: bool,
        gpus_per_rank: int = 1,
        adapters: Policy = "auto",
    ) -> None:
        self._machine = machine = machine_at(root)
        self._view = view_of(machine, os.environ, _ask_cuda if machine.root == LIVE else list)
        launched, gpus = LocalRank.current(os.environ), self._view.gpus
        choices = _sets_of(gpus, gpus_per_rank)
        self._rank = rank = launched or LocalRank(0, max(len(choices), 1) if planning else 1)
        self._size = size = _size(rank, ranks, len(choices))
        if machine.gpus and not gpus and rank.number == 0:
            _explain_no_gpu(machine)
        measured = _measured(affinity, machine, is_first=rank.number == 0) if affinity else None
        planner = Planner(machine, job_cpus(machine, os.environ), measured)
        sees_fewer = len(gpus) < (rank.gpus_on_node or 0) or rank.has_gpu_mask
        if launched and gpus and (len(gpus) == gpus_per_rank or sees_fewer):
            is_exclusive = len(gpus) <= rank.own_gpus
            self._bindings = {rank.number: self._alone(planner, choices, is_exclusive=is_exclusive)}
            used = gpus_per_rank * size if is_exclusive else gpus_per_rank
        else:
            self._bindings = dict(enumerate(planner.bindings(choices, size)))
            used = len({seen.gpu for own in choices[:size] for seen in own})
        self._shown = [rank.number] if launched else list(self._bindings)
        alike = [gpu for gpu in machine.gpus if gpu.vendor == self._view.vendor]  # no display card
        self._adapters = AdapterPlanner(
            replace(machine, gpus=alike), os.environ, adapters, uses_all_gpus=used >= len(alike)
        )

    def _alone(self, planner: Planner, choices: list[Gpus], *, is_exclusive: bool) -> Binding:
        """This rank's binding, where it cannot see all the GPUs of the others."""
        machine, rank, size, gpus = self._machine, self._rank, self._size, self._view.gpus
        near = frozenset().union(*(machine.cpus_near(seen.gpu) for seen in gpus if seen.gpu))
        own = choices[position_among(near, rank.number, os.environ) % len(choices)]
        binding = planner.binding_alone(own, rank.number, size, is_exclusive=is_exclusive)
        is_certain = is_exclusive and size * len(own) == len(machine.gpus)
        if (rank.gpus_on_node or 0) > len(own) and not is_certain:
            binding.warnings.extend(planner.shortfall(binding, size))
        return binding

    def print_plan(self) -> None:
        reasons: list[str] = []
        for rank in self._shown:
            binding = self._bindings[rank]
            narrowing = self._adapters.narrowing(binding.gpus)
            self._warn(rank, *binding.warnings)
            _say(self._describe(rank, binding, narrowing), sys.stdout)
            reasons += narrowing.reasons
        sys.stdout.flush()
        for reason in dict.fromkeys(reasons):
            _say(f"gpudyno: {reason}")

    def print_masks(self) -> None:
        if len(self._bindings) < self._size:
            raise UsageError("a task sees only its own GPU: ask for the list outside srun")
        for rank, binding in self._bindings.items():
            self._warn(rank, *binding.warnings)
        masks = (hex(mask_of(binding.cpus)) for binding in self._bindings.values())
        _say(f"--cpu-bind=mask_cpu:{','.join(masks)}", sys.stdout)

    def start(self, command: list[str], *, strict_memory: bool, verbose: bool) -> int:
        """Become the command. Returns only the status of a failure."""
        rank = self._rank.number
        binding = self._bindings[rank]
        self._warn(rank, *binding.warnings)
        try:
            numa.bind_cpus(binding.cpus)
        except OSError as error:
            self._warn(rank, f"cannot bind to CPUs {list_text(binding.cpus)}: {error.strerror}")
            return 1
        try:
            self._bind_memory(binding.memory_nodes, strict=strict_memory)
        except OSError as error:
            self._warn(rank, f"the CPUs are bound, but memory is not ({error.strerror})")
            if strict_memory:
                return 1
            binding = binding._replace(memory_nodes=[])
        if verbose:
            narrowing = self._adapters.narrowing(binding.gpus)
            _say(f"gpudyno: on {node_name()}, {self._describe(rank, binding, narrowing)}")
            self._warn(rank, *narrowing.reasons)
        variables = self._masks(binding) | self._adapters.variables(binding.gpus)
        try:
            os.execvpe(command[0], command, original_environment() | variables)
        except OSError as error:
            return cannot_run(command[0], error)

    def _bind_memory(self, nodes: list[int], *, strict: bool) -> None:
        if len(self._machine.nodes) == 1:
            return
        if not nodes:
            raise OSError(errno.ENODEV, "no node is known to have any")
        if strict:
            numa.set_policy(numa.Policy.BIND, nodes)
        elif len(nodes) == 1:
            numa.set_policy(numa.Policy.PREFERRED, nodes)
        else:
            numa.set_policy(numa.Policy.LOCAL, [])

    def _masks(self, binding: Binding) -> dict[str, str]:
        if binding.gpus and not self._rank.picks_own_gpu:
            return self._view.masks_for(binding.gpus)
        return self._view.masks_for_all()

    def _describe(self, rank: int, binding: Binding, narrowing: Narrowing) -> str:
        gpus = (f"{seen} ({seen.gpu.pci})" if seen.gpu else str(seen) for seen in binding.gpus)
        variables = self._masks(binding) | narrowing.variables
        parts = [
            ", ".join(gpus) or "no GPU",
            f"CPUs {list_text(binding.cpus)}",
            f"memory {list_text(binding.memory_nodes) or 'not bound'}",
            *(f"{name}={value}" for name, value in variables.items()),
        ]
        return f"rank {rank} of {self._size}: {'  '.join(parts)}"

    def _warn(self, rank: int, *warnings: str) -> None:
        for warning in warnings:
            _say(f"gpudyno: rank {rank}: {warning}")


def _sets_of(gpus: list[VisibleGpu], count: int) -> list[Gpus]:
    """The GPUs in consecutive sets of so many. Those that make no whole set stay unused."""
    if count > max(len(gpus), 1):
        raise UsageError(
            f"--gpus-per-rank is {count}, but this rank sees {counted(len(gpus), 'GPU')}"
        )
    return [tuple(gpus[at : at + count]) for at in range(0, len(gpus) - count + 1, count)]


def _size(rank: LocalRank, given: int | None, gpu_sets: int) -> int:
    size = rank.size if given is None else given
    if size is None and rank.number >= gpu_sets:
        raise UsageError("the launcher does not say how many ranks this node has: pass --ranks")
    size = gpu_sets if size is None else size
    if not 1 <= size <= MAX_RANKS:
        raise UsageError(f"a node has from 1 to {MAX_RANKS} ranks, not {size}")
    if rank.number >= size:
        raise UsageError(
            f"this is local rank {rank.number}, but the node has {size} ranks: pass --ranks"
        )
    return size


def _measured(path: Path, machine: Machine, *, is_first: bool) -> dict[int, frozenset[int]]:
    from gpudyno.topology.affinity_file import read_entries

    foreign: list[int] = []
    entries = read_entries(path, foreign.append)
    for cpus, line in entries.values():
        if cpus.isdisjoint(machine.cpus):
            raise UsageError(
                f"{path}, line {line}: this machine has none of those CPUs, "
                f"only {list_text(machine.cpus)}"
            )
    numbers = {gpu.number for gpu in machine.gpus}
    warnings = {
        "ignored, as it is no affinity line": foreign,
        "ignored, as this machine has no such GPU": [
            line for gpu, (_, line) in entries.items() if numbers and gpu not in numbers
        ],
        f"cut down to this machine's CPUs, {list_text(machine.cpus)}": [
            line for cpus, line in entries.values() if cpus - machine.cpus
        ],
    }
    for warning, lines in warnings.items():
        if lines and is_first:
            _say(f"gpudyno: {path}, line {list_text(lines)}: {warning}")
    return {gpu: entry.cpus & machine.cpus for gpu, entry in entries.items()}


def _explain_no_gpu(machine: Machine) -> None:
    masks = {name: os.environ[name] for name in MASKS if name in os.environ}
    if not any(gpu.accessible for gpu in machine.gpus):
        cause = "the device files of this machine's GPUs are absent, or closed to this job"
    else:
        cause = f"none is left by {' '.join(f'{name}={mask!r}' for name, mask in masks.items())}"
    if _MASKS_OF_NO_GPU.isdisjoint(masks.values()):
        _say(f"gpudyno: the ranks get no GPU: {cause}")


def _ask_cuda() -> list[str]:
    from gpudyno.devices.probe import cuda_uuids

    return cuda_uuids()


def _say(line: str, stream: TextIO | None = None) -> None:
    """Print in one write, so that the ranks' lines do not mix."""
    (stream or sys.stderr).write(f"{printable(line)}\n")
