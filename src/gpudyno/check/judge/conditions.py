"""Verdicts on what was read and not timed: errors, links, throttling and other work."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from statistics import median_high

from gpudyno.check.judge import speeds
from gpudyno.check.judge.facts import BUSY_GPU, Facts, Judgement, count_of, value_of
from gpudyno.check.judge.references import Tolerance, best_speed, worst
from gpudyno.check.part import Part
from gpudyno.results.model import Health, Result
from gpudyno.results.text import quantity

_NOTABLE_SHARE_OF_TIME = 0.2  # NVML also reports a slowdown while a clock changes
_CLOCK = Tolerance(0.6, 0.35)  # shares of the highest clock, where no power limit explains it
_LOW_CLOCK = "The GPU's clock is low. Check whether it is locked, with nvidia-smi -q -d CLOCK."
_COOLING = "The GPU is too hot. Check its fans, heat sink and airflow."
_SLOWDOWNS: dict[str, tuple[Health, str]] = {
    "power_brake": ("fail", "The node braked the GPU. Check its power supplies and cables."),
    "hardware_thermal_slowdown": ("fail", _COOLING),
    "hardware_slowdown": ("fail", "The GPU slowed itself. Check its cooling and power supply."),
    "thermal_slowdown": ("warn", _COOLING),
}
_ECC_COUNTS = {
    "corrected": "corrected",
    "lifetime_uncorrected": "uncorrected since it was made",
    "remapped_rows": "rows remapped",
}


def idle(part: Part, facts: Facts) -> Iterator[Judgement]:
    """Other work on a GPU warns, and memory that others only hold does not."""
    for result in facts.measured(part):
        if busy := facts.busy.get(result.where):
            yield Judgement("warn", "other_load", f"an idle GPU: {busy}", BUSY_GPU)
        else:
            memory = value_of(result, "other_memory")
            held = f"; others hold {quantity(memory, 'B')}" if memory else ""
            yield Judgement("pass", "other_load", f"an idle GPU{held}")


def load(part: Part, facts: Facts) -> Iterator[Judgement]:
    """The load's speed, and what held it back. A GPU at its power limit is healthy."""
    for result, speed in zip(facts.measured(part), speeds.judge(part, facts), strict=True):
        seen, troubles = [speed.against], []
        for name, trouble in _SLOWDOWNS.items():
            if (share := value_of(result, name)) >= _NOTABLE_SHARE_OF_TIME:
                seen.append(f"{name.replace('_', ' ')} {share:.0%} of the time")
                troubles.append(trouble)
        is_capped = "power_cap" in result.metrics
        gpu, clock = facts.gpus.get(result.where), result.metrics.get("clock")
        if clock and gpu and gpu.clock_hz:
            seen.append(f"{clock.value / 1e6:.0f} of {gpu.clock_hz / 1e6:.0f} MHz")
            verdict = _CLOCK.verdict(best_speed(clock) / gpu.clock_hz)
            if verdict != "pass" and not is_capped and result.where not in facts.busy:
                troubles.append((verdict, _LOW_CLOCK))
        if watts := value_of(result, "power"):
            limit = value_of(result, "power_limit")
            power = f"{watts:.0f} of {limit:.0f} W" if limit else f"{watts:.0f} W"
            seen.append(f"{power}, capped" if is_capped else power)
        if celsius := value_of(result, "temperature"):
            seen.append(f"{celsius:.0f} °C")
        if troubles:
            verdict = worst([speed.verdict, *(own for own, _ in troubles)])
            speed = speed._replace(verdict=verdict, advice=troubles[0][1], is_final=False)
        yield speed._replace(against="; ".join(seen))


def pcie(part: Part, facts: Facts) -> Iterator[Judgement]:
    """A link that is narrower than its best fails, and one that is slower warns."""
    accepted = _usual_wiring(part, facts.baseline)
    for result in facts.measured(part):
        lanes, widest = count_of(result, "lanes"), int(result.settings.get("best_lanes") or 0)
        now, best = (int(result.settings.get(n) or 0) for n in ("generation", "best_generation"))
        against = f"its best, PCIe {best} x{widest}; it ran at PCIe {now} x{lanes}"
        if lanes >= widest and now >= best:
            yield Judgement("pass", part.metric, against)
        elif _wiring(result, facts) in accepted:
            yield Judgement("pass", part.metric, f"{against}, as in the baseline")
        elif lanes < widest:
            advice = "The link has fewer lanes than it should. Reseat the card and its riser."
            yield Judgement("fail", part.metric, against, advice)
        else:
            advice = "The link runs below its speed. Check the BIOS, and dmesg for AER errors."
            yield Judgement("warn", part.metric, against, advice)


