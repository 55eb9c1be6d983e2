"""What the ranks of a measurement must agree on before it, and put together after it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpudyno.api.record import where
from gpudyno.comm.connect import notice_libraries
from gpudyno.comm.group import Group
from gpudyno.engine.ranks import where_of
from gpudyno.engine.settings import Settings
from gpudyno.errors import Cause, UsageError
from gpudyno.results.hardware import Gpu
from gpudyno.results.merge import merge
from gpudyno.results.model import Metric, Param, Result, Run

_Options = dict[str, Param | None]
_SEVERITY = ("ok", "skipped", "partial", "failed")


class Sharing(NamedTuple):
    """How the ranks share their devices."""

    is_first: bool  # no lower rank has this rank's card, or on the CPU its node
    ranks: list[int]  # those that do not have their GPU alone


def require_same_options(group: Group, settings: Settings, **given: Param) -> None:
    """Ranks with other options would make other calls. Every measurement begins with this."""
    notice_libraries(group)
    options = group.exchange("options", settings.recorded() | given, _Options)
    for rank, theirs in enumerate(options):
        if names := [name for name in theirs if theirs[name] != options[0].get(name)]:
            raise UsageError(
                f"{group.name([rank])} and rank 0 differ in {', '.join(names)}: "
                "every rank must measure with the same options"
            )


def sharing_of(group: Group, gpus: Sequence[Gpu]) -> Sharing:
    """All ranks ask together, each with its GPUs, or with none for the CPU."""
    # MIG slices run side by side, each under its own UUID, but have one card and so one sensor.
    own_uuids = " ".join(sorted({str(gpu.uuid) for gpu in gpus}))
    own_cards = " ".join([group.hosts[group.rank], *sorted({str(gpu.pci) for gpu in gpus})])
    uuids, cards = group.exchange("gpus", own_uuids, str), group.exchange("cards", own_cards, str)
    users = Counter(uuids)
    shared = [rank for rank, theirs in enumerate(uuids) if theirs and users[theirs] > 1]
    return Sharing(cards.index(own_cards) == group.rank, shared)


def add_hosts(group: Group, run: Run) -> None:
    """Give this rank's run the hosts of all ranks. All ranks ask together."""
    own = Run(hosts=run.hosts, results=[Result(benchmark="", where=where("cpu"))])
    # Ranks that each see another GPU as gpu:0 get a numbered name for their host.
    merged = merge(group.exchange("hosts", own, Run))
    run.hosts = merged.hosts
    for result in run.results:
        for of_rank, named in zip(result.ranks, merged.results, strict=False):
            of_rank.where = replace(of_rank.where, host=named.where.host)


def mark_shared_gpu(group: Group, result: Result, ranks: list[int]) -> None:
    """Processes take turns on a GPU, so each one's time may hold the others' work."""
    for one in result, *(result.ranks[rank] for rank in ranks if result.ranks):
        one.status, one.cause = "partial", Cause.SHARED_DEVICE
        one.reason = (
            f"{group.name(ranks)} share a GPU and take turns on it, so this is no figure for "
            "several GPUs: give each rank its own"
        )


def adopt_first_ranks_metrics(group: Group, results: list[Result]) -> None:
    """Each rank has computed them, and a last digit that differed would count as disagreement."""
    own = [] if group.rank else [result.metrics for result in results]
    first, *_ = group.exchange("metrics", own, list[dict[str, Metric]])
    for result, metrics in zip(results, first, strict=True):
        result.metrics = metrics


def with_every_ranks_additions(group: Group, result: Result) -> Result:
    """The group's result, after each rank's benchmark may have added to its copy.

    What all ranks agree on stays in it. The rest goes into each rank's own result.
    """
    copies = group.exchange("additions", replace(result, ranks=[], kernels=[], timeline=[]), Result)
    metrics = {
        k: v for k, v in result.metrics.items() if all(c.metrics.get(k) == v for c in copies)
    }
    samples = {
        k: v for k, v in result.samples.items() if all(c.samples.get(k) == v for c in copies)
    }
    notes = [note for note in result.notes if all(note in copy.notes for copy in copies)]
    ranks = result.ranks or copies
    for own, copy in zip(result.ranks, copies, strict=False):
        own.metrics |= {k: v for k, v in copy.metrics.items() if k not in metrics}
        own.samples |= {k: v for k, v in copy.samples.items() if k not in samples}
        own.notes += [note for note in copy.notes if note not in notes]
    worst = max(copies, key=lambda copy: _SEVERITY.index(copy.status))
    alike = [rank for rank, copy in enumerate(copies) if copy.reason == worst.reason]
    is_of_all = len(alike) == group.size or not worst.reason
    return replace(
        result,
        where=where_of(group.size, group.hosts[0]),
        status=worst.status,
        reason=worst.reason if is_of_all else f"{group.name(alike)}: {worst.reason}",
        cause=worst.cause,
        notes=notes,
        metrics=metrics,
        samples=samples,
        ranks=ranks,
    )
