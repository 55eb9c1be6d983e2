"""From results to verdicts. These are pure functions, whose cost is linear in the results."""

import re
from collections.abc import Hashable

from msgspec.structs import replace

from gpudyno.check.conditions import BUSY_ADVICE, Conditions, Judgement
from gpudyno.check.counts import ESSENTIAL, Counts
from gpudyno.check.hardware import LOCAL_RANKS, Hardware
from gpudyno.check.speeds import Speeds, is_a_link, judged_metric
from gpudyno.check.yardsticks import merit
from gpudyno.results.kinds import builtin_kind
from gpudyno.results.model import Finding, Result, Run
from gpudyno.results.text import quantity

NO_MATCH = "The baseline has no case of this kind of hardware, so no speed was held against it."

_BUSY_CPUS_ADVICE = "The CPUs are busy with other work: check again when the node is idle."
_MPI_ADVICE = "gpudyno mpi sendrecv tries MPI alone, and shows all of its messages."
_TWICE, _FIRST_FAILURE = "measured_twice", "first_failure"  # settings of a result
_WRONG_DATA = re.compile("wrong (data|hash)")
_CROWDED_OUT = re.compile("OUT_OF_MEMORY|DEVICE_UNAVAILABLE|no room|lacks the|which has .* free")
_READ_ONCE = ("check.gpus", "check.idle", "check.ecc", "check.nvlink")


def judge(run: Run, baseline: Run | None) -> Run:
    """With a verdict and a finding on each result of one node that had none."""
    judges = _Judges(run, baseline)
    results = []
    for result in run.results:
        if not result.verdict and not is_a_link(result) and (judged := judges.judge(result)):
            result = replace(result, verdict=judged[0], finding=judged[1])
        result.kind = builtin_kind(result.benchmark)
        results.append(result)
    is_unmatched = baseline and not judges.speeds.match_baseline and NO_MATCH not in run.notes
    return replace(run, results=results, notes=[*run.notes, *([NO_MATCH] if is_unmatched else [])])


def suspects(judged: Run) -> list[Result]:
    """Those that a second measurement could clear. Wrong data is never noise."""
    return [
        result
        for result in judged.results
        if result.verdict in ("warn", "fail")
        and (result.benchmark not in _READ_ONCE or result.status == "failed")
        and result.benchmark != "check.gpus"
        and not (result.finding and result.finding.advice == BUSY_ADVICE)
        and not (is_a_link(result) or _is_wrong(result) or result.settings.get(_TWICE))
    ]


def with_repeats(run: Run, again: Run) -> Run:
    """Each case of `again` keeps the better of its two results, and awaits a new verdict."""
    seconds = {_case(result): result for result in again.results}
    places = {result.where for result in again.results}
    return replace(
        run,
        results=[
            _folded(first, second)
            if first.where in places and (second := seconds.get(_case(first)))
            else first
            for first in run.results
        ],
    )


class _Judges:
    def __init__(self, run: Run, baseline: Run | None) -> None:
        self._hardware = hardware = Hardware(run)
        self.speeds = Speeds(run, hardware, baseline)
        self._conditions = Conditions(run, hardware, baseline)
        self._counts = Counts(run, hardware, baseline)

    def judge(self, result: Result) -> Judgement | None:
        if result.status in ("failed", "skipped"):
            return self._unmeasured(result)
        if result.benchmark == "check.gpus":
            return self._counts.judge(result)
        judged = self._conditions.judge(result) or self._timed(result)
        if judged and judged[0] == "pass" and (failure := result.settings.get(_FIRST_FAILURE)):
            advice = f"It failed once ({failure}): see dmesg, and check again."
            return "warn", replace(judged[1], advice=advice)
        return judged

    def _timed(self, result: Result) -> Judgement | None:
        judged = self.speeds.judge(result)
        if judged and judged[0] != "pass" and self._hardware.is_disturbed(result):
            advice = BUSY_ADVICE if self._hardware.had_busy_gpu(result) else _BUSY_CPUS_ADVICE
            judged = "warn", replace(judged[1], advice=advice)
        if judged and result.benchmark == "check.load":
            return self._conditions.with_throttling(result, judged)
        return judged

    def _unmeasured(self, result: Result) -> Judgement:
        reason, on_gpu = result.reason or result.status, result.where.device.startswith("gpu:")
        if _is_wrong(result):
            advice = "The hardware corrupts data: take it out of service, and see its ECC errors."
            return "fail", Finding(None, reason, advice)
        may_be_shared = result.where not in self._hardware.unshared or "peer" in result.params
        if on_gpu and may_be_shared and _CROWDED_OUT.search(reason):
            return "warn", Finding(None, reason, BUSY_ADVICE)
        if result.status == "failed" and result.where.device == LOCAL_RANKS:
            return "fail", Finding(None, reason, _MPI_ADVICE)
        if result.status == "failed":
            logs = "nvidia-smi, and dmesg for Xid errors" if on_gpu else "dmesg"
            return "fail", Finding(None, reason, f"See {logs}.")
        if on_gpu and result.benchmark in ESSENTIAL:
            return "fail", Finding(None, reason, "The GPU went untested: remove the cause.")
        return "skipped", Finding(None, reason)


def _is_wrong(result: Result) -> bool:
    return result.status == "failed" and bool(_WRONG_DATA.search(result.reason or ""))


def _case(result: Result) -> Hashable:
    return result.benchmark, result.where, frozenset(result.params.items())


def _folded(first: Result, second: Result) -> Result:
    if first.benchmark == "check.idle" and first.status != "failed":
        # The busier look explains more.
        kept = max(first, second, key=lambda look: _value(look, "other_load"))
        return replace(kept, verdict=None, finding=None)
    kept = max(second, first, key=_goodness)
    settings = {**kept.settings, _TWICE: True}
    if failed := next((r for r in (first, second) if r.status == "failed" and r is not kept), None):
        settings[_FIRST_FAILURE] = failed.reason
    note = f"Measured twice: {_outcome(first)}, then {_outcome(second)}."
    return replace(kept, verdict=None, finding=None, settings=settings, notes=[*kept.notes, note])


def _goodness(result: Result) -> tuple[object, ...]:
    """Which to keep. Wrong data stays, and a failure says more than a part that was not run."""
    name, share = _figure(result), result.metrics.get("firmware_share")
    return (
        _is_wrong(result),
        ("skipped", "failed", "partial", "ok").index(result.status),
        -_value(result, "hardware_slowdown") - _value(result, "power_brake"),
        _value(result, "lanes"),
        share.value if share else 1.0,
        merit(result.metrics[name]) if name else 0.0,
    )


def _outcome(result: Result) -> str:
    if name := _figure(result):
        return quantity(result.metrics[name].value, result.metrics[name].unit)
    return result.status


def _figure(result: Result) -> str | None:
    return "link_rate" if "link_rate" in result.metrics else judged_metric(result)


def _value(result: Result, name: str) -> float:
    return result.metrics[name].value if name in result.metrics else 0.0
