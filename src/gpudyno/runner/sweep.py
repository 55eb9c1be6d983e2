"""Running every case of the selected benchmarks on every device, whatever befalls one of them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from gpudyno.api.benchmark import Spec, unmeasured
from gpudyno.api.record import new_run
from gpudyno.devices.select import await_driver, device_label, device_labels
from gpudyno.engine.axes import MAX_CASES, Case, Space
from gpudyno.engine.axis_syntax import AxisOption
from gpudyno.engine.settings import Settings
from gpudyno.errors import Cause, UsageError
from gpudyno.results.model import Run
from gpudyno.runner import plan
from gpudyno.runner.process import ChildError
from gpudyno.runner.worker import MOST_HANGS, Worker


class Task(NamedTuple):
    """One case, and the lane whose worker runs it."""

    spec: Spec
    params: Case
    lane: int


class Sweep:
    """Checks all input on entry. Each device is a lane with a worker; they take turns.

    A source is a file, or the name of a module. `spaces` replaces the axes of those that it names.
    """

    def __init__(
        self,
        sources: Sequence[Path | str],
        *,
        benchmarks: Sequence[str],
        axes: Sequence[str],
        devices: str | None,
        overrides: Mapping[str, Any],
        hang_timeout: float,
        spaces: Mapping[str, Space] | None = None,
    ) -> None:
        Settings.of(overrides)
        for path in sources:
            if isinstance(path, Path) and not path.is_file():
                raise UsageError(f"{path} is {'not a file' if path.exists() else 'not there'}")
        self._sources = sources
        self._spaces = spaces or {}
        self._benchmarks = benchmarks
        self._axes = [AxisOption.parse(text) for text in axes]
        self._hang_timeout = hang_timeout
        if devices is not None:
            await_driver(devices, hang_timeout)
        # Without -d the device is the one that is current once the files are imported.
        self._pool = [] if devices is None else device_labels(devices)
        self._devices = list(dict.fromkeys(self._pool)) or ["default"]
        self._workers = [Worker(sources, label, overrides, hang_timeout) for label in self._devices]
        self._hangs: Counter[tuple[int, str]] = Counter()  # by lane and benchmark
        self._working_lanes: set[int] = set()
        self.specs: list[Spec] = []

    def __enter__(self) -> Self:
        try:
            found = self._workers[0].start()
            specs = [replace(s, space=self._spaces.get(s.name, s.space)) for s in found]
            self.specs = plan.select(specs, self._benchmarks, self._axes)
        except ChildError as lost:
            self._workers[0].kill()
            names = ", ".join(map(str, self._sources))
            raise UsageError(f"cannot import {names}: {lost}") from None
        except BaseException:
            self._workers[0].kill()
            raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for worker in self._workers:
            worker.kill() if error_type else worker.close()

    def tasks(self) -> list[Task]:
        """The cases in order: device, then benchmark, then axes."""
        work = [
            (spec, lane)
            for lane in range(len(self._devices))
            for spec in self.specs
            if lane == 0 or not (spec.cpu_only or spec.pooled)
        ]
        if (count := sum(spec.space.size for spec, _ in work)) > MAX_CASES:
            raise UsageError(
                f"the sweep has {count:,} cases, and the limit is {MAX_CASES:,}: "
                "narrow it with -a or -b"
            )
        if self._devices == ["default"] and not all(spec.cpu_only for spec in self.specs):
            await_driver(None, self._hang_timeout)
            self._devices = [device_label()]
        return [Task(spec, params, lane) for spec, lane in work for params in spec.space.cases()]

    def run(self, tasks: Sequence[Task]) -> Iterator[Run]:
        """A run of one result for each task, as it ends."""
        for task in tasks:
            if task.lane:
                self._workers[task.lane - 1].close()
            run = self._run_case(*task)
            task.spec.identify(run.results[0], task.params)
            yield run

    def _run_case(self, spec: Spec, params: Case, lane: int) -> Run:
        worker, device = self._workers[lane], "cpu" if spec.cpu_only else self._devices[lane]
        label = "gpu:0" if device == "gpu" else device
        # A user's case may hang by a fault of its own. When a suite's does, a GPU is at fault.
        is_gpu_suite = device != "cpu" and not any(isinstance(s, Path) for s in self._sources)
        # Where other cases work, that GPU may be a peer, so only this benchmark ends.
        before = worker.hangs
        hangs = self._hangs[lane, spec.name] if lane in self._working_lanes else before
        if is_gpu_suite and hangs >= MOST_HANGS:
            reason = f"not run, after {hangs} cases were stuck"
            return new_run([unmeasured(label, "skipped", reason, Cause.NOT_RUN)])
        run = worker.run_case(spec.name, params, device, self._pool)
        self._hangs[lane, spec.name] += worker.hangs - before
        if is_gpu_suite and run.results[0].metrics:
            self._working_lanes.add(lane)
        return run
