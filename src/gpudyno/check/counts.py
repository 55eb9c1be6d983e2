"""The verdict on a node's GPUs as a whole: that all are there, and that all were tested."""

from collections import Counter, defaultdict

from gpudyno.check.conditions import Judgement
from gpudyno.check.hardware import Hardware, chosen_gpus, count_of
from gpudyno.results.model import Finding, Host, Result, Run, Where
from gpudyno.results.text import abridged

# A GPU is tested once these have an outcome.
ESSENTIAL = ("transfer.local", "hash", "check.load")

_MISSING = "A GPU is missing. See nvidia-smi, lspci, and dmesg for Xid errors."
_WITHHELD = "The node has more GPUs than the job got: ask for as many on each, or see why not."


class Counts:
    def __init__(self, run: Run, hardware: Hardware, baseline: Run | None) -> None:
        self._hardware = hardware
        self._models = _models(hardware)
        self._siblings = _usual(hardware)
        self._baseline = _usual(Hardware(baseline)) if baseline else {}
        self._on_the_bus = {host.name: _on_the_bus(host) for host in run.hosts}
        self._parts = Counter(r.where for r in run.results if r.benchmark in ESSENTIAL)
        self._sliced = {where.host for where in hardware.slices}

    def judge(self, inventory: Result) -> Judgement:
        host, settings = inventory.where.host, inventory.settings
        gpus, allotted, amd = (count_of(inventory, n) for n in ("gpus", "allotted", "amd_gpus"))
        kind = self._hardware.machines.get(host), self._models.get(host)
        present = max(gpus + amd, self._on_the_bus.get(host, 0))
        fewer = {}
        if (count := self._siblings.get(kind, 0)) > gpus + amd:
            fewer["its siblings have"] = count
        # A job, and so its prolog, may have a share of a node whose baseline is of the whole.
        if (count := self._baseline.get(kind, 0)) > present:
            fewer["the baseline has"] = count
        against = "; ".join([f"{allotted} allotted", *(f"{n} {c}" for n, c in fewer.items())])
        chosen = chosen_gpus(inventory)
        untested = [gpu for gpu in chosen if self._parts[Where(host, gpu)] < len(ESSENTIAL)]
        is_sliced = host in self._sliced
        if allotted > gpus and not is_sliced:
            advice = f"A GPU went untested: {settings.get('cause')}."
            return "fail", Finding("gpus", against, advice)
        if fewer:
            advice = _MISSING if present < max(fewer.values()) else _WITHHELD
            return "fail", Finding("gpus", against, advice)
        if untested:
            advice = f"The check ended before it had tested {abridged(untested, ', ')}."
            return "fail", Finding("gpus", against, advice)
        if allotted > gpus:
            advice = "CUDA hides the other GPUs under MIG: check each by CUDA_VISIBLE_DEVICES."
            return "warn", Finding("gpus", against, advice)
        if len(chosen) < gpus:
            advice = f"-d left {gpus - len(chosen)} of them untested: check without it."
            return "warn", Finding("gpus", against, advice)
        if amd:
            advice = "gpudyno cannot load an AMD GPU, so it went untested: see amd-smi and rvs."
            return "warn", Finding("amd_gpus", "AMD GPUs, of which none was tested", advice)
        return "pass", Finding("gpus", against)


def _on_the_bus(host: Host) -> int:
    """Those of its main vendor, whether or not they are the job's."""
    vendors = Counter({gpu.pci: gpu.vendor for gpu in host.gpus if gpu.vendor}.values())
    return max(vendors.values(), default=0)


def _models(hardware: Hardware) -> dict[str, str]:
    """By host."""
    models = defaultdict(set)
    for where, model in hardware.models.items():
        models[where.host].add(model)
    return {host: min(own) for host, own in models.items()}


def _usual(hardware: Hardware) -> dict[object, int]:
    """By machine and GPU model, the number that a quarter of them have at least.

    A node without GPUs has no model, so it is held against all machines like it.
    """
    models, listed = _models(hardware), Counter(where.host for where in hardware.gpus)
    counts = defaultdict(list)
    for host, machine in hardware.machines.items():
        count = listed[host]
        if inventory := hardware.inventories.get(host):
            count = max(count, count_of(inventory, "gpus")) + count_of(inventory, "amd_gpus")
        for model in {models.get(host), None}:
            counts[machine, model].append(count)
    return {kind: sorted(own)[3 * len(own) // 4] for kind, own in counts.items()}
