"""Where state files lie, and which of them a `--diff` starts from."""

import math
import os
import re
import stat
import tempfile
from contextlib import suppress
from glob import escape
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gpudyno.cluster.processes import is_running, lineage
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.energy.snapshots import Snapshot, read_snapshot, write_snapshot
from gpudyno.errors import UsageError
from gpudyno.files import private_folder, remove_older, require_replaceable
from gpudyno.forms import ENERGY_STATE

_KEPT_DAYS = 30


class _State(NamedTuple):
    path: Path
    rank: int | None
    snapshot: Snapshot

    def owner(self) -> str | None:
        """The script whose save it is, if that still runs.

        A subshell or a helper that only saves leaves the save to its caller. One that has also
        made the diff is done with it.
        """
        candidates = self.snapshot.lineage[: 1 if self.snapshot.reported else None]
        return next(filter(is_running, candidates), None)


class Store:
    """The state files of one job on this node.

    Ranks may land elsewhere at the diff, so they look up a node's files and not only a rank's.
    """

    def __init__(self, named: Path | None, rank: Rank) -> None:
        if named and named.is_dir():
            raise UsageError(f"the state file {named} is a folder")
        self._rank = rank
        self._named = named
        self._lineage = lineage()
        node = node_name().replace("/", "_")
        if named:
            self._stem = named.parent / f"{named.name}.{node}"
            self.path = self._with_suffix(f".rank{rank.number}") if rank.size > 1 else named
        else:
            job = f"-{rank.job}" if rank.job else ""
            folder = Path(tempfile.gettempdir(), f"gpudyno-{os.geteuid()}")
            self._stem = folder / f"gpu-energy{job}.{node}"
            # Steps and scripts that run side by side must not share a file.
            step = f".rank{rank.number}-{rank.launch}" if rank.launch else ""
            self.path = self._with_suffix(f"{step}.pid{os.getppid()}")

    def save(self, snapshot: Snapshot) -> bool:
        """Store the snapshot. True if it replaced a save that no diff had reported."""
        is_loss = False
        try:
            if not self._named:
                self._clean_up()
            elif self.path != self._named:  # a diff reads FILE itself beside the ranks' own
                require_replaceable(self._named, ENERGY_STATE)
            with suppress(UsageError, OSError):
                is_loss = not read_snapshot(self.path).reported
            write_snapshot(self.path, replace(snapshot, lineage=self._lineage[1:]))
        except OSError as error:
            raise UsageError(f"cannot save to {error.filename}: {error.strerror}") from None
        return is_loss

    def load(self) -> list[Snapshot]:
        """The save that a diff starts from, which a launch makes in several parts. Earliest first.

        Its files stay, so that the diff can be repeated, and are marked as reported.
        """
        try:
            states = self._chosen(self._states())
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
        for state in states:
            if not state.snapshot.reported:
                self._mark_reported(state)
        return [state.snapshot for state in states]

    def _chosen(self, states: list[_State]) -> list[_State]:
        if not states:
            where = self._named or self._stem.parent
            raise UsageError(f"nothing was saved in {where}: run --save first, on this node")
        states = [state for state in states if state.snapshot.node == node_name()] or states
        best = states[-1] if self._named else self._preferred(states)
        if not best.snapshot.launch:
            return [best]
        by_rank = {s.rank: s for s in states if s.snapshot.launch == best.snapshot.launch}
        if self._is_of_this_launch(best) and self._rank.number in by_rank:
            # The other ranks' files may still be those of an earlier phase.
            return [best if best.rank == self._rank.number else by_rank[self._rank.number]]
        return sorted(by_rank.values(), key=lambda state: state.snapshot.saved_at)

    def _preferred(self, states: list[_State]) -> _State:
        """This script's own save, or else the latest."""
        best = max(reversed(states), key=self._closeness)
        if best.snapshot.reported and self._rank.job and not self._rank.launch:
            # The batch script is done with its own, and has since saved through a step.
            later = states[states.index(best) + 1 :]
            if fresh := [s for s in later if s.snapshot.launch and not s.snapshot.reported]:
                best.path.unlink(missing_ok=True)  # or a repeated diff would go back to it
                return fresh[-1]
        return best

    def _closeness(self, state: _State) -> tuple[bool, float]:
        is_of_launch = self._is_of_this_launch(state)
        # A job's nodes must agree, and only its first can see which script started a step.
        is_comparable = is_of_launch or not (self._rank.job and self._rank.launch)
        if is_comparable and (owner := state.owner()) in self._lineage:
            return is_of_launch, -self._lineage.index(owner)
        return is_of_launch, -math.inf

    def _is_of_this_launch(self, state: _State) -> bool:
        return bool(self._rank.launch) and state.snapshot.launch == self._rank.launch

    def _mark_reported(self, state: _State) -> None:
        shared = [name for name in state.snapshot.lineage if name in self._lineage]
        marked = replace(
            state.snapshot,
            lineage=shared or state.snapshot.lineage,
            reported=True,
            reported_by=self._rank.launch,
        )
        with suppress(OSError, UsageError):
            status = state.path.stat()
            # A file that was shared or protected since the save stays as it is.
            if status.st_uid == os.geteuid() and stat.S_IMODE(status.st_mode) == 0o600:
                write_snapshot(state.path, marked)

    def _states(self) -> list[_State]:
        """This job's saves on this node, the earliest first."""
        if not self._named and self._stem.parent.exists():
            private_folder(self._stem.parent)
        states = []
        for path in self._paths():
            with suppress(FileNotFoundError):
                states.append(self._state(path))
        return sorted(states, key=lambda state: state.snapshot.saved_at)

    def _paths(self) -> list[Path]:
        folder, name = self._stem.parent, escape(self._stem.name)
        ranked = list(folder.glob(f"{name}.rank[0-9]*"))
        if self._named:
            # Ranks write beside FILE, so one from mktemp stays empty.
            is_unused = ranked and self._named.is_file() and not self._named.stat().st_size
            return ranked if is_unused else [*ranked, self._named]
        return [*ranked, *folder.glob(f"{name}.pid[0-9]*"), self._stem]

    def _state(self, path: Path) -> _State:
        rank = re.match(r"\.rank([0-9]+)", path.name.removeprefix(self._stem.name))
        return _State(path, int(rank[1]) if rank else None, read_snapshot(path))

    def _clean_up(self) -> None:
        """Remove old saves, and those that a script has reported and left behind."""
        remove_older(private_folder(self._stem.parent).glob("gpu-energy*"), days=_KEPT_DAYS)
        for path in self._paths():
            with suppress(OSError, UsageError):
                state = self._state(path)
                if state.snapshot.reported and not state.owner():
                    path.unlink()

    def _with_suffix(self, suffix: str) -> Path:
        return self._stem.with_name(self._stem.name + suffix)
