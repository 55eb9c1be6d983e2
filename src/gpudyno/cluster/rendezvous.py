"""A private folder in a shared one, in which the ranks of a launch leave messages for each other.

A launch may meet on one topic several times, and one that was killed leaves its folder for the
next launch of that name. So the folders of a topic are numbered, and a rank joins the earliest
that it is not yet in.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import gpudyno.clock
from gpudyno.clock import Clock, wait_until
from gpudyno.cluster.rank import Rank
from gpudyno.files import private_folder, remove_older, write_privately

_PREFIX = ".gpudyno-ranks-"
_ABANDONED_AFTER_DAYS = 30


def shared_folder(given: Path | None) -> Path:
    """The folder that the user gave, else Slurm's submit folder, else the working folder."""
    folder = given or Path(os.environ.get("SLURM_SUBMIT_DIR", "."))
    with suppress(FileNotFoundError):  # a deleted working folder harms only ranks that meet there
        return folder.absolute()
    return folder


class Rendezvous:
    """One rank's access to the folder. Nothing is created before `join`.

    Each rank has one report there, and any rank may post messages under names that are not numbers.
    A reader sees a file whole or not at all. Writing raises OSError, also once the folder is taken.
    """

    def __init__(
        self, shared: Path | None, rank: Rank, topic: str, clock: Clock = gpudyno.clock
    ) -> None:
        self.shared, self.rank, self.clock = shared_folder(shared), rank, clock
        self._parent = self.shared / f"{_PREFIX}{rank.launch}-{topic}"
        self._folder = self._parent / "0"
        self._is_taken = False

    def join(self, report: bytes | None = b"") -> None:
        """Enter the folder with this report. With None, the next `join` picks the same folder."""
        try:
            self._enter(report)
        except FileNotFoundError:  # another rank took the folder at that very moment
            self._enter(report)

    def report(self, report: bytes) -> None:
        """Replace this rank's report."""
        self.post(str(self.rank.number), report)

    def joined(self) -> list[int]:
        """The ranks that have a report there. Thousands of ranks must not all keep asking."""
        return _numbered(self._folder)

    def reports(self) -> dict[int, bytes]:
        """Every rank's latest report, in the order of the ranks."""
        return {rank: (self._folder / str(rank)).read_bytes() for rank in self.joined()}

    def has_joined(self, rank: int) -> bool:
        """Whether that rank has a report there."""
        return self._refresh() and os.path.lexists(self._folder / str(rank))

    def is_open(self) -> bool:
        """Whether this rank has joined, and no other has taken the folder since."""
        return self.has_joined(self.rank.number)

    def post(self, name: str, message: bytes) -> None:
        """Leave a message, in place of any other of that name."""
        write_privately(self._folder / name, message, durable=False)

    def post_first(self, name: str, message: bytes) -> bool:
        """Leave a message unless there is one of that name. Only one rank gets True."""
        own = f"{name}-{os.urandom(6).hex()}"
        self.post(own, message)
        with suppress(FileExistsError):  # which NFS may also report for a link that it has made
            (self._folder / name).symlink_to(own)
        return (self._folder / name).readlink().name == own

    def read(self, name: str) -> bytes | None:
        """The message of that name, if there is one."""
        with suppress(FileNotFoundError):
            if self._refresh():
                return (self._folder / name).read_bytes()
        return None

    def remove(self, name: str) -> None:
        """Remove the message of that name, if there is one."""
        (self._folder / name).unlink(missing_ok=True)

    def wait_until_taken(self, seconds: float) -> None:
        """Wait for another rank to take the folder."""
        wait_until(lambda: not self.is_open(), seconds, self.clock)

    def take(self) -> bool:
        """Move the folder out of the others' reach, to read and close it. Only one rank can."""
        with suppress(FileNotFoundError):
            if not self._is_taken:
                self._folder = self._folder.rename(self._parent / f"taken-{os.urandom(6).hex()}")
                self._is_taken = True
        return self._is_taken

    def close(self) -> None:
        """Remove the folder, unless another rank has taken it, and those that old launches left."""
        with suppress(OSError):
            if self._refresh() and self.take():
                shutil.rmtree(self._folder, ignore_errors=True)
                remove_older(self.shared.glob(f"{_PREFIX}*"), days=_ABANDONED_AFTER_DAYS)
                self._parent.rmdir()  # which fails while it holds a later folder

    def wait_for_close(self, seconds: float) -> None:
        """Wait for a rank that has taken the folder: our exit may make the launcher kill it."""
        with suppress(OSError):  # that rank has removed the folder just as it was listed
            wait_until(lambda: not any(self._parent.glob("taken-*")), seconds, self.clock)

    def _enter(self, report: bytes | None) -> None:
        numbers, own = _numbered(private_folder(self._parent)), str(self.rank.number)
        lacking = (n for n in numbers if not os.path.lexists(self._parent / str(n) / own))
        number = next(lacking, max(numbers, default=-1) + 1)
        self._folder, self._is_taken = private_folder(self._parent / str(number)), False
        if report is not None:
            self.report(report)

    def _refresh(self) -> bool:
        """Whether the folder is there and this user's. Opening it makes NFS drop its cache."""
        with suppress(OSError):
            os.close(os.open(self._folder, os.O_RDONLY))
            return self._parent.lstat().st_uid == os.geteuid()
        return False


def _numbered(folder: Path) -> list[int]:
    os.utime(folder)  # or NFS may list it from its cache
    return sorted(int(path.name) for path in folder.iterdir() if path.name.isdecimal())
