"""gpudyno hash"""

import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Argument, Exit, Option

from gpudyno.cli.sweeps import SweepFlags, run_sweep, with_sweep_flags
from gpudyno.errors import UsageError
from gpudyno.results.text import printable

if TYPE_CHECKING:
    from gpudyno.api.sweep import Task
    from gpudyno.results.model import Result


@with_sweep_flags
def hash(
    config: Annotated[Path | None, Argument(help="A TOML file of the original benchmark.")] = None,
    profile: Annotated[str | None, Argument(help="The table in it to run.")] = None,
    *,
    verbose: Annotated[
        bool, Option("-v", "--verbose", help="Print each sample as CSV, in place of the table.")
    ] = False,
    flags: SweepFlags,
) -> None:
    """Measure row hashing, on one GPU or several."""
    from gpudyno.cli.outputs import Outputs
    from gpudyno.engine.axes import Space
    from gpudyno.output.hash_csv import RunCsv
    from gpudyno.suites.hashing import plan
    from gpudyno.suites.hashing.profile import read_profile

    if config and profile is None:
        raise UsageError("name the profile too: gpudyno hash CONFIG.toml PROFILE")
    chosen = read_profile(config, profile) if config and profile is not None else None
    pool = _pool(flags.devices)
    axes = chosen.axes if chosen else plan.default_axes(pool if flags.devices else pool[:1])
    writers: list[RunCsv] = []
    failures: list[str] = []

    def begin(tasks: "list[Task]") -> "list[Task]":
        tasks = plan.vet(tasks)
        if chosen:
            writers.append(RunCsv(files.enter_context(_new_csv(chosen.output)), each_sample=False))
        if verbose:
            taken = Outputs(flags.outputs, []).uses_stdout
            writers.append(RunCsv(sys.stderr if taken else sys.stdout, each_sample=True))
        return tasks

    def write(result: "Result") -> None:
        for writer in writers:
            try:
                writer.add(result)
            except OSError as error:  # the sweep's other outputs are still worth having
                failures.append(str(error.strerror))

    with suppress(OSError), ExitStack() as files:
        outcome = run_sweep(
            [plan.MODULE],
            replace(flags, devices=",".join(pool)),
            spaces={"hash": Space.of(axes)},
            inputs=[config] if config else [],
            table=not verbose,
            vet=begin,
            on_result=write,
        )
    if failures:
        print(f"gpudyno: cannot write the CSV rows: {failures[0]}", file=sys.stderr)
    raise Exit(outcome.status or bool(failures))


def _pool(devices: str | None) -> list[str]:
    from gpudyno.devices.select import device_label, device_labels

    pool = device_labels(devices or ("cpu" if device_label() == "cpu" else "all"))
    if "cpu" in pool and len(pool) > 1:
        raise UsageError("-d takes GPUs, or cpu alone")
    return ["gpu:0" if label == "gpu" else label for label in pool]


def _new_csv(folder: Path) -> TextIO:
    """run.csv, or the first of run-2.csv, run-3.csv and so on that is free."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = folder / ("run.csv" if number == 1 else f"run-{number}.csv")
            with suppress(FileExistsError):
                file = path.open("x", encoding="utf-8")
                break
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    print(printable(f"Writing {path}"), file=sys.stderr)
    return file
