"""Joining runs."""

from collections.abc import Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from gpudyno.results.command import without_secrets
from gpudyno.results.hardware import Gpu, Host
from gpudyno.results.model import Result, Run


def merge(runs: Sequence[Run]) -> Run:
    """One run with the results of all, under the first one's command and time."""
    hosts: dict[str, Host] = {}
    results: list[Result] = []
    for run in runs:
        names = {own.name: new for own in run.hosts if (new := _join(hosts, own)) != own.name}
        results += (_on_hosts(result, names) for result in run.results)
    return Run(
        command=without_secrets(runs[0].command),  # a file of 0.1.0 may hold some
        started=runs[0].started,
        versions={name: version for run in runs[::-1] for name, version in run.versions.items()},
        label=_common(run.label for run in runs),
        commit=_common(run.commit for run in runs),
        dirty=any(run.dirty for run in runs),
        interrupted=any(run.interrupted for run in runs),
        subset=replace(runs[0].subset, selection=_common(run.subset.selection for run in runs)),
        level=_common(run.level for run in runs),
        fail_on=runs[0].fail_on,
        left_out={name: flag for run in runs for name, flag in run.left_out.items()},
        notes=[note for run in runs for note in run.notes],
        hosts=list(hosts.values()),
        results=results,
        earlier=[own for run in runs for own in run.earlier],
    )


def _common(values: Iterable[str | None]) -> str | None:
    """The value of all that have one, if they agree."""
    found = set(filter(None, values))
    return found.pop() if len(found) == 1 else None


def _on_hosts(result: Result, names: dict[str, str]) -> Result:
    """A copy, in which it and its ranks have their hosts' new names."""
    if not (names or result.ranks):
        return replace(result)
    where = replace(result.where, host=names.get(result.where.host, result.where.host))
    return replace(result, where=where, ranks=[_on_hosts(own, names) for own in result.ranks])


def _join(hosts: dict[str, Host], host: Host) -> str:
    """Add the host, under a numbered name if its own has other GPUs at the same indices."""
    for number in count(1):
        name = host.name if number == 1 else f"{host.name} ({number})"
        known = hosts.get(name, host)
        gpus = _distinct([*known.gpus, *host.gpus])
        indices = [gpu.index for gpu in gpus if gpu.index is not None]
        if name not in hosts or len(indices) == len(set(indices)):
            break
    adapters = known.adapters if host.adapters is None else host.adapters
    hosts[name] = replace(
        host if host.numa_nodes else known, name=name, gpus=gpus, adapters=adapters
    )
    return name


def _distinct(gpus: list[Gpu]) -> list[Gpu]:
    """Each GPU once, with the used ones first. Links are ignored, as load changes them."""
    used = {gpu.pci for gpu in gpus if gpu.index is not None} - {None}
    kept = [gpu for gpu in gpus if gpu.index is not None or gpu.pci not in used]
    serials = {gpu.pci: gpu.serial for gpu in gpus if gpu.serial}
    kept = [replace(gpu, serial=serials.get(gpu.pci)) for gpu in kept]
    distinct = {
        replace(gpu, link=None, nvlinks=None, vendor=None, number=None): gpu for gpu in kept
    }
    return sorted(distinct.values(), key=lambda gpu: gpu.index is None)
