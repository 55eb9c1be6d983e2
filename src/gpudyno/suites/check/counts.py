"""The verdict on a node's GPUs as a whole: that all are there, and that all were tested."""

from collections import Counter, defaultdict

from gpudyno.results.model import Finding, Result, Run, Where
from gpudyno.results.text import abridged
from gpudyno.suites.check.conditions import Judgement
from gpudyno.suites.check.hardware import Hardware

# A GPU is tested once these have an outcome.
ESSENTIAL = ("transfer.local", "hash", "check.load")

_LOOK = "See nvidia-smi, lspci, and dmesg for Xid errors."


class Counts:
    def __init__(self, run: Run, hardware: Hardware, baseline: Run | None) -> None:
        self._hardware = hardware
        self._models = _models(hardware)
        self._usual = {"its siblings have": _usual(hardware)}
        if baseline:
            self._usual["the baseline has"] = _usual(Hardware(baseline))
        self._parts = Counter(r.where for r in run.results if r.benchmark in ESSENTIAL)
        self._sliced = {where.host for where in hardware.slices}

    def judge(self, inventory: Result) -> Judgement:
        host, settings = inventory.where.host, inventory.settings
        gpus, allotted, amd = (_count(inventory, n) for n in ("gpus", "allotted", "amd_gpus"))
        kind = self._hardware.machines.get(host), self._models.get(host)
        fewer = {n: c for n, own in self._usual.items() if (c := own.get(kind, 0)) > gpus + amd}
        against = "; ".join([f"{allotted} allotted", *(f"{n} {c}" for n, c in fewer.items())])
        chosen = [label for label in str(settings.get("chosen", "")).split(",") if label]
        untested = [gpu for gpu in chosen if self._parts[Where(host, gpu)] < len(ESSENTIAL)]
        is_sliced = host in self._sliced
        if allotted > gpus and not is_sliced:
            advice = f"A GPU went untested: {settings.get('cause')}."
            return "fail", Finding("gpus", against, advice)
        if fewer:
            return "fail", Finding("gpus", against, f"A GPU is missing. {_LOOK}")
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


def _count(inventory: Result, name: str) -> int:
    return round(inventory.metrics[name].value) if name in inventory.metrics else 0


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
            count = max(count, _count(inventory, "gpus")) + _count(inventory, "amd_gpus")
        for model in {models.get(host), None}:
            counts[machine, model].append(count)
    return {kind: sorted(own)[3 * len(own) // 4] for kind, own in counts.items()}
