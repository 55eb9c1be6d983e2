"""Measuring this node's host and GPUs. Every call of a driver is made in a worker, as it may hang.

Call these in a child process. When that is killed, its workers die with it.
"""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace

from gpudyno.check.judge.facts import chosen_gpus
from gpudyno.check.judge.load import WHY_NO_PEER
from gpudyno.check.part import IDLE, INVENTORY, Part, Scope, Task, find_part, scope_of
from gpudyno.check.request import Request
from gpudyno.check.watch import with_rises
from gpudyno.check.worker import PartWorker, PassiveWorker
from gpudyno.engine.axes import Case
from gpudyno.errors import UsageError
from gpudyno.results.level import Level
from gpudyno.results.model import Run
from gpudyno.runner.messages import Idle

# None is a sign of life, during a long wait. Idle comes before a burn and after it, where the node
# waits for the others: the network is loaded in between, which would slow any other part.
Runs = Iterator[Run | Idle | None]

_SECONDS_BETWEEN_SIGNS = 1.0
_MOST_ON_A_PEER = 3 << 29  # the bytes of a burn's context and blocks there


def measure(request: Request) -> Runs:
    """A run for each result, as it ends. A bad -d raises UsageError before the first."""
    is_passive = request.level is Level.PASSIVE
    worker = PassiveWorker if is_passive else PartWorker
    host, gpus = worker(request.hang_timeout, on_gpu=False), []
    if part := find_part(request.parts, INVENTORY, "cpu"):
        case: Case = {"devices": request.devices or "", "with_cuda": not is_passive}
        run = host.measure(part, Task(INVENTORY, "cpu", case))
        (inventory,) = run.results
        if refusal := inventory.settings.get("refused"):
            raise UsageError(refusal)
        inventory.params, gpus = {}, chosen_gpus(inventory)
        yield run
    parts = [part for part in request.parts_in(Scope.HOST, Scope.GPU) if part.name != INVENTORY]
    burn: Case = {"seconds": request.duration or 0}
    parts = [replace(p, case=p.case | burn) if p.level is Level.BURN else p for p in parts]
    yield from _run(request, [task for part in parts for task in part.tasks(gpus)], host)


def measure_again(request: Request, tasks: list[Task]) -> Runs:
    """Repeat these tasks. Their devices are watched again, and their other work is read anew."""
    gpus = [d for d in dict.fromkeys(task.device for task in tasks) if scope_of(d) == Scope.GPU]
    parts = [part for part in request.parts_in(Scope.GPU) if part.name == IDLE or part.is_watched]
    readings = [task for part in parts for task in part.tasks(gpus) if task not in tasks]
    return _run(request, [*readings, *tasks], PartWorker(request.hang_timeout, on_gpu=False))


def keep_watch(request: Request, run: Run) -> Iterator[Run | Idle]:
    """Take the watched readings of this node's run again after each `Idle`, without end.

    One worker takes them all, since only a process that lives on gets the Xid events in between.
    """
    host, due = PartWorker(request.hang_timeout, on_gpu=False), []
    for result in run:
        part = find_part(request.parts, result.benchmark, result.where.device)
        if part and part.is_watched and result.status == "ok":
            due.append((part, Task(part.name, result.where.device, result.params)))
    for part, task in due:  # which subscribes to the events
        host.measure(part, task)
    while True:
        yield Idle()
        yield from (host.measure(part, task) for part, task in due)


def _run(request: Request, tasks: list[Task], host: PartWorker) -> Runs:
    due = [(p, task) for p in request.parts_in(Scope.HOST, Scope.GPU) for task in _of(p, tasks)]
    watched = [(part, task) for part, task in due if part.is_watched]
    for part, task in due:
        if part.scope is Scope.HOST and not part.is_watched and part.level is not Level.BURN:
            yield host.measure(part, task)
    has_loads = not all(part.is_reading for part in request.parts)
    firsts = [host.measure(part, task) for part, task in watched]
    yield from _on_gpus(request, tasks, host)
    for (part, task), first in zip(watched, firsts, strict=True):
        yield _watched(first, host.measure(part, task)) if has_loads else first
    host.kill()


