"""What a result file says about where and when it was made."""

import platform
import sys
from collections.abc import Sequence
from datetime import UTC, datetime

from gpudyno.cluster.rank import node_name
from gpudyno.devices.protocol import Device
from gpudyno.energy.report import Report, energy_results, hosts_of
from gpudyno.results.model import Host, Result, Run, Where
from gpudyno.version import VERSION

_FRAMEWORKS = ("numpy", "torch", "cupy", "triton", "numba", "jax", "cuda.core")


def where(label: str) -> Where:
    """A device of this host."""
    return Where(node_name(), label)


def new_run(results: list[Result], *devices: Device) -> Run:
    """A run of these results, dated now."""
    imported = {name: getattr(sys.modules.get(name), "__version__", None) for name in _FRAMEWORKS}
    return Run(
        command=list(sys.argv),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={
            "gpudyno": VERSION,
            "python": platform.python_version(),
            **(devices[0].versions if devices else {}),
            **{name: str(version) for name, version in imported.items() if version},
        },
        hosts=[Host(node_name(), gpus=[device.gpu for device in devices if device.gpu])],
        results=results,
    )


def energy_run(
    reports: Sequence[Report], *, left_out: Sequence[str] = (), carbon_intensity: float | None
) -> Run:
    """A run of what the ranks' sensors measured."""
    run = new_run(energy_results(reports, left_out=left_out, carbon_intensity=carbon_intensity))
    run.hosts = hosts_of(reports)
    return run
