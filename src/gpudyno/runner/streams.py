"""Standard output and error, which may be closed, full, or unable to show a name."""

import io
import os
import sys
from contextlib import suppress
from typing import Any

_BUFFER_BYTES = 2**20  # a write that fails stays there, for `lost_output` to find


class _Log(io.FileIO):
    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data) or len(data)
        return len(data)


def never_failing_log() -> io.TextIOWrapper:
    """Standard error, whose loss, as to `2>&1 | head`, must end no measurement."""
    buffer = io.BufferedWriter(_Log(sys.stderr.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True)


def open_standard_streams() -> None:
    """After this, both exist, and output that is lost shows in `lost_output`."""
    # Writes to a read-only descriptor fail as those to a closed one do.
    descriptor = sys.stdout.fileno() if sys.stdout else os.open(os.devnull, os.O_RDONLY)
    encoding = sys.stdout.encoding if sys.stdout else None
    buffer = os.fdopen(descriptor, "wb", _BUFFER_BYTES, closefd=False)
    sys.stdout = io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)
    if not sys.stderr:  # or print would send the log to standard output
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", closefd=False)
        os.set_inheritable(sys.stderr.fileno(), True)  # for our workers
    sys.stderr = never_failing_log()


def lost_output() -> OSError | None:
    """Why standard output could not take what was printed. That text is then dropped."""
    try:
        sys.stdout.flush()
    except OSError as error:
        # Otherwise Python would try again at its exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return error
    return None
