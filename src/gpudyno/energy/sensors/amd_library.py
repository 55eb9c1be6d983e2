"""AMD SMI, or else ROCm SMI, through ctypes. PyPI's amdsmi is not AMD's upload."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from ctypes import CDLL, byref, c_float, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gpudyno.errors import Cause, SensorError
from gpudyno.topology.kfd import pci_address

_AMD_GPUS = 2
_SONAMES = {
    "libamd_smi.so": ["", *(f".{major}" for major in range(28, 22, -1))],
    "librocm_smi64.so": ["", ".1", ".7", ".6", ".5"],
}
_one_at_a_time = threading.Lock()  # neither library is safe across threads


class Counter(NamedTuple):
    steps: int
    microjoules_per_count: float
    nanoseconds: int


class Die(NamedTuple):
    """One device of the library."""

    pci: str
    handle: c_void_p | c_uint32
    energy_function: Any

    def counter(self) -> Counter:
        count, resolution, stamp = c_uint64(), c_float(), c_uint64()
        has_turn = _one_at_a_time.acquire(timeout=1)  # a stuck GPU must not stop the others
        try:
            _call(self.energy_function, self.handle, byref(count), byref(resolution), byref(stamp))
        finally:
            if has_turn:
                _one_at_a_time.release()
        # The resolution is a float of 32 bits, in which 15.3 is 15.300000190734863.
        return Counter(count.value, float(f"{resolution.value:.7g}"), stamp.value)


class Library(NamedTuple):
    name: str
    path: str
    dies: list[Die]


@cache
def open_library() -> Library:
    """The first library that starts and shows a GPU."""
    reasons = []
    for stem, name, start in (
        ("libamd_smi.so", "AMD SMI", _start_amd_smi),
        ("librocm_smi64.so", "ROCm SMI", _start_rocm_smi),
    ):
        try:
            library = _load(stem)
            if dies := list(start(library)):
                return Library(name, _file_of(stem), dies)
            reasons.append(f"{name} shows no GPU")
        except (SensorError, AttributeError) as error:
            reasons.append(str(error))
    raise SensorError("; ".join(reasons), Cause.DEVICE_UNAVAILABLE)


def _load(stem: str) -> CDLL:
    def under(homes: list[Path]) -> list[str]:
        return [str(path) for home in homes for path in sorted(home.glob(f"lib*/{stem}*"))]

    chosen = [Path(home)] if (home := os.environ.get("ROCM_PATH")) else []
    installed = [Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm?*"), reverse=True)]
    for candidate in [*under(chosen), *(stem + end for end in _SONAMES[stem]), *under(installed)]:
        with suppress(OSError):
            return CDLL(candidate)
    raise SensorError(f"no {stem} loads from $ROCM_PATH, the library path or /opt/rocm*")


def _file_of(stem: str) -> str:
    """The loaded file's own name, which holds its version."""
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return next((line.rpartition("/")[2] for line in lines if stem in line), stem)


def _start_amd_smi(library: CDLL) -> Iterator[Die]:
    _call(library.amdsmi_init, c_uint64(_AMD_GPUS))
    for socket in _handles(library.amdsmi_get_socket_handles):
        for handle in _handles(library.amdsmi_get_processor_handles, socket):
            pci = _address(library.amdsmi_get_gpu_bdf_id, handle)
            yield Die(pci, handle, library.amdsmi_get_energy_count)


def _start_rocm_smi(library: CDLL) -> Iterator[Die]:
    count = c_uint32()
    _call(library.rsmi_init, c_uint64(0))
    _call(library.rsmi_num_monitor_devices, byref(count))
    for index in map(c_uint32, range(count.value)):
        yield Die(
            _address(library.rsmi_dev_pci_id_get, index), index, library.rsmi_dev_energy_count_get
        )


def _handles(query: Any, *owner: c_void_p) -> list[c_void_p]:
    count = c_uint32()
    _call(query, *owner, byref(count), None)
    handles = (c_void_p * count.value)()
    _call(query, *owner, byref(count), handles)
    return [c_void_p(handle) for handle in handles]


def _address(query: Any, handle: object) -> str:
    packed = c_uint64()
    _call(query, handle, byref(packed))
    return pci_address(packed.value >> 32, packed.value)


def _call(function: Any, *arguments: object) -> None:
    if status := function(*arguments):
        meaning = {2: " (not supported)"}.get(status, "")
        raise SensorError(f"{function.__name__} gives status {status}{meaning}")
