"""CUDA source to cubin with NVRTC, which needs no GPU."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuda import bindings
from cuda.bindings import nvrtc

from gpudyno.errors import MeasurementError
from gpudyno.files import write_atomically


def cached_cubin(source: Path, architecture: str, options: Sequence[str] = ()) -> bytes:
    """The compiled file, from the user's cache if it is there."""
    # A cubin of one CUDA release loads on any driver of that release, which PTX does not.
    release = bindings.__version__.partition(".")[0]
    inputs = [source.read_bytes(), _headers(source), list(options)]
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gpudyno").expanduser()
    path = folder / f"{source.stem}-cuda{release}-{architecture}-{digest}.cubin"
    with suppress(OSError):
        return path.read_bytes()
    cubin = compile_cubin(source, architecture, options)
    with suppress(OSError):  # compute nodes may mount the home folder read-only
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, cubin)
    return cubin


def compile_cubin(source: Path, architecture: str, options: Sequence[str] = ()) -> bytes:
    """Compile for one architecture, such as `sm_90`. It may include the `.cuh` files beside it."""
    headers = _headers(source)
    flags = [option.encode() for option in (f"-arch={architecture}", *options)]
    try:
        _, program = nvrtc.nvrtcCreateProgram(
            source.read_bytes(), source.name.encode(), len(headers), [*headers.values()], [*headers]
        )
    except RuntimeError as error:
        raise MeasurementError(
            "NVRTC does not load: install gpudyno with its cuda12 or cuda13 extra"
        ) from error
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            reason = log.rstrip(b"\0\n").decode()
            raise MeasurementError(f"{source.name} does not compile for {architecture}: {reason}")
        return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _headers(source: Path) -> dict[bytes, bytes]:
    return {path.name.encode(): path.read_bytes() for path in sorted(source.parent.glob("*.cuh"))}


def _fetch(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    buffer = bytearray(get_size(program)[1])
    get_bytes(program, buffer)
    return bytes(buffer)
