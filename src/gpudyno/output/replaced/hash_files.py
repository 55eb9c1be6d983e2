"""The original hash benchmark's CSV, written case by case: to a profile's folder, and for -v."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from os.path import realpath
from pathlib import Path
from typing import TextIO

from gpudyno.errors import UsageError
from gpudyno.output.replaced.hash_csv import RunCsv
from gpudyno.results.model import Result, Run
from gpudyno.results.text import complain, printable


class HashFiles:
    """A profile's run.csv, and the stream of samples. A write that fails ends no sweep."""

    def __init__(self, samples: TextIO | None) -> None:
        self._samples = samples and RunCsv(samples, each_sample=True)
        self._file: TextIO | None = None
        self._failure: OSError | None = None

    def open(self, folder: Path, taken: Iterable[str]) -> None:
        """Make run.csv, or the first of run-2.csv and so on that is free with its .json."""
        others = set(map(realpath, taken))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for number in count(1):
                path = folder / ("run.csv" if number == 1 else f"run-{number}.csv")
                if not path.with_suffix(".json").exists() and realpath(path) not in others:
                    with suppress(FileExistsError):
                        self._file = path.open("x", encoding="utf-8")
                        break
        except OSError as error:
            raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
        assert self._file
        self._means = RunCsv(self._file, each_sample=False)
        print(printable(f"Writing {path}"), file=sys.stderr)

    def add(self, result: Result) -> None:
        if self._file:
            self._attempt(self._means.add, result)
        if self._samples:
            with suppress(OSError):  # lost standard output is reported at the exit
                self._samples.add(result)

    def close(self, run: Run) -> bool:
        """Save the run beside the CSV file. False if something could not be written."""
        if self._file:
            self._attempt(self._file.close)
            self._attempt(run.save, Path(self._file.name).with_suffix(".json"))
        if self._failure:
            complain(f"cannot write all results: {self._failure.strerror}")
        return not self._failure

    def _attempt(self, write: Callable[..., object], *arguments: object) -> None:
        try:
            write(*arguments)
        except OSError as error:
            self._failure = error
