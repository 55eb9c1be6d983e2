"""The axes of `gpudyno hash`, and which of their cases are worth running."""

from collections.abc import Sequence
from typing import Any

from gpudyno.engine.axes import Case
from gpudyno.engine.settings import MAX_SAMPLES
from gpudyno.errors import UsageError, unknown
from gpudyno.runner.plan import Task
from gpudyno.suites.hashing.algorithms import NAMES, STANDARD, Algorithm
from gpudyno.suites.hashing.case import MODES
from gpudyno.suites.hashing.launch import MAX_ROWS_PER_THREAD, MAX_THREADS

MODULE = "gpudyno.suites.hashing.benchmark"
LIMITS = {
    "rows": 2**40,
    "size": 2**16,
    "gpus": 1024,
    "threads": MAX_THREADS,
    "rows_per_thread": MAX_ROWS_PER_THREAD,
    "streams": 128,
    "runs": MAX_SAMPLES,
}
# At 0 these are left to us, and are no parameters of the result.
_OPTIONAL = ("threads", "rows_per_thread", "streams", "runs")


def default_axes(devices: Sequence[str]) -> dict[str, Any]:
    """The benchmark's axes, for these devices of `-d`."""
    return {
        "algorithm": NAMES,
        "size": [8, 64, 256],
        "rows": 2**14 if "cpu" in devices else 2**24,
        "hash_bits": 64,
        "chunk_bits": 64,
        "gpus": len(devices),
        "mode": MODES if len(devices) > 1 else MODES[0],
        **dict.fromkeys(_OPTIONAL, 0),
    }


def vet(tasks: list[Task]) -> list[Task]:
    """Refuse bad values. Cases that differ only in widths that their algorithm fixes run once."""
    settled = (task._replace(params=_settled(task.params)) for task in tasks)
    return list({tuple(task.params.items()): task for task in settled}.values())


def _settled(given: dict[str, Any]) -> Case:
    params = {name: value for name, value in given.items() if value or name not in _OPTIONAL}
    for name in params.keys() & LIMITS.keys():
        if not 1 <= params[name] <= LIMITS[name]:
            raise UsageError(f"{name} must be from 1 to {LIMITS[name]:,}, not {params[name]}")
    if params["mode"] not in MODES:
        raise unknown("mode", params["mode"], MODES)
    name = params["algorithm"]
    Algorithm.of("fnv", params["hash_bits"], params["chunk_bits"])  # it takes every valid width
    widths = () if name in STANDARD else (params["hash_bits"], params["chunk_bits"])
    _, params["hash_bits"], params["chunk_bits"] = Algorithm.of(name, *widths)
    return params
