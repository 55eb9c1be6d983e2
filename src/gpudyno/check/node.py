"""Measuring this node's host and GPUs. Every call of a driver is made in a worker, as it may hang.

Call these in a child process. When that is killed, its workers die with it.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from gpudyno.check.judge.facts import chosen_gpus
from gpudyno.check.part import IDLE, INVENTORY, Part, Scope, Task, find_part, scope_of
from gpudyno.check.request import Request
from gpudyno.check.worker import PartWorker
from gpudyno.errors import UsageError
from gpudyno.results.model import Run


def measure(request: Request) -> Iterator[Run]:
    """A run for each result, as it ends. A bad -d raises UsageError before the first."""
    host, gpus = PartWorker(request.hang_timeout, on_gpu=False), []
    if part := find_part(request.parts, INVENTORY, "cpu"):
        run = host.measure(part, Task(INVENTORY, "cpu", {"devices": request.devices or ""}))
        (inventory,) = run.results
        if refusal := inventory.settings.get("refused"):
            raise UsageError(refusal)
        inventory.params, gpus = {}, chosen_gpus(inventory)
        yield run
    parts = [part for part in request.parts_in(Scope.HOST, Scope.GPU) if part.name != INVENTORY]
    yield from _run(request, [task for part in parts for task in part.tasks(gpus)], host)


def measure_again(request: Request, tasks: list[Task]) -> Iterator[Run]:
    """Repeat these tasks, after a new reading of the other work on their GPUs."""
    idle = [Task(IDLE, device, {}) for device in dict.fromkeys(task.device for task in tasks)]
    others = [task for task in tasks if task.name != IDLE]
    return _run(request, [*idle, *others], PartWorker(request.hang_timeout, on_gpu=False))


def _run(request: Request, tasks: list[Task], host: PartWorker) -> Iterator[Run]:
    for part in request.parts_in(Scope.HOST):
        yield from (host.measure(part, task) for task in _of(part, tasks))
    # The host's worker stays, since a driver without persistence mode is slow to start again.
    workers = {task.device: PartWorker(request.hang_timeout, on_gpu=True) for task in tasks}
    # A worker dies with the thread that started it, so the threads outlive the workers.
    with ThreadPoolExecutor(len(workers) or 1) as threads:
        for part in request.parts_in(Scope.GPU):
            due = [task for task in _of(part, tasks) if "peer" not in task.params]
            # Once two GPUs have hung, the rest run at once, so that the waits do not add up.
            while due and part.in_turn and sum(w.hangs > 0 for w in workers.values()) < 2:
                task = due.pop(0)
                yield workers[task.device].measure(part, task)
            futures = [threads.submit(workers[task.device].measure, part, task) for task in due]
            yield from (future.result() for future in as_completed(futures))
        list(threads.map(PartWorker.close, workers.values()))
    stuck = {device for device, worker in workers.items() if worker.hangs}
    # One new process has all the contexts, since a GPU in exclusive mode allows no second one.
    peers = PartWorker(request.hang_timeout, on_gpu=True)
    for part in request.parts_in(Scope.GPU):
        for task in (task for task in _of(part, tasks) if "peer" in task.params):
            if stuck.isdisjoint([task.device, f"gpu:{task.params['peer']}"]):
                yield peers.measure(part, task)
    peers.kill()
    host.kill()


def _of(part: Part, tasks: list[Task]) -> list[Task]:
    return [task for task in tasks if (task.name, scope_of(task.device)) == (part.name, part.scope)]
