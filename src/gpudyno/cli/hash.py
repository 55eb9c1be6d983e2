"""gpudyno hash"""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Argument, Exit, Option

from gpudyno.cli.sweeps import SweepFlags, run_sweep, with_sweep_flags
from gpudyno.errors import UsageError
from gpudyno.results.text import printable

if TYPE_CHECKING:
    from gpudyno.output.replaced.hash_csv import RunCsv
    from gpudyno.results.model import Result, Run
    from gpudyno.runner.sweep import Task


@with_sweep_flags()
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
    from gpudyno.engine.axes import Space
    from gpudyno.suites.hashing import plan
    from gpudyno.suites.hashing.profile import read_profile

    if config and profile is None:
        raise UsageError("name the profile too: gpudyno hash CONFIG.toml PROFILE")
    chosen = read_profile(config, profile) if config and profile is not None else None
    pool = _pool(flags)
    axes = chosen.axes if chosen else plan.default_axes(pool if flags.devices else pool[:1])
    rows = _Rows(chosen.output if chosen else None, flags.outputs, verbose=verbose)
    outcome = run_sweep(
        [plan.MODULE],
        replace(flags, devices=",".join(pool)),
        spaces={"hash": Space.of(axes)},
        inputs=[config] if config else [],
        table=not verbose,
        vet=lambda tasks: rows.begin(plan.vet(tasks)),
        on_result=rows.add,
    )
    written = rows.end(outcome.run)
    raise Exit(outcome.status or int(not written))


class _Rows:
    """The original's CSV, in a profile's folder and for -v. A failure here ends no sweep."""

    def __init__(self, folder: Path | None, outputs: Mapping[str, str], *, verbose: bool) -> None:
        self._folder = folder
        self._outputs = outputs
        self._verbose = verbose
        self._file: TextIO | None = None
        self._means: RunCsv | None = None
        self._samples: RunCsv | None = None
        self._failure: OSError | None = None

    def begin(self, tasks: "list[Task]") -> "list[Task]":
        from gpudyno.output.replaced.hash_csv import RunCsv
        from gpudyno.runner.sink import Outputs

        if self._folder:
            taken = [Path(realpath(target)) for target in self._outputs.values()]
            self._file = _new_csv(self._folder, taken)
            self._means = RunCsv(self._file, each_sample=False)
        if self._verbose:
            stream = sys.stderr if Outputs(self._outputs, []).uses_stdout else sys.stdout
            self._samples = RunCsv(stream, each_sample=True)
        return tasks

    def add(self, result: "Result") -> None:
        if self._means:
            self._attempt(self._means.add, result)
        if self._samples:
            with suppress(OSError):  # lost standard output is reported at the exit
                self._samples.add(result)

    def end(self, run: "Run") -> bool:
        """False if something could not be written."""
        if self._file:
            self._attempt(self._file.close)
            self._attempt(run.save, Path(self._file.name).with_suffix(".json"))
        if self._failure:
            print(f"gpudyno: cannot write all results: {self._failure.strerror}", file=sys.stderr)
        return not self._failure

    def _attempt(self, write: Callable[..., object], *arguments: object) -> None:
        try:
            write(*arguments)
        except OSError as error:
            self._failure = error


def _pool(flags: SweepFlags) -> list[str]:
    from gpudyno.devices.select import await_driver, device_label, device_labels

    await_driver(flags.devices, flags.hang_timeout)
    pool = device_labels(flags.devices or ("cpu" if device_label() == "cpu" else "all"))
    if "cpu" in pool and len(pool) > 1:
        raise UsageError("-d takes GPUs, or cpu alone")
    return ["gpu:0" if label == "gpu" else label for label in pool]


def _new_csv(folder: Path, taken: list[Path]) -> TextIO:
    """run.csv, or the first of run-2.csv, run-3.csv and so on that is free with its .json."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = folder / ("run.csv" if number == 1 else f"run-{number}.csv")
            beside = path.with_suffix(".json")
            if beside.exists() or path.resolve() in taken:
                continue
            with suppress(FileExistsError):
                file = path.open("x", encoding="utf-8")
                break
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    print(printable(f"Writing {path}"), file=sys.stderr)
    return file
