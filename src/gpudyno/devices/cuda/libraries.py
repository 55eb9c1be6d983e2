"""The CUDA toolkit's libraries, in the release of the installed cuda-bindings."""

import ctypes
import os
import sys
from collections.abc import Iterator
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
    try:
        # The wheel of NVRTC 13.0 finds the builtins beside it only if they are loaded already.
        for builtins in _in_wheels(f"lib{name}-builtins.so.{release}.*"):
            ctypes.CDLL(builtins)
        with suppress(OSError):
            return ctypes.CDLL(soname, os.RTLD_NOLOAD)
        return ctypes.CDLL(next(_in_wheels(soname), soname))
    except OSError as error:
        raise MeasurementError(
            f"CUDA {release}'s {name.upper()} does not load ({error}): "
            f'run pip install ".[cuda{release}]" in gpudyno\'s folder'
        ) from None


def _in_wheels(pattern: str) -> Iterator[str]:
    folders = filter(os.path.isdir, map(Path, sys.path))  # Path.is_dir raises on a forbidden one
    return (str(path) for folder in folders for path in folder.glob(f"nvidia/*/lib/{pattern}"))
