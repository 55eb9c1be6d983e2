"""Reading the counters once: for what they hold, for a save, or for the change since one."""

import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudyno.cluster.rank import Rank, node_name
from gpudyno.energy.accumulator import Accumulator, Estimate
from gpudyno.energy.discovery import Discovery
from gpudyno.energy.recorder import read_all
from gpudyno.energy.report import Report
from gpudyno.energy.sensor import Info, Sensor
from gpudyno.energy.snapshots import Saved, Snapshot
from gpudyno.errors import UsageError
from gpudyno.topology.machine import this_machine
from gpudyno.topology.record import host_of


def new_report(entries: Sequence[Accumulator] = (), *, problem: str | None = None) -> Report:
    """A report of this node."""
    metered = [entry.info.gpu for entry in entries if entry.info.gpu]
    host = host_of(this_machine(), node_name(), metered)
    return Report(node_name(), _boot_id(), list(entries), host, problem=problem)


def whole_counters(found: Discovery) -> Report:
    """What each counter holds. One that wraps, or a power meter, holds nothing of use."""
    if not found.counted():
        return new_report(problem=found.why_none())
    counted = _with_counters(found.counted())
    entries = read_all([s for s in counted if s.info.kind == "gpu" or not s.info.wrap])
    for entry in entries:
        count, unit = entry.last and entry.last.count, entry.info.joules_per_count
        if count and unit:
            joules, flaw = count * unit, "its counter wraps" if entry.info.wrap else None
            entry.known = Estimate(joules, joules, joules, 0.0, "whole counter", flaw)
        elif not entry.error:
            entry.error = "its counter is 0" if count == 0 else "it has no counter"
    problem = "the sensors here have no lasting counter: use --save and --diff, or -- CMD"
    return new_report(entries, problem=None if entries else problem)


def snapshot(found: Discovery, rank: Rank, *, whole_node: bool) -> Snapshot:
    """The present reading of every sensor."""
    return Snapshot(
        node=node_name(),
        boot=_boot_id(),
        launch=rank.launch,
        job=rank.job,
        saved_at=time.time(),
        whole_node=whole_node,
        sensors=[
            Saved(sensor.info, sensor.in_job, accumulator.last, accumulator.error)
            for sensor, accumulator in zip(found.sensors, read_all(found.sensors), strict=True)
        ],
    )


def change_since(snapshots: Sequence[Snapshot], found: Discovery, rank: Rank) -> Report:
    """The energy of each sensor, from its earliest saved reading to now."""
    if (node := snapshots[0].node) != node_name():
        raise UsageError(f"the state was saved on {node}, and this is {node_name()}")
    saved: dict[str, Saved] = {}
    for one in (one for snapshot in snapshots for one in snapshot.sensors):
        saved.setdefault(one.info.id, one)
    rebooted = snapshots[0].boot != _boot_id()

    whole_node = snapshots[0].whole_node
    counted = {one.info.id: one.info for s in snapshots for one in s.sensors if one.counted}
    sensors = [s for s in found.sensors if s.in_job or whole_node or s.info.id in counted]
    sensors = _with_counters(sensors) or sensors

    own: list[Accumulator] = []
    others: list[Accumulator] = []
    for sensor, now in zip(sensors, read_all(sensors), strict=True):
        then = saved.get(now.info.id)
        error = "the node has rebooted since the save" if rebooted else _mismatch(then, now.info)
        accumulator = Accumulator(now.info, error=error or now.error)
        if not accumulator.error and then and then.reading and now.last:
            accumulator.add(then.reading)
            accumulator.add(now.last)
        (own if sensor.in_job or whole_node else others).append(accumulator)
    present = {sensor.info.id for sensor in found.sensors}
    others += [
        Accumulator(info, error="it is gone since the save")
        for info in counted.values()
        if info.id not in present and not info.may_be_silent
    ]
    first = snapshots[0]
    is_repeat = first.reported and not (rank.launch and first.reported_by == rank.launch)
    return replace(new_report(own), others=others, saved_by=first.launch, is_repeat=is_repeat)


def _with_counters(sensors: list[Sensor]) -> list[Sensor]:
    """The sensors that have a counter. Every GPU stays, so that `TOTAL` is known to lack it."""
    return [s for s in sensors if s.info.kind == "gpu" or s.info.joules_per_count]


def _mismatch(then: Saved | None, now: Info) -> str | None:
    if then is None:
        return "it was not there at the save"
    if then.reading is None:
        return f"it could not be read at the save: {then.error}"
    if then.info.epoch != now.epoch:
        return "its driver was reloaded, or the device changed, since the save"
    before, after = then.info.joules_per_count, now.joules_per_count
    if before != after and (before and after):
        return f"its resolution changed since the save, from {before:g} J to {after:g} J"
    return "its counter was readable at only one of save and diff" if before != after else None


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
