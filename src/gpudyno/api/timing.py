"""What every way of measuring shares: the user's keywords, and a bench that is set up from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from typing import Any

from msgspec.structs import replace

from gpudyno.api.failure import failed
from gpudyno.api.record import new_run, where
from gpudyno.api.together import (
    Sharing,
    add_hosts,
    adopt_first_ranks_metrics,
    mark_shared_gpu,
    require_same_options,
    sharing_of,
)
from gpudyno.comm.group import Group
from gpudyno.devices.protocol import Device, Work
from gpudyno.energy.poller import probe_of
from gpudyno.engine.bench import Bench
from gpudyno.engine.lazy import require_plain_function
from gpudyno.engine.measurement import measure_all, measure_those_that_work
from gpudyno.engine.metrics import Throughput
from gpudyno.engine.settings import OPTION_TYPES, Settings
from gpudyno.engine.verify.verified import Function, Proof, Verified
from gpudyno.errors import MeasurementError, UsageError, unknown
from gpudyno.results.model import Result, Run, Where

# From a function and its name, to the work that the engine times.
ToWork = Callable[[str, Function], Work]

_PROOF = [one.name for one in fields(Proof)]
_THROUGHPUT = [one.name for one in fields(Throughput)]
KEYWORDS = {"device", "stream", "setup", *_PROOF, *_THROUGHPUT, *OPTION_TYPES}


@dataclass(frozen=True)
class Keywords:
    """What a user says about a measurement, besides the functions."""

    device: object = None
    stream: object = None
    setup: Work | None = None
    proof: Proof = field(default_factory=Proof)
    amounts: Mapping[str, Any] = field(default_factory=dict)  # the fields of a Throughput
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, **given: Any) -> "Keywords":
        """Sort the keywords. What has no other place counts as a sampling option."""
        device, stream, setup = (given.pop(name, None) for name in ("device", "stream", "setup"))
        proof = Proof(**{name: given.pop(name, None) for name in _PROOF})
        amounts = {name: n for name in _THROUGHPUT if (n := given.pop(name, None)) is not None}
        Throughput(**amounts)
        for function in [*proof.functions, *([] if setup is None else [setup])]:
            require_plain_function(function)
        return cls(device, stream, setup, proof, amounts, given)

    def settings(self, overrides: Mapping[str, Any] | None = None) -> Settings:
        settings = Settings.of(self.options, overrides or {})
        return settings.beside_a_reference() if self.proof.reference else settings


def rivals_and_keywords(
    rivals: Mapping[str, Function] | None, entries: Mapping[str, Any]
) -> tuple[dict[str, Function], Keywords]:
    """A race's functions, from its dict and its keywords, and the rest of those keywords."""
    if not isinstance(rivals, Mapping | None):
        raise UsageError("name a race's functions, as in race(old=f, new=g), or pass a dict")
    functions = {str(name): function for name, function in (rivals or {}).items()}
    for name in [name for name in entries if name not in KEYWORDS]:
        if isinstance(entries[name], int | float | str):
            raise unknown("option", name, sorted(KEYWORDS))
        if functions.setdefault(name, entries[name]) is not entries[name]:
            raise UsageError(f"two functions of the race are named {name}")
    if len(functions) < 2:
        hint = ". The reference is not timed, unless you also name it as one of them"
        raise UsageError(
            "a race needs two functions or more, as in race(old=f, new=g)"
            + (hint if entries.get("reference") else "")
        )
    return functions, Keywords.of(**{k: v for k, v in entries.items() if k in KEYWORDS})


@contextmanager
def open_bench(
    device: Device, keywords: Keywords, settings: Settings, **rest: Any
) -> Iterator[tuple[Bench, ToWork]]:
    """The device's timer with the user's steps around it. `rest` are other fields of the Bench."""
    proof = keywords.proof
    reference = proof.new_reference()

    def to_work(name: str, function: Function) -> Work:
        require_plain_function(function)
        return Verified(name, function, reference, proof) if reference else function

    with device.timer(
        stream=keywords.stream,
        flush=settings.flush,
        trace=settings.wants_records,
        memory=settings.wants_peak_memory,
    ) as timer:
        check = proof.run_check if proof.check else None
        try:
            yield Bench(timer, settings, keywords.setup, check, **rest), to_work
        finally:
            if reference:
                with suppress(MeasurementError):  # a ruined device has raised its own error
                    timer.run(reference.release)


def time_functions(
    functions: Mapping[str, Function],
    device: Device,
    keywords: Keywords,
    settings: Settings,
    *,
    on_progress: Callable[[], None] = lambda: None,
    peers: Sequence[Device] = (),
    group: Group | None = None,
    keep_going: bool = False,
) -> Run:
    """Hand the functions and the device's timer to the engine. The peers' energy counts too.

    With `keep_going`, a function that fails gets a failed result, and the others are measured.
    """
    for function in functions.values():
        require_plain_function(function)
    run = new_run([], device)
    gpus = [one.gpu for one in (device, *peers) if one.gpu]
    sharing = Sharing(is_first=True, ranks=[])
    if group:
        steps = {name: bool(getattr(keywords.proof, name)) for name in ("check", "reference")}
        steps |= {"inputs": bool(keywords.proof.inputs), "setup": bool(keywords.setup)}
        rivals = list(functions) if len(functions) > 1 else []  # a lone function may differ by rank
        require_same_options(group, settings, rivals=ascii(rivals), **steps)
        sharing = sharing_of(group, gpus)
    probe = probe_of(gpus) if settings.energy and sharing.is_first else None
    opened = open_bench(device, keywords, settings, on_progress=on_progress, probe=probe)
    with opened as (bench, to_work):
        if group:
            bench = bench.on_ranks(group, share_device=bool(sharing.ranks))
        works = {name: to_work(name, function) for name, function in functions.items()}
        # Ranks cannot go on without a function that failed on one of them alone.
        measure = _all_or_failed if keep_going and not group else measure_all
        results = measure(bench, works, where(device.label))
    if group and sharing.ranks:
        for result in results:
            mark_shared_gpu(group, result, sharing.ranks)
    run = replace(run, results=results)
    if group:
        adopt_first_ranks_metrics(group, results)
        add_hosts(group, run)
    return run


def _all_or_failed(bench: Bench, works: Mapping[str, Work], place: Where) -> list[Result]:
    outcomes = measure_those_that_work(bench, works, place)
    return [
        one if isinstance(one := outcomes[name], Result) else failed(name, place, one)
        for name in works
    ]
