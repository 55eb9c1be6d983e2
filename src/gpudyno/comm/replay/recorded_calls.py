"""mpi4py's communicators and windows, with the same arguments, as calls on a Recorder."""

from collections.abc import Callable
from typing import Any

from gpudyno.comm.library import MPI
from gpudyno.comm.replay.recorder import Recorder, Request
from gpudyno.comm.replay.stand_ins import Handle, NotReplayable, handle, message

_ANY_SOURCE, _ANY_TAG = MPI.ANY_SOURCE, MPI.ANY_TAG


class _Recorded(Handle):
    def __init__(self, name: str, real: Any, recorder: Recorder) -> None:
        super().__init__(name, real)
        self._recorder = recorder

    def _call(self, name: str, *words: int) -> Request | None:
        return self._recorder.call(name, *words, handle(self))


class Comm(_Recorded):
    """An intracommunicator."""

    def __init__(self, name: str, real: MPI.Intracomm, recorder: Recorder) -> None:
        super().__init__(name, real, recorder)
        self.rank, self.size = real.rank, real.size

    def Get_rank(self) -> int:
        return self.rank

    def Get_size(self) -> int:
        return self.size

    def _send(self, name: str, buf: Any, dest: int, tag: int = 0) -> Request | None:
        return self._call(name, *message(buf), dest, tag)

    def Irecv(self, buf: Any, source: int = _ANY_SOURCE, tag: int = _ANY_TAG) -> Request | None:
        return self._call("Irecv", *message(buf, writable=True), source, tag)

    def Recv(self, buf: Any, source: int = _ANY_SOURCE, tag: int = _ANY_TAG) -> None:
        self._recorder.call("Recv", *self._receiving(buf, source, tag))

    def Sendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = _ANY_SOURCE,
        recvtag: int = _ANY_TAG,
    ) -> None:
        receiving = self._receiving(recvbuf, source, recvtag)
        self._recorder.call("Sendrecv", *message(sendbuf), dest, sendtag, *receiving)

    def _receiving(self, buf: Any, source: int, tag: int) -> tuple[int, ...]:
        return *message(buf, writable=True), source, tag, handle(self), self._recorder.statuses()

    def _bcast(self, name: str, buf: Any, root: int = 0) -> Request | None:
        return self._call(name, *message(buf, writable=self.rank != root), root)

    def _reduce(
        self, name: str, sendbuf: Any, recvbuf: Any, op: Any = MPI.SUM, root: int = 0
    ) -> Request | None:
        if self.rank == root:
            return self._call(name, *_operands(sendbuf, recvbuf), handle(op), root)
        start, count, datatype = message(recvbuf if sendbuf is MPI.IN_PLACE else sendbuf)
        return self._call(name, start, 0, count, datatype, handle(op), root)

    def _allreduce(
        self, name: str, sendbuf: Any, recvbuf: Any, op: Any = MPI.SUM
    ) -> Request | None:
        return self._call(name, *_operands(sendbuf, recvbuf), handle(op))

    def _reduce_scatter(
        self, name: str, sendbuf: Any, recvbuf: Any, op: Any = MPI.SUM
    ) -> Request | None:
        if sendbuf is MPI.IN_PLACE:
            raise NotReplayable(f"calls {name} in place")
        return self._call(name, *_operands(sendbuf, recvbuf, self.size), handle(op))

    def _gather(self, name: str, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request | None:
        received = message(recvbuf if self.rank == root else None, writable=True, blocks=self.size)
        return self._call(name, *message(sendbuf), *received, root)

    def _scatter(self, name: str, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request | None:
        sent = message(sendbuf if self.rank == root else None, blocks=self.size)
        return self._call(name, *sent, *message(recvbuf, writable=True), root)

    def _allgather(self, name: str, sendbuf: Any, recvbuf: Any) -> Request | None:
        received = message(recvbuf, writable=True, blocks=self.size)
        return self._call(name, *message(sendbuf), *received)

    def _alltoall(self, name: str, sendbuf: Any, recvbuf: Any) -> Request | None:
        received = message(recvbuf, writable=True, blocks=self.size)
        return self._call(name, *message(sendbuf, blocks=self.size), *received)


def _operands(sendbuf: Any, recvbuf: Any, blocks: int = 1) -> tuple[int, ...]:
    """Both addresses of a reduction, and their common count and datatype."""
    sent, received = message(sendbuf, blocks=blocks), message(recvbuf, writable=True)
    if sendbuf is not MPI.IN_PLACE and sent[1:] != received[1:]:
        raise NotReplayable("reduces buffers that differ in count or type")
    return sent[0], *received


class Win(_Recorded):
    """A window for one-sided calls."""

    def _put(self, name: str, origin: Any, target_rank: int, target: Any = None) -> Request | None:
        own = message(origin, writable="get" in name.lower())
        return self._call(name, *own, target_rank, *_target(target, own))

    def _accumulate(
        self, name: str, origin: Any, target_rank: int, target: Any = None, op: Any = MPI.SUM
    ) -> Request | None:
        own = message(origin)
        return self._call(name, *own, target_rank, *_target(target, own), handle(op))

    def _get_accumulate(
        self,
        name: str,
        origin: Any,
        result: Any,
        target_rank: int,
        target: Any = None,
        op: Any = MPI.SUM,
    ) -> Request | None:
        own, fetched = message(origin), message(result, writable=True)
        return self._call(name, *own, *fetched, target_rank, *_target(target, own), handle(op))

    def Fence(self, assertion: int = 0) -> None:
        self._call("Win_fence", assertion)

    def Post(self, group: Handle, assertion: int = 0) -> None:
        self._call("Win_post", handle(group), assertion)

    def Start(self, group: Handle, assertion: int = 0) -> None:
        self._call("Win_start", handle(group), assertion)

    def Lock(self, rank: int, lock_type: int = MPI.LOCK_EXCLUSIVE, assertion: int = 0) -> None:
        self._call("Win_lock", lock_type, rank, assertion)

    def Lock_all(self, assertion: int = 0) -> None:
        self._call("Win_lock_all", assertion)

    def _on_rank(self, name: str, rank: int) -> None:
        self._call(f"Win_{name.lower()}", rank)

    def _on_window(self, name: str) -> None:
        self._call(f"Win_{name.lower()}")


def _target(target: Any, origin: tuple[int, int, int]) -> tuple[int, int, int]:
    """The displacement, count and datatype, which default to the origin's."""
    match target:
        case None | int():
            return target or 0, origin[1], origin[2]
        case [displacement, count, Handle() as datatype]:
            return displacement, count, handle(datatype)
    raise NotReplayable("passes a target in a form that only mpi4py reads")


def _named(method: Callable[..., object], name: str) -> Callable[..., object]:
    return lambda self, *arguments, **keywords: method(self, name, *arguments, **keywords)


_METHODS: list[tuple[type, Any, str]] = [
    (Comm, Comm._send, "Send Ssend Bsend Rsend Isend Issend Ibsend Irsend"),
    (Comm, Comm._call, "Barrier Ibarrier"),
    (Comm, Comm._bcast, "Bcast Ibcast"),
    (Comm, Comm._reduce, "Reduce Ireduce"),
    (Comm, Comm._allreduce, "Allreduce Iallreduce Scan Iscan Exscan Iexscan"),
    (Comm, Comm._reduce_scatter, "Reduce_scatter_block Ireduce_scatter_block"),
    (Comm, Comm._gather, "Gather Igather"),
    (Comm, Comm._scatter, "Scatter Iscatter"),
    (Comm, Comm._allgather, "Allgather Iallgather"),
    (Comm, Comm._alltoall, "Alltoall Ialltoall"),
    (Win, Win._put, "Put Rput Get Rget"),
    (Win, Win._accumulate, "Accumulate Raccumulate"),
    (Win, Win._get_accumulate, "Get_accumulate Rget_accumulate"),
    (Win, Win._on_rank, "Unlock Flush Flush_local"),
    (Win, Win._on_window, "Complete Wait Unlock_all Flush_all Flush_local_all Sync"),
]
for _owner, _method, _names in _METHODS:
    for _name in _names.split():
        setattr(_owner, _name, _named(_method, _name))
