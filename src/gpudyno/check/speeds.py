"""Verdicts on timed results: against the hardware's peak, the siblings and the baseline."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache
from typing import NamedTuple

from gpudyno.check.hardware import Hardware, peer_of
from gpudyno.check.yardsticks import (
    Siblings,
    Tolerance,
    Yardstick,
    baseline_yardstick,
    worst,
)
from gpudyno.results.model import Finding, Health, Metric, Result, Run
from gpudyno.results.text import quantity

_LARGEST_FOR_LATENCY = 4096
_PLACES = ("peer", "cpu_node", "memory_node")  # parameters in which siblings differ


class Rule(NamedTuple):
    """The tolerances are wide where healthy machines differ much, as a VM's CPUs do."""

    among_equals: Tolerance
    advice: str
    of_peak: Tolerance | None = None
    peak: str = ""
    needs_host: bool = True  # its figure depends on the machine, and not on the GPU alone
    whole_gpu: bool = False  # a MIG slice shares with others what it measures


_HOST_LINK = Rule(
    Tolerance(0.7, 0.55),
    "See the PCIe link's line, then run gpudyno transfer and gpudyno affinity.",
    Tolerance(0.4, 0.2),
    "the link's peak",
    whole_gpu=True,
)
_NVLINK = Rule(
    Tolerance(0.85, 0.7),
    "See nvidia-smi nvlink -s and -e for both GPUs, then run gpudyno transfer -b peer_write.",
    Tolerance(0.5, 0.3),
    "NVLink's peak",
    needs_host=False,
)
_RULES = {
    "check.launch": Rule(
        Tolerance(0.5, 0.25), "See the CPU's load and governor, and the driver's version."
    ),
    "check.load": Rule(
        Tolerance(0.85, 0.7),
        "See its clock, power limit and temperature: nvidia-smi -q -d CLOCK,POWER,TEMPERATURE.",
        needs_host=False,
        whole_gpu=True,
    ),
    "hash": Rule(Tolerance(0.85, 0.7), "See its clocks: nvidia-smi -q -d CLOCK.", needs_host=False),
    "transfer.d2h": _HOST_LINK,
    "transfer.h2d": _HOST_LINK,
    "transfer.host": Rule(
        Tolerance(0.75, 0.55), "See other work on its CPUs, then its DIMMs: dmidecode -t memory."
    ),
    "transfer.local": Rule(
        Tolerance(0.9, 0.8),
        "See its memory's clock and temperature: nvidia-smi -q -d CLOCK,TEMPERATURE,ECC.",
        Tolerance(0.6, 0.5),
        "the memory's peak",
        needs_host=False,
    ),
    "transfer.peer_write": Rule(
        Tolerance(0.7, 0.5), "See nvidia-smi topo -m, and the IOMMU and ACS settings."
    ),
}
_CPU_ADVICE = "See other work on its CPUs, their governor, and how its processes are bound."
_CPU_RATE = Rule(Tolerance(0.55, 0.4), _CPU_ADVICE)
# A few cores' share of the memory's rate moves twofold with where they happen to lie.
_SHARED_MEMORY = Rule(Tolerance(0.45, 0.35), _CPU_ADVICE)
# Between the cores of a VM, a message's time moves fourfold from one launch to the next.
_MESSAGE_RATE = Rule(Tolerance(0.4, 0.2), _CPU_ADVICE)
_MESSAGE_TIME = Rule(Tolerance(0.2, 0.1), _CPU_ADVICE)


def judged_metric(result: Result) -> str | None:
    """The name of the figure that says how fast it was."""
    metrics, size = result.metrics, result.params.get("size")
    if "latency" in metrics:
        return "latency"
    is_small = isinstance(size, int) and size <= _LARGEST_FOR_LATENCY and result.benchmark != "hash"
    if "bytes_per_second" in metrics and not (is_small and "time" in metrics):
        return "bytes_per_second"
    return "time" if "time" in metrics else None


class _Entry(NamedTuple):
    name: str
    metric: Metric
    rule: Rule
    kind: Hashable


