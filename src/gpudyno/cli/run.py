"""gpudyno run"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from gpudyno.cli.flags import OUTPUTS, SAMPLING, with_flags
from gpudyno.cli.interrupts import until_interrupted
from gpudyno.errors import UsageError
from gpudyno.results.text import printable, value_text

if TYPE_CHECKING:
    from gpudyno.api.benchmark import Spec
    from gpudyno.results.model import Run


def _print_axis_help(asked: bool) -> None:
    if asked:
        from gpudyno.engine.axis_syntax import HELP

        print(HELP)
        raise typer.Exit


@with_flags(outputs=OUTPUTS, sampling=SAMPLING)
def run(
    files: Annotated[list[Path], Argument(help="Python files with @gpudyno.benchmark functions.")],
    *,
    benchmarks: Annotated[
        list[str] | None,
        Option("-b", "--benchmark", metavar="NAME", help="Run this one, by name or index."),
    ] = None,
    axes: Annotated[
        list[str] | None,
        Option("-a", "--axis", metavar="AXIS=VALUES", help="Give an axis new values."),
    ] = None,
    devices: Annotated[
        list[str] | None,
        Option("-d", "--devices", "--device", metavar="LIST", help="GPU indices, all, or cpu."),
    ] = None,
    list_only: Annotated[bool, Option("-l", "--list", help="List the benchmarks.")] = False,
    help_axes: Annotated[
        bool, Option("--help-axes", "--help-axis", callback=_print_axis_help, help="Explain -a.")
    ] = False,
    hang_timeout: Annotated[
        float, Option(metavar="SECONDS", help="End a case that makes no progress for so long.")
    ] = 300,
    quiet: Annotated[bool, Option("-q", "--quiet", help="Log only the failures.")] = False,
    outputs: dict[str, str],
    sampling: dict[str, Any],
) -> None:
    """Run the benchmarks in the files."""
    from gpudyno.api.record import new_run
    from gpudyno.api.sweep import Sweep
    from gpudyno.cli.outputs import Outputs
    from gpudyno.cli.progress import logged
    from gpudyno.results.merge import merge

    destinations = Outputs(outputs, files)
    sweep = Sweep(
        files,
        benchmarks=benchmarks or [],
        axes=axes or [],
        devices=",".join(devices) if devices else None,
        overrides=sampling,
        hang_timeout=hang_timeout,
    )
    if list_only and outputs:
        raise UsageError("--list gives no results to write")
    header, written = new_run([]), True
    finished: list[Run] = []

    def so_far() -> "Run":
        run = merge([header, *finished])
        if len(finished) < len(tasks):
            run.notes.append(f"Interrupted after {len(finished)} of {len(tasks)} cases.")
        return run

    try:
        with until_interrupted() as interruption, sweep:
            if list_only:
                return _list(sweep.specs)
            tasks = sweep.tasks()
            for case in logged(sweep.run(tasks), len(tasks), quiet=quiet):
                finished.append(case)
                destinations.checkpoint(so_far)
    finally:
        if finished:
            written = destinations.write(so_far())
    if interruption.number:
        print("gpudyno: interrupted", file=sys.stderr)
        raise typer.Exit(128 + interruption.number)
    failed = any(
        result.status in ("failed", "partial") for case in finished for result in case.results
    )
    raise typer.Exit(1 if failed or not written else 0)


def _list(specs: "list[Spec]") -> None:
    for spec in specs:
        cases = "1 case" if spec.space.size == 1 else f"{spec.space.size:,} cases"
        print(printable(f"{spec.name}: {cases}{' on the CPU' * spec.cpu_only}"))
        for name, axis in spec.space.all_axes.items():
            values = ", ".join(value_text(value, pow2=axis.pow2) for value in axis.values)
            kind = " in explicit cases" if name in spec.space.columns else ""
            print(printable(f"  {name} ({axis.kind.__name__}{kind}): {values}"))
