"""The readings that `--save` leaves for `--diff`."""

import json
import stat
from pathlib import Path

import msgspec
from msgspec import Struct

from gpudyno.energy.sensor import Info, Reading
from gpudyno.errors import UsageError
from gpudyno.files import require_replaceable, write_privately
from gpudyno.forms import ENERGY_STATE
from gpudyno.results.text import finite

_FORMAT, _VERSION = "gpudyno-energy", 1
_MAX_BYTES = 2**24


class Saved(Struct):
    """A sensor's reading, or why there is none. `counted` is whether the job could use it."""

    info: Info
    counted: bool
    reading: Reading | None
    error: str | None = None


class Snapshot(Struct, kw_only=True):
    """All the sensors that one process saw, so that a rank with other GPUs can use it too."""

    format: str = _FORMAT
    version: int = _VERSION
    node: str
    boot: str
    launch: str | None
    job: str | None = None
    saved_at: float
    whole_node: bool
    sensors: list[Saved]
    lineage: list[str] = []  # the processes that called the save; once reported, the diff too
    reported: bool = False  # whether a diff has started from it
    reported_by: str | None = None  # the launch of the first that did


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    """Write a state file, over no file of another kind. Raises UsageError or OSError."""
    if not path.is_symlink():  # which is refused unread
        require_replaceable(path, ENERGY_STATE)
    write_privately(path, json.dumps(msgspec.to_builtins(snapshot)).encode())


def read_snapshot(path: Path) -> Snapshot:
    """Read a state file. Raises UsageError or OSError."""
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_BYTES:
            raise ValueError("it is no plain file of at most 16 MiB")
        match json.loads(path.read_bytes(), parse_float=finite, parse_constant=finite):
            case {"format": "gpudyno-energy", "version": 1} as document:
                return msgspec.convert(document, Snapshot)
            case {"format": "gpudyno-energy", "version": int(version)} if version > _VERSION:
                raise UsageError(f"{path} has the newer version {version}: upgrade gpudyno")
        raise ValueError("it is not what --save writes")
    except UsageError:
        raise
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"the state file {path} is corrupt: {error}") from None
