"""Writes a /sys/class tree of MI250X dies that AMD's real library accepts.

    python amd_sysfs.py DIR SECONDS WATT_HOURS...

Run it again on the same DIR to advance the device clock and the counters.
"""

import struct
import sys
from pathlib import Path

COUNTS_PER_WH = 235294118  # of 15.3 uJ


def write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("draft")  # a meter may be reading the file
    draft.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
    draft.replace(path)


def link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_symlink():
        path.symlink_to(target)


def gpu_metrics(count: int, seconds: float) -> bytes:
    """The driver's binary table, version 1.3."""
    table, ns = bytearray(120), int(seconds * 1e9)
    struct.pack_into("<HBB", table, 0, 120, 1, 3)
    struct.pack_into("<HQQ", table, 22, 90, count, ns)  # watts, energy, driver clock
    struct.pack_into("<Q", table, 96, ns // 10)  # firmware clock
    return bytes(table)


def write_die(root: Path, index: int, count: int, seconds: float) -> None:
    bus, unique_id = 0xC1 + index, 0xABC0 + index
    address = f"0000:{bus:02x}:00.0"
    device = root / "pci" / address
    files = {
        "vendor": "0x1002",
        "device": "0x7408",
        "vbios_version": "x",
        "unique_id": f"{unique_id:x}",
        f"hwmon/hwmon{index}/name": "amdgpu",
        f"hwmon/hwmon{index}/in0_label": "vddgfx",  # 5.2.3 does not start without it
        "gpu_metrics": gpu_metrics(count, seconds),
    }
    for name, content in files.items():
        write(device / name, content)
    for name in (f"card{index}", f"renderD{128 + index}"):
        link(device / "drm" / name / "device", f"../../../{address}")
        link(root / "drm" / name, f"../pci/{address}/drm/{name}")

    node = root / "kfd/kfd/topology/nodes" / str(index)
    properties = {
        "cpu_cores_count": 0, "simd_count": 440, "location_id": bus << 8, "domain": 0, "hive_id": 0,
        "unique_id": unique_id, "drm_render_minor": 128 + index, "simd_arrays_per_engine": 1,
        "cu_per_simd_array": 14, "array_count": 8, "simd_per_cu": 4, "gfx_target_version": 90010,
        "vendor_id": 4098, "device_id": 29704,
    }  # fmt: skip
    write(node / "gpu_id", str(1000 + index))
    write(node / "name", "aldebaran")
    write(node / "properties", "\n".join(f"{key} {value}" for key, value in properties.items()))
    for links in ("io_links", "p2p_links"):
        (node / links).mkdir(exist_ok=True)


def write_dies(root: Path, seconds: float, watt_hours: list[float | None]) -> None:
    """None is a counter of all ones."""
    for index, energy in enumerate(watt_hours):
        write_die(
            root, index, 2**64 - 1 if energy is None else round(energy * COUNTS_PER_WH), seconds
        )


if __name__ == "__main__":
    write_dies(Path(sys.argv[1]), float(sys.argv[2]), list(map(float, sys.argv[3:])))
