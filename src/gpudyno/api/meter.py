"""The energy of a block of code."""

import os
from typing import Self

from gpudyno.api.record import energy_run
from gpudyno.devices.pending import wait_for_queued_work
from gpudyno.energy.counters import new_report
from gpudyno.energy.discovery import discover
from gpudyno.energy.report import checked_intensity
from gpudyno.energy.window import Window
from gpudyno.errors import MeasurementError, UsageError, unknown
from gpudyno.results.model import Result, Run


class EnergyMeter:
    """Meters this node's sensors while its block runs. Meters may nest and overlap.

    Each end waits for the queued GPU work, and then up to 0.3 s for the counters.
    `all=True` counts the GPUs that the job may not use too. `carbon_intensity` is in g/kWh.
    """

    def __init__(self, *, all: bool = False, carbon_intensity: float | None = None) -> None:
        self._whole_node = all
        self._carbon_intensity = checked_intensity(carbon_intensity)
        self._window: Window | None = None
        self._run: Run | None = None

    def __enter__(self) -> Self:
        if self._window:
            raise UsageError("this meter is already running: make another one to nest them")
        self._found, self._job = (
            discover(whole_node=self._whole_node),
            os.environ.get("SLURM_JOB_ID"),
        )
        if not (sensors := self._found.counted()):
            raise MeasurementError(self._found.why_none())
        wait_for_queued_work()
        self._window, self._run = Window(sensors), None
        return self

    def __exit__(self, *_: object) -> None:
        assert self._window
        window, self._window = self._window, None
        try:
            wait_for_queued_work()
        finally:
            report = new_report(window.close())
        report.gap, report.job = self._found.gap, self._job
        self._run = energy_run([report], carbon_intensity=self._carbon_intensity)
        self._run.notes += self._found.warnings()

    @property
    def results(self) -> list[Result]:
        """An `energy` result for each sensor, then an `energy.total` for each kind."""
        return self._finished().results

    def total(self, kind: str = "gpu") -> Result:
        """The `energy.total` of `gpu`, `cpu`, `dram` or `node`."""
        totals = {str(r.params["kind"]): r for r in self.results if r.benchmark == "energy.total"}
        if kind not in totals:
            raise unknown("kind of energy", kind, totals)
        return totals[kind]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a result file."""
        self._finished().save(path)

    def __repr__(self) -> str:
        return repr(self._run) if self._run else "an EnergyMeter without results yet"

    def _finished(self) -> Run:
        if not self._run:
            raise UsageError("a meter has results only after its `with` block")
        return self._run
