"""Kernels of a `.cu` file, loaded once in each context."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpudyno.devices.cuda.compile import cached_cubin
from gpudyno.devices.cuda.device import CudaDevice
from gpudyno.devices.cuda.driver import Kernel, check, cu

_modules: dict[tuple[object, ...], Any] = {}


def load_kernel(
    device: CudaDevice, source: Path, name: str, options: Sequence[str] = (), **shape: int
) -> Kernel:
    """A kernel of the file. `options` are the compiler's, and `shape` is the launch's."""
    with device.selected():
        key = int(check(cu.cuCtxGetId(check(cu.cuCtxGetCurrent())))), source, *options
        if key not in _modules:
            architecture = f"sm_{device.gpu.compute_capability}".replace(".", "")
            _modules[key] = check(cu.cuModuleLoadData(cached_cubin(source, architecture, options)))
        return Kernel(_modules[key], name, **shape)
