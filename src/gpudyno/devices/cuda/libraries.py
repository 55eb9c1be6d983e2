"""The CUDA toolkit's libraries, in the release of the installed cuda-bindings."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from cuda import bindings

from gpudyno.errors import MeasurementError


@cache
def load_library(name: str) -> ctypes.CDLL:
    """Load `nvrtc` or `cupti`: the copy in this process, else a wheel's, else the system's."""
    # pip leaves one release's wheels beside another's, and cuda-bindings would load the newest.
    release = bindings.__version__.partition(".")[0]
    soname = f"lib{name}.so.{release}"
    with suppress(OSError):
        return ctypes.CDLL(soname, os.RTLD_NOLOAD)
    folders = filter(os.path.isdir, map(Path, sys.path))  # Path.is_dir raises on a forbidden one
    in_wheels = (path for folder in folders for path in folder.glob(f"nvidia/*/lib/{soname}"))
    try:
        return ctypes.CDLL(str(next(in_wheels, soname)))
    except OSError as error:
        raise MeasurementError(
            f"CUDA {release}'s {name.upper()} does not load ({error}): "
            f'run pip install ".[cuda{release}]" in gpudyno\'s folder'
        ) from None
