"""Finding this node's sensors, so that no hardware counts twice."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import NamedTuple

from gpudyno.energy.sensor import KINDS, Sensor
from gpudyno.energy.sensors import amd, cray, grace, nvidia, rapl
from gpudyno.errors import Cause, SensorError
from gpudyno.threads import in_background

_SECONDS_TO_ANSWER = 30.0  # without persistence mode, NVML starts each GPU first

# A kind of energy comes from the first tier of sources that has it.
_SOURCES = [
    {"NVIDIA": nvidia.find, "AMD": amd.find, "RAPL": rapl.find},
    {"Cray": cray.find},
    {"Grace": grace.find},
]


class Discovery(NamedTuple):
    """The sensors that were found, and why each other source gave none."""

    sensors: list[Sensor]
    absent: dict[str, SensorError]

    def counted(self) -> list[Sensor]:
        """The sensors whose hardware is the job's."""
        return [sensor for sensor in self.sensors if sensor.in_job]

    def why_none(self) -> str:
        """The message for a caller that found nothing to count."""
        reasons = [f"{source}: {error}." for source, error in self.absent.items()]
        if any(not sensor.in_job for sensor in self.sensors):
            advice = "The *_VISIBLE_DEVICES variables hide every GPU; --all counts them."
        else:
            advice = "Run this on a node with a GPU, or as root on bare metal for the CPUs' energy."
        return " ".join(["no energy sensor was found.", advice, "These were tried.", *reasons])

    @property
    def gap(self) -> str | None:
        """The drivers that hang, since they may have sensors that the totals then lack."""
        hung = [source for source, error in self.absent.items() if error.cause is Cause.HUNG]
        return f"the {' and '.join(hung)} driver does not answer" if hung else None

    def warnings(self) -> list[str]:
        """A warning for each of the sources that are there, but out of reach."""
        return [
            f"{source} is left out: {error}."
            for source, error in self.absent.items()
            if error.cause in (Cause.HUNG, Cause.DEVICE_UNAVAILABLE)
        ]


def discover(root: Path = Path("/"), *, whole_node: bool = False) -> Discovery:
    """Every sensor that this process can read. With `whole_node`, all count as the job's."""
    sensors: list[Sensor] = []
    absent = {}
    searches = {name: _search(find, root) for tier in _SOURCES for name, find in tier.items()}
    wait(searches.values(), _SECONDS_TO_ANSWER)
    for tier in _SOURCES:
        covered = {sensor.info.kind for sensor in sensors}
        for name in tier:
            try:
                sensors += [s for s in searches[name].result(0) if s.info.kind not in covered]
            except SensorError as error:
                absent[name] = error
            except TimeoutError:
                absent[name] = SensorError("its driver does not answer", Cause.HUNG)
    sensors.sort(key=lambda sensor: KINDS.index(sensor.info.kind))
    if any(sensor.info.scope == "module" for sensor in sensors):
        sensors = list(_beside_modules(sensors))
    return Discovery([s._replace(in_job=s.in_job or whole_node) for s in sensors], absent)


def _beside_modules(sensors: list[Sensor]) -> Iterator[Sensor]:
    """The GPUs' counters hold the CPUs and memory, and Grace's meter of the module repeats them."""
    for sensor in sensors:
        if sensor.info.kind in ("cpu", "dram"):
            yield sensor._replace(info=sensor.info.as_part_of_module())
        elif sensor.info.source != grace.SOURCE:
            yield sensor


def _search(find: Callable[[Path], list[Sensor]], root: Path) -> Future[list[Sensor]]:
    """Search in the background, since a driver can be stuck for good."""
    future: Future[list[Sensor]] = Future()

    def run() -> None:
        try:
            future.set_result(find(root))
        except Exception as error:
            future.set_exception(error)

    in_background(run)
    return future
