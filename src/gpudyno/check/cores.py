"""Whether each rank has its core to itself, and how fast that computes."""

import time
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from gpudyno.api.record import where
from gpudyno.check.hardware import Hardware
from gpudyno.check.yardsticks import Siblings, Tolerance, merits
from gpudyno.engine.metrics import metric
from gpudyno.results.model import Finding, Metric, Result, Run
from gpudyno.stats.intervals import mean

_NAME = "check.core"
_SLICES, _SECONDS_IN_A_SLICE = 8, 0.1  # a CPU quota is dealt out every 0.1 s
_ADDITIONS = 10_000
_SHARE = Tolerance(0.8, 0.7)  # one busy loop on the core leaves a half
_SPEED = Tolerance(0.45, 0.25)  # a core's other hardware thread may take nearly a half
_OFF_CORE = (
    "Other work, or a CPU quota, takes this rank's core: see top on the node, "
    "and how the ranks are bound."
)
_SLOW_CORE = "This rank's core is slow: see its clock, governor and temperature."


def measure(rank: int) -> Iterator[Run | None]:
    """Spin where the launcher has put this rank. None comes between the slices."""
    shares, times = [], []
    for _ in range(_SLICES):
        began, on_core, loops = time.monotonic(), time.thread_time(), 0
        while (spent := time.monotonic() - began) < _SECONDS_IN_A_SLICE:
            sum(range(_ADDITIONS))
            loops += 1
        shares.append(min((time.thread_time() - on_core) / spent, 1.0))
        times.append(spent / max(loops, 1))
        yield None
    share = mean(shares)
    metrics = {
        "time": metric(mean(times)),
        "cpu_share": Metric(share.value, "1", max(share.low, 0.0), min(share.high, 1.0)),
    }
    yield Run(results=[Result(benchmark=_NAME, where=where(f"rank:{rank}"), metrics=metrics)])


def shared(rank: int) -> Run:
    """For a rank that cannot expect a core of its own."""
    reason = "there are more ranks than CPUs here"
    place = where(f"rank:{rank}")
    return Run(results=[Result(benchmark=_NAME, where=place, status="skipped", reason=reason)])


def is_core(result: Result) -> bool:
    return result.benchmark == _NAME


def rank_of(result: Result) -> int:
    return int(result.where.device.removeprefix("rank:"))


def judge(run: Run) -> Run:
    """The share needs no sibling, so it names a slowed rank even among two."""
    due = {id(r): r for r in run.results if is_core(r) and r.metrics and not r.verdict}
    machines, times = Hardware(run).machines if due else {}, defaultdict(list)
    for result in due.values():
        times[machines.get(result.where.host)].append(result.metrics["time"])
    siblings = {machine: Siblings(own, "other rank") for machine, own in times.items()}
    results = [
        _judged(r, siblings[machines.get(r.where.host)]) if id(r) in due else r for r in run.results
    ]
    return replace(run, results=results)


def slowed_nodes(judged: Run) -> set[str]:
    """Those whose first rank, which measures their links, is slowed."""
    cores = sorted(filter(is_core, judged.results), key=rank_of, reverse=True)
    verdicts = {result.where.host: result.verdict for result in cores}
    return {node for node, verdict in verdicts.items() if verdict in ("warn", "fail")}


def _judged(result: Result, siblings: Siblings) -> Result:
    loop, (share, best_share) = result.metrics["time"], merits(result.metrics["cpu_share"])
    finding = Finding("cpu_share", "a whole core")
    if result.notes:  # that of a repeat has the loop's times, which would not match the figure
        result = replace(result, notes=["Measured twice, and this is the better."])
    if share < _SHARE.warn:
        verdict = "fail" if best_share < _SHARE.fail else "warn"
        return replace(result, verdict=verdict, finding=replace(finding, advice=_OFF_CORE))
    yardstick = siblings.yardstick(loop)
    if yardstick and (verdict := yardstick.hold(loop, _SPEED)) != "pass":
        return replace(result, verdict=verdict, finding=Finding("time", yardstick.text, _SLOW_CORE))
    return replace(result, verdict="pass", finding=finding)
