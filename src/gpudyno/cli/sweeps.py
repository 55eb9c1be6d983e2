"""What the commands that sweep share: their flags, progress, checkpoints and exit status."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from gpudyno.cli.flags import (
    AXES,
    BENCHMARKS,
    DEVICES,
    HANG_TIMEOUT,
    HELP_AXES,
    LIST,
    OUTPUTS,
    QUIET,
    SAMPLING,
    Flag,
)
from gpudyno.cli.typer_parser import Command, with_flags
from gpudyno.errors import UsageError
from gpudyno.results.text import printable, value_text
from gpudyno.runner.interrupts import until_interrupted

if TYPE_CHECKING:
    from gpudyno.api.benchmark import Spec
    from gpudyno.engine.axes import Space
    from gpudyno.results.model import Result, Run
    from gpudyno.runner.sweep import Task

_SELECTION = [BENCHMARKS, AXES, DEVICES, LIST, HANG_TIMEOUT, QUIET]


@dataclass(frozen=True, kw_only=True)
class SweepFlags:
    """As the user gave them. A command puts in its own defaults with `dataclasses.replace`."""

    outputs: Mapping[str, str]
    sampling: Mapping[str, Any]
    benchmarks: Sequence[str] = ()
    axes: Sequence[str] = ()
    devices: str | None = None
    list_only: bool = False
    hang_timeout: float = 300
    quiet: bool = False


class Outcome(NamedTuple):
    """What was measured, even if a signal cut it short, and the status to exit with."""

    run: "Run"
    status: int


def with_sweep_flags(*more: Flag) -> Callable[[Command], Command]:
    """Add these flags to a command, and those of a sweep, which it takes as `flags: SweepFlags`."""

    def decorate(command: Command) -> Command:
        @with_flags(*more, HELP_AXES, selection=_SELECTION, outputs=OUTPUTS, sampling=SAMPLING)
        @functools.wraps(command)
        def wrapper(*, selection: Any, outputs: Any, sampling: Any, **values: Any) -> int | None:
            flags = SweepFlags(outputs=outputs, sampling=sampling, **selection)
            return command(flags=flags, **values)

        return wrapper

    return decorate


def run_sweep(
    sources: Sequence[Path | str],
    flags: SweepFlags,
    *,
    spaces: "Mapping[str, Space] | None" = None,
    inputs: Sequence[Path] = (),
    table: bool = True,
    kernels: bool = False,
    vet: "Callable[[list[Task]], list[Task]]" = lambda tasks: tasks,
    on_result: "Callable[[Result], None]" = lambda result: None,
    conclude: "Callable[[Run], None]" = lambda run: None,
) -> Outcome:
    """Run the benchmarks of the files, or of the modules that are named, and write the outputs.

    `spaces` replaces the axes of the benchmarks that it names, before `-a` does. No output may
    replace one of the `inputs`. `vet` refuses or drops cases before any runs, `on_result` sees
    each as it ends, and `conclude` adds to the run before it is written.
    """
    from gpudyno.runner.messages import Measured
    from gpudyno.runner.progress import Progress
    from gpudyno.runner.sink import Sink
    from gpudyno.runner.sweep import Sweep

    files = [source for source in sources if isinstance(source, Path)]
    sink = Sink(flags.outputs, [*files, *inputs], table=table, kernels=kernels, quiet=flags.quiet)
    sweep = Sweep(
        sources,
        benchmarks=flags.benchmarks,
        axes=flags.axes,
        devices=flags.devices,
        overrides=flags.sampling,
        hang_timeout=flags.hang_timeout,
        spaces=spaces,
    )
    if flags.list_only and flags.outputs:
        raise UsageError("--list gives no results to write")
    progress = Progress(sink, _header(), 0)
    try:
        with until_interrupted() as interruption, sweep:
            if flags.list_only:
                _list(sweep.specs)
                raise typer.Exit
            tasks = vet(sweep.tasks())
            progress.total = len(tasks)
            for case in sweep.run(tasks):
                progress.add(Measured(case))
                on_result(case.results[0])
    finally:
        run = progress.so_far()
        if progress.done == progress.total > 0:
            conclude(run)
        status = progress.finish(run, interruption.number)
    return Outcome(run, status)


def _header() -> "Run":
    """A run without results yet. Under a launcher, each rank has its own."""
    from gpudyno.api.record import new_run
    from gpudyno.cluster.rank import Rank

    run = new_run([])
    if (rank := Rank.current()).size > 1:
        run.notes.append(f"These are the results of rank {rank.number} of {rank.size} alone.")
    return run


def _list(specs: "list[Spec]") -> None:
    for spec in specs:
        cases = "1 case" if spec.space.size == 1 else f"{spec.space.size:,} cases"
        print(printable(f"{spec.name}: {cases}{' on the CPU' * spec.cpu_only}"))
        for name, axis in spec.space.all_axes.items():
            values = ", ".join(value_text(v, pow2=axis.pow2) for v in dict.fromkeys(axis.values))
            kind = " in explicit cases" if name in spec.space.columns else ""
            print(printable(f"  {name} ({axis.kind.__name__}{kind}): {values}"))
