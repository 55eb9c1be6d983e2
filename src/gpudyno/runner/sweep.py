"""Running every case of the selected benchmarks on every device, whatever befalls one of them."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from gpudyno.api.benchmark import Spec, unmeasured
from gpudyno.api.record import new_run
from gpudyno.cluster.rank import Rank
from gpudyno.devices.select import await_driver, device_label, device_labels
from gpudyno.engine.axes import Space
from gpudyno.errors import Cause, UsageError
from gpudyno.results.model import Result, Run
from gpudyno.runner import plan
from gpudyno.runner.interrupts import until_interrupted
from gpudyno.runner.messages import Measured
from gpudyno.runner.plan import Task
from gpudyno.runner.process import ChildError
from gpudyno.runner.progress import Progress, header_for, sink_for
from gpudyno.runner.request import Request
from gpudyno.runner.trees import Side
from gpudyno.runner.worker import MOST_HANGS, Worker


class Outcome(NamedTuple):
    """What was measured, even if a signal cut it short, and the status to exit with."""

    run: Run
    status: int


def run_sweep(
    sources: Sequence[Path | str],
    request: Request,
    *,
    spaces: Mapping[str, Space] | None = None,
    vet: Callable[[list[Task]], list[Task]] = lambda tasks: tasks,
    on_result: Callable[[Result], None] = lambda result: None,
    conclude: Callable[[Run], None] = lambda run: None,
) -> Outcome:
    """Run the benchmarks of the files, or of the modules that are named, and write the outputs.

    `spaces` replaces the axes of the benchmarks that it names, before `-a` does. `vet` refuses or
    drops cases before any runs, `on_result` sees each as it ends, and `conclude` adds to the run
    before it is written.
    """
    progress = Progress(sink_for(request), header_for(request), 0, request)
    sweep = Sweep(sources, request)
    try:
        with until_interrupted() as interruption, closing(sweep):
            specs = sweep.specs(spaces or {})
            if request.list_only and Rank.current().number == 0:
                sys.stdout.writelines(plan.listing(specs))
            tasks = [] if request.list_only else vet(sweep.tasks(specs))
            progress.total = len(tasks) * request.repeats
            for case in chain.from_iterable(map(sweep.run, [tasks] * request.repeats)):
                progress.add(Measured(case))
                on_result(case.results[0])
    finally:
        run = progress.so_far()
        if progress.done == progress.total > 0:
            conclude(run)
        status = progress.finish(run, interruption.number)
    return Outcome(run, status)


class Sweep:
    """The devices take turns, each with a worker of its own."""

    def __init__(
        self, sources: Sequence[Path | str], request: Request, side: Side | None = None
    ) -> None:
        plan.require_valid(sources, request)
        self._sources, self._request, self._side = sources, request, side
        self._pool: list[str] = []
        if request.devices is not None:
            await_driver(request.devices, request.hang_timeout)
            self._pool = device_labels(request.devices)
        self._device = self._pool[0] if self._pool else "default"
        self._worker = self._new_worker()

    def load(self) -> list[Spec]:
        """Import the sources, and give all their benchmarks."""
        try:
            return self._worker.start()
        except ChildError as error:
            names = ", ".join(map(str, self._sources))
            raise UsageError(f"cannot import {names}: {error}") from None

    def specs(self, spaces: Mapping[str, Space]) -> list[Spec]:
        """Import the sources, and give the benchmarks that the request selects."""
        specs = [replace(spec, space=spaces.get(spec.name, spec.space)) for spec in self.load()]
        return plan.select(specs, self._request)

    def tasks(self, specs: Sequence[Spec]) -> list[Task]:
        """Without -d, the device is the one that is current once the files are imported."""
        if self._pool or all(spec.cpu_only for spec in specs):
            return plan.tasks(specs, self._pool or ["cpu"])
        await_driver(None, self._request.hang_timeout)
        return plan.tasks(specs, [device_label()])

    def run(self, tasks: Sequence[Task]) -> Iterator[Run]:
        """A run for each task, as it ends. A second call gets new processes."""
        for device, own in groupby(tasks, lambda task: task.device):
            if self._pool and device != self._device:
                self._worker.close()
                self._device = device
                self._worker = self._new_worker()
            yield from self._run_on_one_device(list(own))
            self._worker.close()

    def close(self) -> None:
        self._worker.kill()

    def _new_worker(self) -> Worker:
        request = self._request
        return Worker(
            self._sources, self._device, request.sampling, request.hang_timeout, self._side
        )

    def _run_on_one_device(self, tasks: Sequence[Task]) -> Iterator[Run]:
        hangs, has_worked = Counter[str](), False
        for spec, params, device in tasks:
            label = "cpu" if spec.cpu_only else device
            # A user's case may hang by a fault of its own. When a suite's does, a GPU is at fault.
            is_gpu_suite = spec.is_builtin and label != "cpu"
            # Where other cases work, that GPU may be a peer, so only this benchmark ends.
            count = hangs[spec.name] if has_worked else hangs.total()
            if is_gpu_suite and count >= MOST_HANGS:
                reason = f"not run, after {count} cases were stuck"
                run = new_run([unmeasured(label, "skipped", reason, Cause.NOT_RUN)])
            else:
                run = self._worker.run_case(spec.name, params, label, self._pool)
            result, *_ = (spec.identify(result, params) for result in run)
            if result.cause is Cause.HUNG:
                hangs[spec.name] += 1
            has_worked |= is_gpu_suite and bool(result.metrics)
            yield run
