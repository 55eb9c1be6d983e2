"""The readings that `--save` leaves for `--diff`."""

import json
import os
import tempfile
from glob import escape
from pathlib import Path

import msgspec
from msgspec import Struct

from gpudyno.cluster.rank import Rank, node_name
from gpudyno.energy.sensor import Info, Reading
from gpudyno.errors import UsageError
from gpudyno.files import private_folder, remove_older, write_privately
from gpudyno.results.text import finite

_FORMAT, _VERSION = "gpudyno-energy", 1
_MAX_BYTES = 2**24
_KEPT_DAYS = 30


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


class Store:
    """The state files of one job on this node.

    Ranks may land elsewhere at the diff, so they look up a node's files and never a rank's.
    """

    def __init__(self, named: Path | None, rank: Rank) -> None:
        self._rank = rank
        self._named = named
        node = node_name().replace("/", "_")
        if named and named.is_dir():
            raise UsageError(f"the state file {named} is a folder")
        if named:
            self._single, self._stem = named, named.parent / f"{named.name}.{node}"
        else:
            folder = Path(tempfile.gettempdir(), f"gpudyno-{os.geteuid()}")
            job = f"-{rank.job}" if rank.job else ""
            self._single = self._stem = folder / f"gpu-energy{job}.{node}"
        # A batch script and its step's rank 0 are both rank 0, and must not share a default file.
        self._is_rank = rank.size > 1 or (rank.launch is not None and not named)

    @property
    def path(self) -> Path:
        """The file that this process saves to."""
        # Steps that run side by side must not share a default file.
        launch = "" if self._named else f"-{self._rank.launch}"
        ranked = self._stem.with_name(f"{self._stem.name}.rank{self._rank.number}{launch}")
        return ranked if self._is_rank else self._single

    def save(self, snapshot: Snapshot) -> None:
        """Raises OSError."""
        if not self._named:
            remove_older(private_folder(self.path.parent).glob("gpu-energy*"), days=_KEPT_DAYS)
        write_privately(self.path, json.dumps(msgspec.to_builtins(snapshot)).encode())

    def load(self) -> list[Snapshot]:
        """What this launch's `--save` left on this node, or else the latest. Earliest first."""
        try:
            if not self._named and self.path.parent.exists():
                private_folder(self.path.parent)
            snapshots = sorted(map(_read, self._paths()), key=lambda snapshot: snapshot.saved_at)
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
        if not snapshots:
            raise UsageError(f"nothing was saved in {self.path}: run --save first, on this node")
        snapshots = [s for s in snapshots if s.node == node_name()] or snapshots
        return [snapshot for snapshot in snapshots if snapshot.launch == snapshots[-1].launch]

    def _paths(self) -> list[Path]:
        ranked = list(self._stem.parent.glob(f"{escape(self._stem.name)}.rank*"))
        single = [self._single] if os.path.lexists(self._single) else []
        if self._named:
            return [*ranked, *single]
        if not ranked or (single and not self._is_rank):
            return single
        launches = {path: path.name.rpartition(".rank")[2].partition("-")[2] for path in ranked}
        newest = launches[max(ranked, key=lambda path: path.lstat().st_mtime_ns)]
        chosen = self._rank.launch if self._rank.launch in launches.values() else newest
        return [path for path in ranked if launches[path] == chosen]


def _read(path: Path) -> Snapshot:
    try:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_BYTES:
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
