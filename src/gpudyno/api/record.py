"""What a result file says about where and when it was made."""

import platform
import sys
from datetime import UTC, datetime

from gpudyno.devices.protocol import Device
from gpudyno.results.model import Host, Result, Run, Where
from gpudyno.version import VERSION

_FRAMEWORKS = ("numpy", "torch", "cupy", "triton", "numba", "jax", "cuda.core")


def where(label: str) -> Where:
    """A device of this host."""
    return Where(platform.node(), label)


def new_run(results: list[Result], device: Device | None = None) -> Run:
    """A run of these results, dated now."""
    imported = {name: getattr(sys.modules.get(name), "__version__", None) for name in _FRAMEWORKS}
    return Run(
        command=list(sys.argv),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={
            "gpudyno": VERSION,
            "python": platform.python_version(),
            **(device.versions if device else {}),
            **{name: str(version) for name, version in imported.items() if version},
        },
        hosts=[Host(platform.node(), gpus=[device.gpu] if device and device.gpu else [])],
        results=results,
    )
