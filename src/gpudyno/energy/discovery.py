"""Finding this node's sensors, so that no hardware counts twice."""

from pathlib import Path
from typing import NamedTuple

from gpudyno.energy.sensor import KINDS, Sensor
from gpudyno.energy.sensors import amd, cray, grace, nvidia, rapl
from gpudyno.errors import SensorError

# A kind of energy comes from the first rank of sources that has it.
_SOURCES = [
    {"NVIDIA": nvidia.find, "AMD": amd.find, "RAPL": rapl.find},
    {"Cray": cray.find},
    {"Grace": grace.find},
]


class Found(NamedTuple):
    """The sensors, and why each other source gave none."""

    sensors: list[Sensor]
    absent: dict[str, str]

    def counted(self, *, whole_node: bool) -> list[Sensor]:
        """Those of the job, or all."""
        return [sensor for sensor in self.sensors if sensor.mine or whole_node]

    def why_none(self) -> str:
        """For a caller that found nothing to count."""
        reasons = [f"{source}: {reason}." for source, reason in self.absent.items()]
        if any(not sensor.mine for sensor in self.sensors):
            reasons.insert(0, "The *_VISIBLE_DEVICES variables hide every GPU; --all counts them.")
        return " ".join(["no energy sensor was found.", *reasons])

    def warnings(self) -> list[str]:
        """Sources that are there, but out of reach."""
        return [
            f"{source} is left out: {reason}."
            for source, reason in self.absent.items()
            if "only root" in reason or "loads from" in reason
        ]


def discover(root: Path = Path("/")) -> Found:
    """Every sensor that this process can read."""
    found = Found([], {})
    for sources in _SOURCES:
        covered = {sensor.info.kind for sensor in found.sensors}
        for name, find in sources.items():
            try:
                found.sensors.extend(s for s in find(root) if s.info.kind not in covered)
            except SensorError as error:
                found.absent[name] = str(error)
    found.sensors.sort(key=lambda sensor: KINDS.index(sensor.info.kind))
    return found
