"""Which transfer cases make sense on a pool of GPUs, and what their results say together."""

from collections.abc import Sequence
from typing import Any

from gpudyno.engine.metrics import over, total
from gpudyno.errors import UsageError, unknown
from gpudyno.results.model import Result, Run
from gpudyno.runner.plan import Task
from gpudyno.sequences import grouped

MODULE = "gpudyno.suites.transfer.benchmarks"
CHOICES: dict[str, list[Any]] = {
    "engine": ["copy", "kernel"],
    "access": ["read", "write"],
    "direction": ["h2d", "d2h"],
    "ways": [1, 2],
}

_MAX_SIZE = 2**44
_NEED_TWO = ("transfer.peer_", "transfer.all_", "transfer.one_")
_NOTABLE_SHARE = 0.8


def partners(own: str, pool: Sequence[str]) -> list[str]:
    """The pool's other GPUs. One that is given twice is its own partner."""
    gpus = [label for label in pool if label != "cpu"]
    if own in gpus:
        gpus.remove(own)
    return gpus


def vet(tasks: list[Task], pool: Sequence[str]) -> list[Task]:
    """Refuse bad values. A benchmark that cannot run keeps one case, to say why."""
    for task in tasks:
        for name, value in task.params.items():
            if name in CHOICES and value not in CHOICES[name]:
                raise unknown(name, value, map(str, CHOICES[name]))
            if name == "size" and not 1 <= int(value) <= _MAX_SIZE:
                raise UsageError(f"a size is from 1 to 2^44 bytes, not {value}")
    groups = grouped(tasks, lambda task: (task.device, task.spec.name)).values()
    return [task for own in groups for task in [t for t in own if _can_run(t, pool)] or own[:1]]


def _can_run(task: Task, pool: Sequence[str]) -> bool:
    if task.spec.cpu_only or task.device == "cpu":
        return task.spec.cpu_only
    others = partners(task.device, pool)
    if "peer" in task.params:
        return f"gpu:{task.params['peer']}" in others
    return bool(others) or not task.spec.name.startswith(_NEED_TWO)


def conclude(run: Run, pool: Sequence[str]) -> None:
    """Compare the rate of all GPUs at once with the sum of their rates alone."""
    rates = {
        _key(r.benchmark, r, r.where.device): r.metrics.get("bytes_per_second") for r in run.results
    }
    for result in run.results:
        alone = result.benchmark.replace("transfer.all_", "transfer.")
        together = result.metrics.get("bytes_per_second")
        found = [rates.get(_key(alone, result, label)) for label in pool if label != "cpu"]
        parts = [rate for rate in found if rate]
        if alone == result.benchmark or not together or not parts or len(parts) < len(found):
            continue
        result.metrics["share_of_alone"] = share = over(together, total(parts), "1")
        if (share.high or share.value) < _NOTABLE_SHARE:
            result.notes.append(
                "The GPUs slow each other: they share an uplink, or the host memory's bandwidth."
            )


def _key(benchmark: str, result: Result, device: str) -> tuple[object, ...]:
    params = {"memory": "pinned"} | result.params
    return benchmark, device, *sorted(params.items())
