"""Timing functions directly."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack

from msgspec.structs import replace

from gpudyno.api.failure import describe_error
from gpudyno.api.options import Options
from gpudyno.api.rates import add_throughput
from gpudyno.api.record import new_run, where
from gpudyno.api.together import (
    Sharing,
    add_hosts,
    mark_shared_gpu,
    require_same_options,
    sharing_of,
)
from gpudyno.comm.connect import job_group
from gpudyno.comm.group import Departure, Group, RankError
from gpudyno.devices.protocol import Device, Work
from gpudyno.devices.select import open_device
from gpudyno.energy.poller import probe_of
from gpudyno.engine.bench import Bench
from gpudyno.engine.lazy import require_plain_function
from gpudyno.engine.measurement import measure_all
from gpudyno.engine.metrics import Throughput
from gpudyno.engine.settings import OPTION_TYPES, Settings
from gpudyno.errors import MeasurementError, UsageError, cause_of, unknown
from gpudyno.results.model import Result, Run


def measure(
    fn: Work,
    /,
    *,
    device: object = None,
    stream: object = None,
    setup: Work | None = None,
    check: Work | None = None,
    name: str | None = None,
    items: float | None = None,
    bytes: float | None = None,
    flops: float | None = None,
    dtype: object = None,
    together: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Time `fn()` on the current GPU, or on the CPU where there is none.

    Outside the timed part, `setup()` restores the inputs before each call, and after it
    `check()` raises or returns False at a wrong output. `items`, `bytes` and `flops` say what one
    call does, and give rates. With the `dtype` of those FLOPs they give the roofline.
    `options` set the sampling, and `energy=True` among them adds joules.
    With `together=True` every rank of a job calls it, and the time is the slowest rank's.
    """
    with _on_all_ranks(together) as group:
        settings, throughput = Settings.of(options), Throughput(items, bytes, flops, dtype)
        target = open_device(device)
        works = {str(name or getattr(fn, "__name__", type(fn).__name__)): fn}
        run = time_functions(
            works, target, settings, stream=stream, setup=setup, check=check, group=group
        )
        (result,) = run.results
        add_throughput(result, throughput, [target.gpu] if target.gpu else [], group)
        return result


def race(
    *,
    device: object = None,
    stream: object = None,
    setup: Work | None = None,
    check: Work | None = None,
    **entries: Any,
) -> Run:
    """Time the named functions with interleaved samples: `race(old=f, new=g)["new"]`.

    Each result's `ratio` is its time over the first one's. Sampling options may stand among them.
    """
    options = {name: entries.pop(name) for name in OPTION_TYPES if name in entries}
    settings = Settings.of(options)
    for name, entry in entries.items():
        if isinstance(entry, int | float | str):
            raise unknown("option", name, OPTION_TYPES)
    if len(entries) < 2:
        raise UsageError("a race needs two functions or more, as in race(old=f, new=g)")
    target = open_device(device)
    return time_functions(entries, target, settings, stream=stream, setup=setup, check=check)


def time_functions(
    works: Mapping[str, Work],
    device: Device,
    settings: Settings,
    *,
    stream: object,
    setup: Work | None,
    check: Work | None,
    on_progress: Callable[[], None] = lambda: None,
    peers: Sequence[Device] = (),
    group: Group | None = None,
) -> Run:
    """Hand the functions and the device's timer to the engine. The peers' energy counts too."""
    for work in [*works.values(), *(step for step in (setup, check) if step is not None)]:
        require_plain_function(work)
    run = new_run([], device)
    gpus = [one.gpu for one in (device, *peers) if one.gpu]
    sharing = Sharing(is_first=True, ranks=[])
    if group:
        require_same_options(group, settings, setup=bool(setup), check=bool(check))
        sharing = sharing_of(group, gpus)
    probe = probe_of(gpus) if settings.energy and sharing.is_first else None
    with device.timer(stream=stream, flush=settings.flush, trace=settings.wants_records) as timer:
        bench = Bench(timer, settings, setup, check and partial(_insist, check), on_progress, probe)
        if group:
            bench = bench.on_ranks(group, share_device=bool(sharing.ranks))
        results = measure_all(bench, works, where(device.label))
    if group and sharing.ranks:
        for result in results:
            mark_shared_gpu(group, result, sharing.ranks)
    run = replace(run, results=results)
    if group:
        add_hosts(group, run)
    return run


@contextmanager
def _on_all_ranks(together: bool) -> Iterator[Group | None]:
    """A rank that fails raises its own error, and the others one that names it."""
    if not together:
        yield None
        return
    group = job_group()
    try:
        with group.together(lambda error: Departure(describe_error(error), cause_of(error))):
            yield group
    except RankError as error:
        raise error.__cause__ or error from None


def _insist(check: Work) -> None:
    answer: Any = check()
    if math.prod(shape := getattr(answer, "shape", ())) != 1:
        raise UsageError(
            f"check must return True, False or None, not an array of shape {tuple(shape)}: "
            "reduce it, as with .all() or allclose()"
        )
    answer = answer.item() if hasattr(answer, "item") else answer  # a framework's own bool
    if answer is False:
        raise MeasurementError("wrong output: check returned False")
    if answer is not None and answer is not True:  # a count of errors would read backwards
        raise UsageError(f"check must return True, False or None, not {answer!r:.40}")
