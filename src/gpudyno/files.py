"""Writing files, so that a failure never leaves half of one and a slip never costs one."""

import codecs
import errno
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpudyno.errors import UsageError
from gpudyno.forms import Form

_HEAD_BYTES = 2**16


def write_output(path: Path, data: bytes, form: Form) -> None:
    """Write to a path that the user named. Raises UsageError or OSError."""
    require_replaceable(path, form)  # again, since the file may have appeared during the work
    write_atomically(path, data)


def require_replaceable(path: Path, form: Form) -> None:
    """The rule for every path that a user names: a file is replaced only by one of its own form.

    An empty file, as mktemp leaves, holds nothing to lose, and a stream is only added to.
    """
    if path.suffix == ".py":  # even an empty one: the path was forgotten, as in `--json a.py b.py`
        raise UsageError(f"cannot write {path}: it is Python source")
    try:
        head = b"" if is_stream(path) else _head(path)
    except OSError as error:
        raise UsageError(f"cannot tell what {path} holds: {error.strerror}") from None
    if head.strip() and not form.recognises(head):
        raise UsageError(
            f"cannot write {path}: it exists, and is not {form.name}. "
            "Name another file, or remove this one"
        )


def _head(path: Path) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    return b""


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file, keeping its mode and any link to it."""
    if is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
        return
    target = path.resolve()
    _replace(target, data, stat.S_IMODE(target.stat().st_mode) if target.exists() else None)


def write_privately(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace a file that only this user may read, and never through a link.

    A `durable` one outlasts a crash of the machine, for which the call waits for the disk.
    """
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise OSError(errno.EINVAL, "it is a link, or no plain file", str(path))
    _replace(path, data, 0o600, durable=durable)


def _replace(path: Path, data: bytes, mode: int | None, *, durable: bool = True) -> None:
    draft = path.with_name(f".gpudyno-{os.urandom(6).hex()}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with os.fdopen(os.open(draft, flags, 0o666 if mode is None else 0o600), "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # not the draft's name
    finally:
        with suppress(OSError):
            draft.unlink()


def private_folder(path: Path) -> Path:
    """Make the folder, or check that nobody else has made it for us."""
    with suppress(FileExistsError):
        path.mkdir(0o700)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o002:
        raise OSError(errno.EPERM, "it is a link, or not this user's own folder", str(path))
    return path


def remove_older(paths: Iterable[Path], *, days: float) -> None:
    """Remove those of this user's files and folders that have not changed for so long."""
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > days * 86400:
                shutil.rmtree(path) if stat.S_ISDIR(status.st_mode) else path.unlink()


def require_writable(path: Path) -> None:
    """Refuse now a path that `write_atomically` would fail on later."""
    try:
        with suppress(FileNotFoundError):
            path.stat()  # the tests below pass over a loop of links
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
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (path.exists() and not path.is_file())
