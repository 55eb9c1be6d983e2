"""Finding the stream that a framework launches on."""

import sys
from typing import Any, NamedTuple

from gpudyno.devices.protocol import Work
from gpudyno.errors import UsageError

_LEGACY_DEFAULT = 0


class AlignedStream(NamedTuple):
    """A rank's stream. `barrier` queues work on it that ends when all ranks' GPUs have reached it.

    Timed work then starts on all GPUs at once, however late one of the hosts opens its gate.
    """

    handle: int
    barrier: Work

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def stream_handle(stream: Any) -> int:
    """The CUDA handle of any framework's stream, or for None of the current one."""
    if stream is None:
        return _current()
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int or handle < 0:
        raise UsageError(f"stream= takes a CUDA stream or its handle, not {stream!r}")
    return handle


def _current() -> int:
    """A stream that the user made current in PyTorch, which Triton follows, or in CuPy."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if (
        torch
        and torch.cuda.is_initialized()
        and (handle := torch.cuda.current_stream().cuda_stream)
    ):
        return int(handle)
    return int(cupy.cuda.get_current_stream().ptr) if cupy else _LEGACY_DEFAULT
