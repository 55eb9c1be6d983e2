"""Verdicts on what was read and not timed: errors, links, throttling and other work."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from gpudyno.check.hardware import Hardware, count_of
from gpudyno.check.yardsticks import Tolerance, merits, worst
from gpudyno.results.model import Finding, Health, Result, Run
from gpudyno.results.text import quantity

Judgement = tuple[Health, Finding]
_Wiring = tuple[object, tuple[int, ...]]  # a link's place, and its figures

BUSY_ADVICE = "The GPU is busy with other work: check it again when it is idle."

_FIRMWARE_SHARE = 0.85
_NOTABLE_SHARE_OF_TIME = 0.2  # NVML also reports a slowdown while a clock changes
_CLOCK = Tolerance(0.6, 0.35)  # of its highest, where no power limit explains it
_COOLING = "See its fans, heat sink and airflow."
_SLOWDOWNS: dict[str, tuple[Health, str]] = {
    "power_brake": ("fail", "See the node's power supplies and cables."),
    "hardware_thermal_slowdown": ("fail", _COOLING),
    "hardware_slowdown": ("fail", "See its cooling and its power supply."),
    "thermal_slowdown": ("warn", _COOLING),
}


class Conditions:
    def __init__(self, run: Run, hardware: Hardware, baseline: Run | None) -> None:
        self._hardware = hardware
        self._links_up = _links_up(run, hardware)
        linked = {(_model(r, hardware), r.where.host) for r in _nvlinks(run, hardware)}
        self._nodes_with = Counter(model for model, _ in linked)
        self._baseline_links_up: dict[object, list[float]] = {}
        self._accepted: set[_Wiring] = set()
        if baseline:
            theirs = Hardware(baseline)
            self._baseline_links_up = _links_up(baseline, theirs)
            self._accepted = _usual_wiring(baseline, theirs)
        self._judges: dict[str, Callable[[Result], Judgement]] = {
            "affinity": _affinity,
            "check.ecc": _ecc,
            "check.idle": self._idle,
            "check.nvlink": self._nvlink,
            "check.pcie": self._pcie,
        }

    def judge(self, result: Result) -> Judgement | None:
        """None for a result of another kind."""
        judge = self._judges.get(result.benchmark)
        return judge(result) if judge else None

    def with_throttling(self, load: Result, speed: Judgement) -> Judgement:
        """A GPU that its power limit holds back is healthy: that is what the limit is for."""
        metrics, (verdict, finding) = load.metrics, speed
        facts, troubles = [finding.against], []
        for name, (severity, advice) in _SLOWDOWNS.items():
            if (share := metrics.get(name)) and share.value >= _NOTABLE_SHARE_OF_TIME:
                facts.append(f"{name.replace('_', ' ')} {share.value:.0%} of the time")
                troubles.append((severity, advice))
        is_capped = "power_cap" in metrics
        gpu, clock = self._hardware.gpus.get(load.where), metrics.get("clock")
        if clock and gpu and gpu.clock_hz:
            facts.append(f"{clock.value / 1e6:.0f} of {gpu.clock_hz / 1e6:.0f} MHz")
            is_explained = is_capped or load.where in self._hardware.busy
            if (
                not is_explained
                and (low := _CLOCK.verdict(merits(clock)[1] / gpu.clock_hz)) != "pass"
            ):
                troubles.append((low, "See whether its clock is locked: nvidia-smi -q -d CLOCK."))
        if power := metrics.get("power"):
            limit = f" of {metrics['power_limit'].value:.0f}" if "power_limit" in metrics else ""
            facts.append(f"{power.value:.0f}{limit} W{', capped' * is_capped}")
        if heat := metrics.get("temperature"):
            facts.append(f"{heat.value:.0f} °C")
        verdict = worst([verdict, *(severity for severity, _ in troubles)])
        advice = troubles[0][1] if troubles else finding.advice
        return verdict, Finding(finding.metric, "; ".join(facts), advice)

    def _idle(self, result: Result) -> Judgement:
        if busy := self._hardware.busy.get(result.where):
            return "warn", Finding("other_load", f"an idle GPU: {busy}", BUSY_ADVICE)
        memory = result.metrics.get("other_memory")
        held = f"; others hold {quantity(memory.value, 'B')}" if memory and memory.value else ""
        return "pass", Finding("other_load", f"an idle GPU{held}")

    def _pcie(self, result: Result) -> Judgement:
        lanes, settings = count_of(result, "lanes"), result.settings
        now, best, widest = (
            settings.get(n) for n in ("generation", "best_generation", "best_lanes")
        )
        against = f"PCIe {now} x{lanes} under load, of PCIe {best} x{widest}"
        if (lanes, now) == (widest, best):
            return "pass", Finding("link_rate", against)
        if _wiring(result, self._hardware) in self._accepted:
            return "pass", Finding("link_rate", f"{against}, as in the baseline")
        if lanes < int(widest or 0):
            advice = "The link trained below its width: reseat the card, and see its riser."
            return "fail", Finding("link_rate", against, advice)
        if int(now or 0) < int(best or 0):
            advice = "The link runs below its speed: see the BIOS, and dmesg for AER errors."
            return "warn", Finding("link_rate", against, advice)
        return "pass", Finding("link_rate", against)

    def _nvlink(self, result: Result) -> Judgement:
        """Links that are down may only lack a bridge, so it takes another GPU to fail one."""
        up, links = count_of(result, "links_up"), count_of(result, "links")
        model = _model(result, self._hardware)
        siblings, baseline = self._links_up.get(model, []), self._baseline_links_up.get(model)
        usual = {"its siblings have": siblings[len(siblings) // 2]} if len(siblings) > 1 else {}
        usual |= {"the baseline has": baseline[len(baseline) // 2]} if baseline else {}
        against = "; ".join([f"its {links} links", *(f"{n} {c:.0f} up" for n, c in usual.items())])
        advice = "An NVLink is down: see nvidia-smi nvlink -s, and the fabric manager's log."
        is_accepted = _wiring(result, self._hardware) in self._accepted
        if up < max(usual.values(), default=0) and not is_accepted:
            return "fail", Finding("links_up", against, advice)
        if not up:
            return "skipped", Finding(None, "no NVLink is up" if links else "NVML shows no NVLink")
        # The GPUs of one node cannot vouch for each other, since they share its switches.
        if up < links and not baseline and self._nodes_with[model] < 2:
            return "warn", Finding("links_up", against, advice)
        return "pass", Finding("links_up", against)


def _ecc(result: Result) -> Judgement:
    """Corrected errors and finished repairs are the memory working as designed."""
    words = {
        "corrected": "corrected",
        "lifetime_uncorrected": "uncorrected in its life",
        "remapped_rows": "rows remapped",
    }
    facts = [f"{count_of(result, n):,} {text}" for n, text in words.items() if n in result.metrics]
    advice = ""
    if result.settings.get("repair_failed"):
        facts.append("a remapping has failed")
        advice = "Its spare rows have run out: have the GPU replaced."
    elif result.settings.get("repair_pending"):
        facts.append("a repair is pending")
        advice = "Reset the GPU, so that it stops using the bad memory."
    elif count_of(result, "uncorrected"):
        advice = "See dmesg for Xid errors, and reset the GPU."
    name = "uncorrected" if "uncorrected" in result.metrics else None
    against = "; ".join(["no uncorrected error since the reset" if name else "ECC is off", *facts])
    return "fail" if advice else "pass", Finding(name, against, advice)


def _affinity(result: Result) -> Judgement:
    nodes, fastest, firmware = (result.settings.get(n) for n in ("nodes", "fastest", "firmware"))
    if nodes == 1:
        return "pass", Finding("bytes_per_second", "no other NUMA node")
    against = f"node {fastest} is the fastest of {nodes}; the firmware names {firmware}"
    if (share := result.metrics.get("firmware_share")) and merits(share)[1] < _FIRMWARE_SHARE:
        advice = "Run gpudyno affinity -o FILE, and give that file to gpudyno bind."
        against += f", which reaches {share.value:.0%} of that"
        return "warn", Finding("bytes_per_second", against, advice)
    return "pass", Finding("bytes_per_second", against)


def _model(result: Result, hardware: Hardware) -> object:
    """The same card is bridged in one kind of machine, and not in another."""
    return hardware.models.get(result.where), hardware.machines.get(result.where.host)


def _wiring(result: Result, hardware: Hardware) -> _Wiring:
    figures = tuple(count_of(result, name) for name in ("link_rate", "lanes", "links_up"))
    return (result.benchmark, _model(result, hardware), hardware.slot(result.where)), figures


def _usual_wiring(baseline: Run, hardware: Hardware) -> set[_Wiring]:
    """What most of its nodes have in each place. One node's fault is no excuse for others'."""
    found = [
        _wiring(result, hardware)
        for result in baseline.results
        if result.benchmark in ("check.pcie", "check.nvlink") and result.status == "ok"
    ]
    places = Counter(place for place, _ in found)
    return {wiring for wiring, nodes in Counter(found).items() if 2 * nodes > places[wiring[0]]}


def _links_up(run: Run, hardware: Hardware) -> dict[object, list[float]]:
    """In order, for each model."""
    counts = defaultdict(list)
    for result in _nvlinks(run, hardware):
        counts[_model(result, hardware)].append(result.metrics["links_up"].value)
    return {model: sorted(own) for model, own in counts.items()}


def _nvlinks(run: Run, hardware: Hardware) -> Iterable[Result]:
    """MIG turns a GPU's links off."""
    return (r for r in run.results if "links_up" in r.metrics and r.where not in hardware.slices)
