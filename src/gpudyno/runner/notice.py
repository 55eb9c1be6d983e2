"""The job's first failure."""

import os
import time
from contextlib import suppress
from pathlib import Path

from gpudyno.files import write_privately

_SECONDS_FOR_RANK_0_TO_SAVE = 5.0


class Notice:
    """The job's first failure, in a file. That is how rank 0 learns of it in time to save the
    results, before the launcher kills every rank."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def post(self, text: str) -> bool:
        """False if another rank was first."""
        draft = self._path.with_name(f"{self._path.name}-{os.urandom(4).hex()}")
        try:
            write_privately(draft, text.encode(errors="replace"))
            os.link(draft, self._path)  # which fails if it exists, and never shows half a text
        except FileExistsError:
            return False
        except OSError:
            pass  # rank 0 then has what it saved along the way
        finally:
            with suppress(OSError):
                draft.unlink()
        return True

    def read(self) -> str | None:
        with suppress(OSError):
            if self._path.lstat().st_uid == os.geteuid():
                return self._path.read_text(errors="replace")
        return None

    def wait_for_rank_0(self) -> None:
        """It removes the notice when it has saved."""
        deadline = time.monotonic() + _SECONDS_FOR_RANK_0_TO_SAVE
        while self.read() is not None and time.monotonic() < deadline:
            time.sleep(0.02)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
