"""The GPUs that a process sees, in its own order, and the masks that leave it one of them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpudyno.topology.gpus import PciGpu, Vendor
from gpudyno.topology.machine import Machine
from gpudyno.topology.masks import hip_masks, visible
from gpudyno.topology.sysfs import number

_CUDA, _ROCR, _HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_OPENCL = "GPU_DEVICE_ORDINAL"
_SLICE = "MIG-"
MASKS = (_CUDA, _ROCR, _HIP, _OPENCL)


class VisibleGpu(NamedTuple):
    """A GPU and its `entry` in the vendor's mask. `gpu` is None if the kernel does not show it."""

    entry: str
    gpu: PciGpu | None

    @property
    def number(self) -> int | None:
        return self.gpu.number if self.gpu else number(self.entry)

    @property
    def is_slice(self) -> bool:
        """Whether it is a MIG slice, so that other processes may have others of the same GPU."""
        return self.entry.startswith(_SLICE)

    def __str__(self) -> str:
        return f"GPU {self.entry if self.number is None else self.number}"


@dataclass(frozen=True)
class View:
    vendor: Vendor
    gpus: list[VisibleGpu]
    environment: Mapping[str, str]

    def masks_for(self, chosen: Sequence[VisibleGpu]) -> dict[str, str]:
        """The variables that leave only these GPUs. The other masks that are set agree."""
        entries = ",".join(gpu.entry for gpu in chosen)
        # ROCm applies the others within ROCR's. CUDA reads only its own.
        main, other = (_ROCR, _first(len(chosen))) if self.vendor == "AMD" else (_CUDA, entries)
        return {name: other for name in MASKS if name in self.environment} | {main: entries}

    def masks_for_all(self) -> dict[str, str]:
        """The variables that keep all visible: ROCm would apply a repeated list twice."""
        outer = self.environment.get(_ROCR)
        if self.vendor != "AMD" or not outer:
            return {}
        repeats = [n for n in MASKS if n != _ROCR and self.environment.get(n) == outer]
        return dict.fromkeys(repeats, _first(len(self.gpus)))


def _first(count: int) -> str:
    """The mask of the first so many GPUs."""
    return ",".join(map(str, range(count)))


def view_of(
    machine: Machine, environment: Mapping[str, str], ask_cuda: Callable[[], list[str]] = list
) -> View:
    """The GPUs that a process sees. `ask_cuda` gives CUDA's UUIDs, and is slow, so it is rare."""
    nvidia, amd = (
        [gpu for gpu in machine.gpus if gpu.vendor == vendor and gpu.accessible]
        for vendor in ("NVIDIA", "AMD")
    )
    has_driver = (machine.root / "dev/nvidiactl").exists()
    only_rocr = _ROCR in environment and _CUDA not in environment
    if not nvidia and not has_driver and (amd or only_rocr):
        return View("AMD", _rocm(amd, environment), environment)
    mask = environment.get(_CUDA)
    # CUDA puts the fastest model first, and only it knows which that is.
    by_speed = environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    is_unknown = len({gpu.name for gpu in nvidia}) > 1 and by_speed if nvidia else has_driver
    if is_unknown and (uuids := ask_cuda()):
        by_uuid = {gpu.uuid: gpu for gpu in nvidia}
        entries = mask.split(",") if mask else map(str, range(len(uuids)))
        gpus = [VisibleGpu(e.strip(), by_uuid.get(u)) for e, u in zip(entries, uuids, strict=False)]
        return View("NVIDIA", gpus, environment)
    return View("NVIDIA", _select(_numbered(nvidia), mask), environment)


def _rocm(gpus: list[PciGpu], environment: Mapping[str, str]) -> list[VisibleGpu]:
    outer, inner = hip_masks(environment)
    left = _select(_numbered(gpus), outer)
    return [left[at] for at in visible(inner, [_names(choice) for choice in left])]


def _numbered(gpus: list[PciGpu]) -> list[VisibleGpu]:
    return [VisibleGpu(str(position), gpu) for position, gpu in enumerate(gpus)]


def _select(among: Sequence[VisibleGpu], mask: str | None) -> list[VisibleGpu]:
    """The GPUs that a mask selects. An unknown entry, such as a MIG slice, is taken on trust."""
    if mask is None:
        return list(among)
    names = [_names(choice) for choice in among]
    chosen: dict[object, VisibleGpu] = {}
    for entry in (part.strip() for part in mask.split(",")):
        matches = visible(entry, names) if len(entry) < 100 else []
        is_slice = entry.startswith(_SLICE)
        is_unlisted = entry.startswith("GPU-") and not (names and all(names))
        if matches and not is_slice:
            chosen.setdefault(matches[0], VisibleGpu(entry, among[matches[0]].gpu))
        elif is_slice or is_unlisted or (not among and re.fullmatch("[0-9]{1,4}", entry)):
            owner = among[matches[0]] if matches else among[0] if len(among) == 1 else None
            chosen.setdefault(entry, VisibleGpu(entry, owner.gpu if owner else None))
        else:
            break
    return list(chosen.values())


def _names(choice: VisibleGpu) -> list[str]:
    return [choice.gpu.uuid] if choice.gpu and choice.gpu.uuid else []
