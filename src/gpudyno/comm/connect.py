"""Joining the ranks of a job, through what it has: torch.distributed, MPI or a shared folder."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from gpudyno.cluster.launcher import TORCHRUN, current_launcher
from gpudyno.cluster.mpi_launch import mismatch
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.cluster.rendezvous import Rendezvous, shared_folder
from gpudyno.comm.group import DEFAULT_TIMEOUT, Group, GroupLostError
from gpudyno.comm.mailboxes import FolderStore, MpiMailbox, StoreMailbox
from gpudyno.comm.tree import Mailbox, Tree
from gpudyno.errors import UsageError

_TOPIC = "group"


@cache
def job_group() -> Group:
    """The group of a user's own program, which lasts until that ends."""
    try:
        group = connect()
    except GroupLostError:
        _abort_mpi_at_exit()
        raise
    atexit.register(_at_exit, group)
    return group


def connect(
    *,
    timeout: float = DEFAULT_TIMEOUT,
    shared: Path | None = None,
    on_waiting: Callable[[], None] = lambda: None,
) -> Group:
    """The group of all ranks. Call it on each, once the user's code has started its library.

    It never starts MPI itself: with a library that does not suit the launcher, that would abort.
    """
    launch = Rank.current()
    mailbox: Mailbox
    mpi, store = _started_mpi(launch), None
    try:
        if mpi:
            mailbox, rank, size = MpiMailbox(mpi, timeout), mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
        elif found := _torch_store(launch):
            store, rank, size = found
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            mailbox = StoreMailbox(store, f"gpudyno-{attempt}", rank)
        else:
            rank, size = launch.number, launch.size
            folder = FolderStore(Rendezvous(shared, launch, _TOPIC))
            mailbox = StoreMailbox(folder, "message", rank, on_close=folder.close)
    except OSError as error:
        raise GroupLostError(f"the ranks could not meet: {error}") from None
    tree = Tree(mailbox, rank, size, on_waiting)
    try:
        return Group(
            tree, node_name(), timeout=timeout, start_matters=bool(mpi) or store is not None
        )
    except GroupLostError as error:
        mailbox.close()
        if mpi or store is not None:
            raise
        raise GroupLostError(
            f"{error}. Without MPI or torch.distributed the ranks meet in {shared_folder(shared)}, "
            "which every node must be able to write"
        ) from None


def notice_libraries(group: Group) -> None:
    """All ranks ask together whether MPI or torch.distributed has started since they met."""
    if not group.start_matters:
        has_library = bool(_started_mpi(Rank.current()) or _started_torch())
        if any(group.exchange("library", has_library, bool)):
            group.expect_collectives()


def remove_folder(shared: Path | None) -> None:
    """Clean up after a group that met in a folder, and whose processes could not close it."""
    Rendezvous(shared, Rank.current(), _TOPIC).close()


def _started_mpi(launch: Rank) -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    if not mpi or not mpi.Is_initialized() or mpi.Is_finalized():
        return None
    launcher = current_launcher()
    if mpi.COMM_WORLD.size < launch.size and launcher is not TORCHRUN:
        # Every collective would be timed on one rank alone.
        cause = mismatch(launcher, mpi.get_vendor()[0])
        raise UsageError(f"each of the {launch.size} ranks is alone in MPI: {cause}")
    return mpi if mpi.COMM_WORLD.size > 1 else None


def _started_torch() -> Any:
    torch = sys.modules.get("torch.distributed")
    return torch if torch and torch.is_available() and torch.is_initialized() else None


def _torch_store(launch: Rank) -> tuple[Any, int, int] | None:
    """With this rank and the number of ranks. torchrun has a store before any process group."""
    if (torch := _started_torch()) and torch.get_world_size() >= launch.size:
        store = torch.distributed_c10d._get_default_store()  # only new releases have a public way
        return store, torch.get_rank(), torch.get_world_size()
    if current_launcher() is TORCHRUN and launch.size > 1:
        with suppress(ImportError):  # torchrun may start another Python than its own
            store, rank, size = next(import_module("torch.distributed").rendezvous("env://"))
            return store, rank, size
    return None


def _at_exit(group: Group) -> None:
    if isinstance(group.tree.mailbox, MpiMailbox) and sys.modules["mpi4py.MPI"].Is_finalized():
        return  # the program has ended MPI, and any call now would abort
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)  # uncaught
    if group.lost or (is_interrupted and group.size > 1):
        _abort_mpi_at_exit()
    group.close()


def _abort_mpi_at_exit() -> None:
    """MPI_Finalize would wait for ever for ranks that are stuck in a collective."""
    if "mpi4py.MPI" in sys.modules:
        import_module("mpi4py.run").set_abort_status(1)
