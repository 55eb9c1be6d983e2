"""What the commands that sweep share: their flags, progress, checkpoints and exit status."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from gpudyno.cli.flags import OUTPUTS, SAMPLING, Command, Flag, with_flags
from gpudyno.errors import UsageError
from gpudyno.results.text import printable, value_text
from gpudyno.runner.interrupts import until_interrupted

if TYPE_CHECKING:
    from gpudyno.api.benchmark import Spec
    from gpudyno.engine.axes import Space
    from gpudyno.results.model import Result, Run
    from gpudyno.runner.sweep import Task

# fmt: off
_SELECTION = [
    Flag("benchmarks", "-b --benchmark", list[str], "Run this one, by name or index.", "NAME"),
    Flag("axes", "-a --axis", list[str], "Give an axis new values.", "AXIS=VALUES"),
    Flag("devices", "-d --devices --device", list[str], "GPU indices, all, or cpu.", "LIST",
         ",".join),
    Flag("list_only", "-l --list", bool, "List the benchmarks."),
    Flag("hang_timeout", "--hang-timeout", float,
         "End a case that makes no progress for so long. [300]", "SECONDS"),
    Flag("quiet", "-q --quiet", bool, "Log only the failures."),
]
# fmt: on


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

    def __post_init__(self) -> None:
        if not self.hang_timeout > 0:
            raise UsageError("--hang-timeout must be above 0")


class Outcome(NamedTuple):
    """What was measured, even if a signal cut it short, and the status to exit with."""

    run: "Run"
    status: int


def _print_axis_help(asked: bool) -> None:
    if asked:
        from gpudyno.engine.axis_syntax import HELP

        print(HELP)
        raise typer.Exit


_HelpAxes = Annotated[
    bool, typer.Option("--help-axes", "--help-axis", callback=_print_axis_help, help="Explain -a.")
]


def with_sweep_flags(command: Command) -> Command:
    """Add the flags of a sweep to a command, which takes them as `flags: SweepFlags`."""

    @functools.wraps(command)
    def wrapper(
        *, selection: Any, outputs: Any, sampling: Any, help_axes: bool, **values: Any
    ) -> None:
        command(flags=SweepFlags(outputs=outputs, sampling=sampling, **selection), **values)

    own = (p for p in inspect.signature(command).parameters.values() if p.name != "flags")
    help_axes = inspect.Parameter(
        "help_axes", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_HelpAxes
    )
    wrapper.__signature__ = inspect.Signature([*own, help_axes])  # type: ignore[attr-defined]
    return with_flags(selection=_SELECTION, outputs=OUTPUTS, sampling=SAMPLING)(wrapper)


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
