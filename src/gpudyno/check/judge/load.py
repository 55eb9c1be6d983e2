"""Verdicts on the load and the burn: their rate, their checksum, and what held them back."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from gpudyno.check.judge import speeds
from gpudyno.check.judge.conditions import COOLING, heat
from gpudyno.check.judge.facts import BUSY_GPU, Facts, Judgement, Sign, value_of
from gpudyno.check.judge.references import Tolerance, best_speed, worst
from gpudyno.check.part import Part
from gpudyno.results.model import Health, Result
from gpudyno.results.text import quantity

WHY_NO_PEER = "why_no_peer"  # a setting of a burn that copied to no other GPU
NOTABLE_SHARE_OF_TIME = 0.2  # NVML also reports a slowdown while a clock changes
SLOWDOWNS: dict[str, tuple[Health, str]] = {  # the gravest first
    "power_brake": ("fail", "The node braked the GPU. Check its power supplies and cables."),
    "hardware_thermal_slowdown": ("fail", COOLING),
    "hardware_slowdown": ("fail", "The GPU slowed itself. Check its cooling and power supply."),
    "thermal_slowdown": ("warn", COOLING),
}
_CLOCK = Tolerance(0.6, 0.35)  # shares of the highest clock, where no power limit explains it
# The share of its peak that a healthy GPU should reach, by compute capability. The load uses the
# instructions that all GPUs have, and Hopper and Blackwell need their own for the whole peak.
# Turing's GeForce cards sum in float32 at half their rate. An H200 reaches 51%, and the shares of
# the other architectures are low estimates.
_REACH, _USUAL_REACH = {"7.5": 0.35, "10.0": 0.18, "10.3": 0.18}, 0.5
_LOW_CLOCK = "The GPU's clock is low. Check whether it is locked, with nvidia-smi -q -d CLOCK."
_MISCOMPUTES = "The GPU computes wrong results. Take it out of service, and have it replaced."
_DISAGREE = (
    "One of these GPUs computes wrong results. Take them out of service. "
    "To learn which one, give the check of a healthy GPU of this model as --baseline."
)
_TOTALS = {
    "checked_memory": "of memory checked",
    "copied": "copied",
    "copied_to_peer": "copied to another GPU and back",
    "hashed": "hashed",
}


def judge(part: Part, facts: Facts) -> Iterator[Judgement]:
    """A GPU at its power limit is healthy, since its peak is taken at the clock it ran at."""
    votes = _checksums(part, facts)
    for result, speed in zip(facts.measured(part), speeds.judge(part, facts), strict=True):
        if dissent := _dissent(result, votes[_work(result, facts)]):
            yield dissent._replace(used_baseline=speed.used_baseline)
            continue
        peak = [*_against_peak(part, result, facts)]
        signs = [*_slowdowns(result), *peak]
        if not peak or not (speed.lacks_reference or result.where in facts.slices):
            signs.append(Sign(speed.verdict, speed.against, speed.advice))
        signs += [*_condition(result, facts), *(Sign("pass", text) for text in _totals(result))]
        verdict = worst(sign.verdict for sign in signs)
        yield speed._replace(
            verdict=verdict,
            against="; ".join(sign.text for sign in signs),
            advice=next(sign.advice for sign in signs if sign.verdict == verdict),
            is_final=speed.is_final and verdict == speed.verdict,
            lacks_reference=speed.lacks_reference and not peak,
        )


def cpus(part: Part, facts: Facts) -> Iterator[Judgement]:
    """The CPUs yield to all other work during a burn, so only wrong data can fail them."""
    for result in facts.measured(part):
        said = [*_totals(result), "every hash was right"]
        yield Judgement("pass", None, "; ".join(said))


def _work(result: Result, facts: Facts) -> Hashable:
    """A key that is equal where the checksum must be. Architectures round differently."""
    gpu = facts.gpus.get(result.where)
    return gpu and gpu.compute_capability, frozenset(result.params.items())


def _checksums(part: Part, facts: Facts) -> dict[Hashable, Counter[object]]:
    """How many GPUs gave each checksum. Those of the baseline that did not fail count too."""
    votes: dict[Hashable, Counter[object]] = defaultdict(Counter)
    for own in facts, facts.baseline:
        for result in own.measured(part):
            checksum = result.settings.get("checksum")
            if checksum and (own is facts or result.verdict != "fail"):
                votes[_work(result, own)][checksum] += 1
    return votes


def _dissent(result: Result, votes: Counter[object]) -> Judgement | None:
    """The failure of a GPU whose checksum is not the one that most have."""
    if len(votes) < 2 or not (own := result.settings.get("checksum")):
        return None
    rival, count = next(vote for vote in votes.most_common(2) if vote[0] != own)
    if votes[own] > count:
        return None
    others = "another GPU" if count == 1 else f"{count:,} other GPUs"
    against = f"its checksum is {own}, and that of {others} is {rival}"
    advice = _MISCOMPUTES if votes[own] < count else _DISAGREE
    return Judgement("fail", None, against, advice, is_final=True)


def _slowdowns(result: Result) -> Iterator[Sign]:
    for name, (verdict, advice) in SLOWDOWNS.items():
        if (share := value_of(result, name)) >= NOTABLE_SHARE_OF_TIME:
            yield Sign(verdict, f"{name.replace('_', ' ')} {share:.0%} of the time", advice)


def _against_peak(part: Part, result: Result, facts: Facts) -> Iterator[Sign]:
    share, gpu = result.metrics.get("compute_utilization"), facts.gpus.get(result.where)
    if not (share and gpu and part.limits.of_peak) or result.where in facts.virtual:
        return
    reach = _REACH.get(str(gpu.compute_capability), _USUAL_REACH)
    peak = quantity(value_of(result, part.metric) / share.value, "FLOP/s")
    text = f"{share.value:.0%} of its peak {peak} at that clock"
    verdict = part.limits.of_peak.verdict(best_speed(share) / reach)
    if verdict == "pass":
        yield Sign("pass", text)
    elif result.where in facts.busy:
        yield Sign("warn", text, BUSY_GPU)
    else:
        yield Sign(verdict, f"{text}, where a healthy one has {reach:.0%}", part.limits.advice)


def _condition(result: Result, facts: Facts) -> Iterator[Sign]:
    """The clock, the power and the temperature."""
    is_capped = "power_cap" in result.metrics
    gpu, clock = facts.gpus.get(result.where), result.metrics.get("clock")
    if clock and gpu and gpu.clock_hz:
        text = f"{clock.value / 1e6:.0f} of {gpu.clock_hz / 1e6:.0f} MHz"
        verdict = _CLOCK.verdict(best_speed(clock) / gpu.clock_hz)
        is_fine = verdict == "pass" or is_capped or result.where in facts.busy
        yield Sign("pass", text) if is_fine else Sign(verdict, text, _LOW_CLOCK)
    if watts := value_of(result, "power"):
        limit = value_of(result, "power_limit")
        power = f"{watts:.0f} of {limit:.0f} W" if limit else f"{watts:.0f} W"
        yield Sign("pass", f"{power}, capped" if is_capped else power)
    if too_hot := heat(result):
        yield Sign("warn", too_hot, COOLING)
    elif celsius := value_of(result, "temperature"):
        yield Sign("pass", f"{celsius:.0f} °C")


def _totals(result: Result) -> Iterator[str]:
    """What a burn has done."""
    if seconds := value_of(result, "duration"):
        yield f"{quantity(seconds, 's')} of burn"
    for name, words in _TOTALS.items():
        if amount := value_of(result, name):
            yield f"{quantity(amount, 'B')} {words}"
    if why := result.settings.get(WHY_NO_PEER):
        yield f"its link to the next GPU was not loaded ({why})"
