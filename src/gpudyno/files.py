"""Writing files so that a failure never leaves half of one."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from gpudyno.errors import UsageError


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file, keeping its mode and any link to it."""
    if is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
        return
    target = path.resolve()
    draft = target.with_name(f".gpudyno-{os.urandom(6).hex()}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # not the draft's name
    finally:
        with suppress(OSError):
            draft.unlink()


def require_writable(path: Path) -> None:
    """Refuse now a path that `write_atomically` would fail on later."""
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, "it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        if not is_stream(path):
            tempfile.NamedTemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def is_stream(path: Path) -> bool:
    """Whether writing there adds to what came before."""
    # /dev/stdout may lead to a regular file, which the shell has open and we must not replace.
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/"))
    return is_descriptor or (path.exists() and not path.is_file())