class Speeds:
    """The yardsticks of one run."""

    def __init__(self, run: Run, hardware: Hardware, baseline: Run | None) -> None:
        self._hardware = hardware
        self._entries = _entries(run, hardware)
        groups = _groups(self._entries, (r for r in run.results if not hardware.is_disturbed(r)))
        self._siblings = {kind: Siblings(own) for kind, own in groups.items()}
        self._idle_ones = cache(lambda kind: baseline_yardstick(groups[kind], "idle siblings'"))
        self._baseline: dict[Hashable, Yardstick] = {}
        if baseline:
            healthy = _healthy(baseline)
            kinds = healthy.keys() & {entry.kind for entry in self._entries.values()}
            self._baseline = {kind: baseline_yardstick(healthy[kind]) for kind in kinds}

    @property
    def match_baseline(self) -> bool:
        return bool(self._baseline)

    def judge(self, result: Result) -> tuple[Health, Finding] | None:
        """None for a result that has no speed."""
        if not (entry := self._entries.get(id(result))):
            return None
        name, metric, rule, kind = entry
        is_slice = result.where in self._hardware.slices
        if is_slice and rule.whole_gpu:
            return "pass", Finding(name, "nothing: the other MIG slices share it")
        yardsticks = self._of_siblings(result, entry), self._baseline.get(kind)
        held = [(yardstick, rule.among_equals) for yardstick in yardsticks if yardstick]
        if rule.of_peak and not is_slice and (peak := _peak(result, rule, self._hardware)):
            text = f"{metric.value / peak:.0%} of {rule.peak} {quantity(peak, metric.unit)}"
            held.insert(0, (Yardstick(peak, peak, text), rule.of_peak))
        verdict = worst(yardstick.hold(metric, tolerance) for yardstick, tolerance in held)
        against = "; ".join(yardstick.text for yardstick, _ in held) or "no sibling or baseline"
        return verdict, Finding(name, against, "" if verdict == "pass" else rule.advice)

    def _of_siblings(self, result: Result, entry: _Entry) -> Yardstick | None:
        if not (siblings := self._siblings.get(entry.kind)):
            return None
        if self._hardware.is_disturbed(result):  # then it is not one of them
            return self._idle_ones(entry.kind)
        return siblings.yardstick(entry.metric)


def is_a_link(result: Result) -> bool:
    """Whether it was measured between two nodes."""
    return isinstance(result.params.get("peer"), str)


def _entries(run: Run, hardware: Hardware) -> dict[int, _Entry]:
    """By the result's identity."""
    entries = {}
    for result in run.results:
        if result.benchmark != "affinity" and (name := judged_metric(result)):
            rule = _rule(result, name, hardware)
            kind = _kind(result, rule, hardware)
            entries[id(result)] = _Entry(name, result.metrics[name], rule, (name, kind))
    return entries


def _groups(entries: dict[int, _Entry], results: Iterable[Result]) -> dict[Hashable, list[Metric]]:
    groups = defaultdict(list)
    for result in results:
        if entry := entries.get(id(result)):
            groups[entry.kind].append(entry.metric)
    return groups


def _healthy(baseline: Run) -> dict[Hashable, list[Metric]]:
    """Figures that warned, or that other work lowered, count only where there is no better."""
    hardware = Hardware(baseline)
    entries = _entries(baseline, hardware)
    usable = [result for result in baseline.results if result.verdict != "fail"]
    sound = (r for r in usable if r.verdict != "warn" and not hardware.is_disturbed(r))
    return _groups(entries, usable) | _groups(entries, sound)


def _rule(result: Result, name: str, hardware: Hardware) -> Rule:
    if result.benchmark == "hash" and result.where.device == "cpu":
        return _CPU_RATE
    if result.benchmark == "transfer.host" and hardware.setting(result.where.host, "is_shared"):
        return _SHARED_MEMORY
    # Only NVLink gives a route to a peer a higher peak than the route to the host has.
    if result.benchmark == "transfer.peer_write" and (
        result.peak_bytes_per_second() > 1.01 * hardware.host_peaks.get(result.where, math.inf)
    ):
        return _NVLINK
    generic = _MESSAGE_RATE if name == "bytes_per_second" else _MESSAGE_TIME
    return _RULES.get(result.benchmark, generic)


def _kind(result: Result, rule: Rule, hardware: Hardware) -> Hashable:
    """It is the same for the results that healthy hardware makes alike."""
    where, params = result.where, result.params
    case = frozenset(item for item in params.items() if item[0] not in _PLACES)
    machine = hardware.machines.get(where.host) if rule.needs_host else None
    route: object = None
    if rule is _HOST_LINK or rule is _NVLINK:  # a note says that the host's memory is far
        is_far = any(note.startswith("Host memory") for note in result.notes)
        route = round(_peak(result, rule, hardware) / 1e9), is_far
    elif "peer" in params:  # over PCIe each pair has a way of its own
        route = hardware.slot(where), hardware.slot(peer_of(result))
    elif "cpu_node" in params:
        route = params["cpu_node"] == params.get("memory_node")
    elif rule is _MESSAGE_RATE or rule is _MESSAGE_TIME:  # ranks on one CPU take turns
        route = hardware.setting(where.host, "cpus") == 1
    return result.benchmark, case, hardware.models.get(where), machine, route


def _peak(result: Result, rule: Rule, hardware: Hardware) -> float:
    """0 where it is unknown. A PCIe link counts as it has trained, which its own line judges."""
    link = hardware.link_rates.get(result.where) if rule is _HOST_LINK else None
    return link or result.peak_bytes_per_second()