def nvlink(part: Part, facts: Facts) -> Iterator[Judgement]:
    """A GPU fails if others have more links up. With none to compare, a link down only warns."""
    advice = "An NVLink is down. Check nvidia-smi nvlink -s, and the fabric manager's log."
    accepted = _usual_wiring(part, facts.baseline)
    siblings, earlier = _links_up(part, facts), _links_up(part, facts.baseline, fewest_gpus=1)
    nodes = {(_model(r, facts), r.where.host) for r in _unsliced(part, facts)}
    nodes_with = Counter(model for model, _ in nodes)
    for result in facts.measured(part):
        up, links = count_of(result, "links_up"), count_of(result, "links")
        model = _model(result, facts)
        sources = {"its siblings have": siblings, "the baseline has": earlier}
        usual = {name: counts[model] for name, counts in sources.items() if model in counts}
        against = "; ".join([f"its {links} links", *(f"{n} {c} up" for n, c in usual.items())])
        if up < max(usual.values(), default=0) and _wiring(result, facts) not in accepted:
            yield Judgement("fail", "links_up", against, advice)
        elif not up:
            yield Judgement("skipped", None, "no NVLink is up" if links else "NVML shows no NVLink")
        # The GPUs of one node cannot vouch for each other, since they share its switches.
        elif up < links and model not in earlier and nodes_with[model] < 2:
            yield Judgement("warn", "links_up", against, advice)
        else:
            yield Judgement("pass", "links_up", against)


def ecc(part: Part, facts: Facts) -> Iterator[Judgement]:
    """Uncorrected errors and unfinished repairs fail. Corrected errors are normal, and pass."""
    for result in facts.measured(part):
        name = "uncorrected" if "uncorrected" in result.metrics else None
        seen, advice = ["no uncorrected error since the reset" if name else "ECC is off"], ""
        counted = (n for n in _ECC_COUNTS if n in result.metrics)
        seen += [f"{count_of(result, n):,} {_ECC_COUNTS[n]}" for n in counted]
        if result.settings.get("repair_failed"):
            seen.append("a remapping has failed")
            advice = "The GPU's spare memory rows have run out. Have it replaced."
        elif result.settings.get("repair_pending"):
            seen.append("a repair is pending")
            advice = "Reset the GPU, so that it stops using the bad memory."
        elif count_of(result, "uncorrected"):
            advice = "Look for Xid errors in dmesg, and reset the GPU."
        yield Judgement("fail" if advice else "pass", name, "; ".join(seen), advice)


def affinity(part: Part, facts: Facts) -> Iterator[Judgement]:
    """A GPU warns if the NUMA node that the firmware names is clearly not its fastest."""
    for result in facts.measured(part):
        nodes, fastest, named = (result.settings.get(n) for n in ("nodes", "fastest", "firmware"))
        against = f"node {fastest} is the fastest of {nodes}; the firmware names {named}"
        share = result.metrics.get("firmware_share")
        if share and (verdict := part.limits.tolerance.verdict(best_speed(share))) != "pass":
            against += f", which reaches {share.value:.0%} of that"
            yield Judgement(verdict, part.metric, against, part.limits.advice)
        else:
            yield Judgement("pass", part.metric, "no other NUMA node" if nodes == 1 else against)


def _model(result: Result, facts: Facts) -> Hashable:
    """The same card is bridged in one kind of machine, and not in another."""
    return facts.models.get(result.where), facts.machines.get(result.where.host)


def _wiring(result: Result, facts: Facts) -> tuple[Hashable, Hashable]:
    """The place of a GPU's links, and their figures."""
    figures = tuple(count_of(result, name) for name in ("link_rate", "lanes", "links_up"))
    return (_model(result, facts), facts.slot(result.where)), figures


def _usual_wiring(part: Part, baseline: Facts) -> set[tuple[Hashable, Hashable]]:
    """What most of its nodes have in each place. One node's fault is no excuse for others'."""
    found = [_wiring(result, baseline) for result in baseline.measured(part)]
    places = Counter(place for place, _ in found)
    return {wiring for wiring, nodes in Counter(found).items() if 2 * nodes > places[wiring[0]]}


def _links_up(part: Part, facts: Facts, fewest_gpus: int = 2) -> dict[Hashable, int]:
    """For each model with so many GPUs, the median number of NVLinks that are up."""
    counts = defaultdict(list)
    for result in _unsliced(part, facts):
        counts[_model(result, facts)].append(count_of(result, "links_up"))
    return {model: median_high(own) for model, own in counts.items() if len(own) >= fewest_gpus}


def _unsliced(part: Part, facts: Facts) -> list[Result]:
    """The results of whole GPUs, since MIG turns a GPU's NVLinks off."""
    return [result for result in facts.measured(part) if result.where not in facts.slices]
