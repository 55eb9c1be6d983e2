"""CPU packages and DRAM, through Linux's powercap."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpudyno import clock
from gpudyno.energy.sensor import Info, Kind, Reading, Sensor, read_number, read_text
from gpudyno.errors import SensorError

_DEFAULT_MAX_WATTS = {"cpu": 800.0, "dram": 250.0}
_MIRROR_MICROJOULES = 50_000_000


def find(root: Path) -> list[Sensor]:
    """The packages and their DRAM. Core, uncore, psys and the mmio zones would count twice."""
    folder = root / "sys/class/powercap"
    zones = sorted(folder.glob("intel-rapl:*"), key=lambda zone: (len(zone.name), zone.name))
    sensors = []
    for index, (package, name) in enumerate(_packages(zones)):
        sensors.append(_sensor(package, "cpu", name, index))
        for zone in folder.glob(f"{package.name}:*"):
            if read_text(zone / "name") == "dram":
                sensors.append(_sensor(zone, "dram", f"{name}-dram", index))
    if not sensors:
        raise SensorError(f"{folder} has no package")
    return sensors


def _packages(zones: list[Path]) -> Iterator[tuple[Path, str]]:
    counts: dict[str, list[int]] = {}
    for zone in zones:
        if match := re.fullmatch(r"package-([0-9]+)(-die-[0-9]+)?", read_text(zone / "name")):
            count, siblings = read_number(zone / "energy_uj"), counts.setdefault(match[1], [])
            # On AMD every die of a package may show the package's one counter.
            if all(abs(count - other) > _MIRROR_MICROJOULES for other in siblings):
                siblings.append(count)
                yield zone, match[0]


def _sensor(zone: Path, kind: Kind, name: str, index: int) -> Sensor:
    max_watts = _DEFAULT_MAX_WATTS[kind]
    with suppress(SensorError):  # turbo may double the rated power
        max_watts = 2e-6 * read_number(zone / "constraint_0_max_power_uw") or max_watts
    info = Info(
        kind=kind,
        id=name,
        index=index,
        source="RAPL",
        joules_per_count=1e-6,
        period=0.001,
        max_watts=max_watts,
        wrap=read_number(zone / "max_energy_range_uj"),
        notes=("It covers the whole package, with any other jobs on it.",),
    )
    return Sensor(info, partial(_read, zone))


def _read(zone: Path) -> Reading:
    return Reading(count=read_number(zone / "energy_uj"), at=clock.now())
