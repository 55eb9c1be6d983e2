"""Learning which of some files get opened, by any process and in any language."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from errno import ENOSPC
from pathlib import Path

from gpudyno.errors import UsageError

# See inotify(7). A watch ends with its first event, so that later opens cost nothing.
_IN_OPEN, _IN_ONESHOT = 0x20, 0x80000000
_EVENT = struct.Struct("iI8x")  # the watch, and what happened
_PYTHON = sys.implementation.cache_tag


@contextmanager
def noting_reads(files: Iterable[Path]) -> Iterator[set[Path]]:
    """A set that, after the block, has those of the files that were opened but not written."""
    libc, read = ctypes.CDLL(None, use_errno=True), set[Path]()
    if (queue := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        raise _cannot_watch("fs.inotify.max_user_instances")
    with os.fdopen(queue, "rb", buffering=0) as events:
        watched = {}
        for path, file in _with_bytecode(files):
            watch = libc.inotify_add_watch(queue, os.fsencode(path), _IN_OPEN | _IN_ONESHOT)
            if watch >= 0:
                watched[watch] = file, _last_write(file)
            elif ctypes.get_errno() == ENOSPC:
                raise _cannot_watch("fs.inotify.max_user_watches")
        yield read
        for watch, event in _EVENT.iter_unpack(events.read() or b""):
            if event & _IN_OPEN:
                file, last_write = watched[watch]
                if _last_write(file) == last_write:
                    read.add(file)


def _with_bytecode(files: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    """Each path to watch, and the file that it stands for. An import may open only bytecode."""
    for file in files:
        yield file, file
        if file.suffix == ".py":
            yield file.parent / "__pycache__" / f"{file.stem}.{_PYTHON}.pyc", file


def _last_write(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return None


def _cannot_watch(limit: str) -> UsageError:
    return UsageError(
        "Linux cannot tell which files it opens: "
        f"close programs that watch files, such as editors, or raise the sysctl {limit}"
    )
