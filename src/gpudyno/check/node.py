"""Measuring this node. Every call of a driver is made in a worker, since any of them can hang."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from typing import NamedTuple

from gpudyno.check.affinity import measure_affinity
from gpudyno.check.benchmarks import CPU_HASH
from gpudyno.check.hardware import chosen_gpus
from gpudyno.check.lane import Lane
from gpudyno.cluster.rank import node_name
from gpudyno.engine.axes import Case
from gpudyno.errors import UsageError
from gpudyno.results.model import Result, Run
from gpudyno.suites.transfer.host import default_size
from gpudyno.suites.transfer.sites import cpu_nodes, site_of
from gpudyno.topology.machine import this_machine
from gpudyno.topology.pages import PlacementError

_HASH: Case = {"algorithm": "xxh64", "size": 64, "rows": 2**22, "hash_bits": 64, "chunk_bits": 64}
_PINNED: Case = {"memory": "pinned", "engine": "copy", "size": 2**26}
# In order. ECC and NVLink come last, to count what the load has brought out.
_PARTS: dict[str, Case] = {
    "check.idle": {},
    "transfer.local": {"engine": "kernel", "size": 2**29},
    "hash": _HASH | {"gpus": 1, "mode": "independent"},
    "check.launch": {},
    "check.pcie": {},
    "transfer.h2d": _PINNED,
    "transfer.d2h": _PINNED,
    "affinity": {},
    "check.load": {},
    "check.ecc": {},
    "check.nvlink": {},
}
# These share the host's CPUs, memory or uplinks. The rest run on all GPUs at once.
_IN_TURN = ("check.launch", "check.pcie", "transfer.h2d", "transfer.d2h", "affinity")
_PEER, _ON_THE_CPU = "transfer.peer_write", ("transfer.host", "hash")


class _Task(NamedTuple):
    device: str
    name: str
    params: Case


def measure(*, devices: str | None, hang_timeout: float) -> Iterator[Run]:
    """Runs of unjudged results, as they end. `devices` is -d; a bad one is a UsageError."""
    with ExitStack() as stack:
        host = _lane(stack, "cpu", hang_timeout)
        inventory = host.run("check.gpus", {"devices": devices or ""})
        if refusal := inventory.results[0].settings.get("refused"):
            raise UsageError(refusal)
        yield inventory
        gpus = chosen_gpus(inventory.results[0])
        for case in _host_cases():
            yield host.run("transfer.host", case)
        if not gpus:
            yield host.run("hash", CPU_HASH)
        # That worker stays, since a driver without persistence mode is slow to start again.
        tasks = [_Task(gpu, name, params) for gpu in gpus for name, params in _PARTS.items()]
        yield from _on_gpus([*tasks, *_ring(gpus)], hang_timeout)


def measure_again(suspects: Sequence[Result], *, hang_timeout: float) -> Iterator[Run]:
    """Those that `measure` gave on this node, and a new look for other work on their GPUs."""
    node = node_name()
    tasks = [_Task(s.where.device, s.benchmark, s.params) for s in suspects if s.where.host == node]
    with ExitStack() as stack:
        host = _lane(stack, "cpu", hang_timeout)
        for device, name, params in tasks:
            if device == "cpu" and name in _ON_THE_CPU:
                yield host.run(name, params)
    tasks = [t for t in tasks if t.device.startswith("gpu:") and t.name in (*_PARTS, _PEER)]
    looks = [_Task(gpu, "check.idle", {}) for gpu in dict.fromkeys(task.device for task in tasks)]
    yield from _on_gpus([*looks, *(t for t in tasks if t.name != "check.idle")], hang_timeout)


def _host_cases() -> Iterator[Case]:
    """Each NUMA node's cores, on their nearest memory."""
    for node in cpu_nodes():
        case: Case = {"memory_node": node, "cpu_node": node, "size": default_size(), "threads": 0}
        with suppress(PlacementError):  # the case is then skipped, with the reason
            site = site_of(node)
            case |= {
                "memory_node": site.memory_node,
                "threads": len(this_machine().cores(site.cpus)),
            }
        yield case


def _ring(gpus: list[str]) -> Iterator[_Task]:
    """Each GPU writes to the next, so that each sends and receives once."""
    for gpu, peer in zip(gpus, [*gpus[1:], *gpus[:1]], strict=True):
        if gpu != peer:
            index = int(peer.removeprefix("gpu:"))
            yield _Task(gpu, _PEER, {"peer": index, "ways": 1, "engine": "copy", "size": 2**28})


def _on_gpus(tasks: list[_Task], hang_timeout: float) -> Iterator[Run]:
    labels = list(dict.fromkeys(task.device for task in tasks))
    # A worker dies with the thread that started it, so the threads outlive the lanes.
    with ThreadPoolExecutor(len(labels) or 1) as threads, ExitStack() as stack:
        lanes = {label: _lane(stack, label, hang_timeout) for label in labels}
        for part in _PARTS:
            due = [(lanes[task.device], task) for task in tasks if task.name == part]
            # Once two have hung, the rest run at once, so that the waits do not add up.
            while due and part in _IN_TURN and sum(bool(n.hangs) for n in lanes.values()) < 2:
                yield _run(*due.pop(0))
            futures = [threads.submit(_run, *each) for each in due]
            yield from (future.result() for future in as_completed(futures))
        list(threads.map(Lane.close, lanes.values()))
    stuck = {label for label, lane in lanes.items() if lane.hangs}
    # One new process has all the contexts, since a GPU in exclusive mode allows no second one.
    with ExitStack() as stack:
        lane = _lane(stack, "peers", hang_timeout)
        for device, name, params in tasks:
            if name == _PEER and stuck.isdisjoint([device, f"gpu:{params['peer']}"]):
                yield lane.run(name, params, device)


def _run(lane: Lane, task: _Task) -> Run:
    return measure_affinity(lane) if task.name == "affinity" else lane.run(task.name, task.params)


def _lane(stack: ExitStack, label: str, hang_timeout: float) -> Lane:
    lane = Lane(label, hang_timeout)
    stack.callback(lane.kill)
    return lane