def _watched(first: Run, last: Run) -> Run:
    """The run that counts, of a watched part's two. A reading that went wrong is never dropped."""
    (earlier,), (later,) = first.results, last.results
    if earlier.status == later.status == "ok":
        last.results = [with_rises(earlier, later)]
    return last if earlier.status == "ok" or later.status == "failed" else first


def _on_gpus(request: Request, tasks: list[Task], host: PartWorker) -> Runs:
    parts = [part for part in request.parts_in(Scope.GPU) if not part.is_watched]
    devices = {task.device for task in tasks}
    workers = {own: PartWorker(request.hang_timeout, on_gpu=own != "cpu") for own in devices}
    # A worker dies with the thread that started it, so the threads outlive the workers.
    with ThreadPoolExecutor(len(workers) or 1) as threads:
        for part in parts:
            due = [task for task in _of(part, tasks) if "peer" not in task.params]
            if part.is_reading and part.name != IDLE:  # which waits, and so does all GPUs at once
                yield from (host.measure(part, task) for task in due)
                continue
            # Once two GPUs have hung, the rest run at once, so that the waits do not add up.
            while due and part.in_turn and sum(w.hangs > 0 for w in workers.values()) < 2:
                task = due.pop(0)
                yield workers[task.device].measure(part, task)
            if part.level is Level.BURN:
                burns = [
                    (p, t) for p in request.parts if p.name == part.name for t in _of(p, tasks)
                ]
                yield Idle()
                yield from _burn(burns, workers, threads)
                yield Idle()
            else:
                yield from _as_they_end(
                    {threads.submit(workers[t.device].measure, part, t) for t in due}
                )
        list(threads.map(PartWorker.close, workers.values()))
    stuck = {device for device, worker in workers.items() if worker.hangs}
    # One new process has all the contexts, since a GPU in exclusive mode allows no second one.
    peers = PartWorker(request.hang_timeout, on_gpu=True)
    for part in parts:
        for task in (task for task in _of(part, tasks) if "peer" in task.params):
            if stuck.isdisjoint([task.device, f"gpu:{task.params['peer']}"]):
                yield peers.measure(part, task)
    peers.kill()


def _burn(
    burns: list[tuple[Part, Task]], workers: dict[str, PartWorker], threads: ThreadPoolExecutor
) -> Runs:
    """The CPUs and all GPUs at once. Each GPU that is idle and sound copies to the next."""
    gpus = [task.device for part, task in burns if part.scope is Scope.GPU]
    ring = [gpu for gpu in gpus if not (workers[gpu].others_memory or workers[gpu].hangs)]
    why_not = dict.fromkeys(gpus if len(gpus) > 1 else [], "it takes two idle, sound GPUs")
    pairs = list(zip(ring, [*ring[1:], *ring[:1]], strict=True)) if len(ring) > 1 else []
    reaching = [
        threads.submit(workers[gpu].run_case, "check.reach_peer", {"neighbour": peer}, gpu, [gpu])
        for gpu, peer in pairs
    ]
    yield from (None for _ in _as_they_end(set(reaching)))
    for (gpu, peer), reached in zip(pairs, reaching, strict=True):
        (result,) = reached.result().results
        why_not[gpu] = result.reason or ""
        if result.status == "ok":
            workers[peer].known_memory += _MOST_ON_A_PEER
    for run in _as_they_end({threads.submit(workers[t.device].measure, p, t) for p, t in burns}):
        if isinstance(run, Run) and (why := why_not.get(run.results[0].where.device)):
            run.results[0].settings[WHY_NO_PEER] = why
        yield run
    # That frees the peers' memory for the memory test.
    list(threads.map(PartWorker.close, [workers[gpu] for gpu, _ in pairs]))


def _as_they_end(running: set[Future[Run]]) -> Runs:
    """A burn outlasts any timeout of this process. Each worker is held to its own."""
    while running:
        ended, running = wait(running, _SECONDS_BETWEEN_SIGNS, FIRST_COMPLETED)
        yield from (future.result() for future in ended)
        yield None


def _of(part: Part, tasks: list[Task]) -> list[Task]:
    return [task for task in tasks if (task.name, scope_of(task.device)) == (part.name, part.scope)]
