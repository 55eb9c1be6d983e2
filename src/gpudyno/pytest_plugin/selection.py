"""What the command line chose among the tests. What it left out is no loss."""

import shlex
from os.path import relpath
from pathlib import Path

import pytest

from gpudyno.pytest_plugin import collected
from gpudyno.pytest_plugin.names import Name, names_of, root_of
from gpudyno.results.model import Subset

# pytest's options, by their names in its configuration.
_OF_TESTS = ("keyword", "markexpr", "deselect")
_OF_FILES = ("ignore", "ignore_glob")


class Selection:
    """The tests of a session that has collected them."""

    def __init__(self, session: pytest.Session) -> None:
        self._config = session.config
        found = collected(session)
        self._files = {node.path for node in found if isinstance(node, pytest.File)}
        self._names = names_of(test for tests in found.values() for test in tests)
        self.tests = [test for test in session.items if test in self._names]
        self._roots = {root_of(file) for file in self._files}
        selected = set(self.tests)
        self.deselected = {name.key for test, name in self._names.items() if test not in selected}
        self._picks_tests = (  # within files too
            bool(self.deselected or self._given(*_OF_TESTS, "lf"))
            or any("::" in argument for argument in self._config.args)
        )

    def __contains__(self, test: object) -> bool:
        return test in self._names

    def name_of(self, test: pytest.Function) -> Name:
        if test not in self._names:  # it asked for the fixture while it ran
            self._names |= names_of([test])
        return self._names[test]

    @property
    def subset(self) -> Subset:
        """Whether the project may have benchmarks that were not asked for, and what was."""
        is_whole = self._config.args_source is not pytest.Config.ArgsSource.ARGS
        is_whole &= self._config.invocation_params.dir == self._config.rootpath
        is_narrowed = self._picks_tests or bool(self._given(*_OF_FILES)) or not is_whole
        return Subset(cases=is_narrowed, selection=self._as_text())

    def would_have_run(self, benchmark: str) -> bool:
        """Whether a stored benchmark would have been selected, if it were still there."""
        if self._picks_tests:
            return False
        files = self._files_of(benchmark)
        if any(file.exists() for file in files):
            return not self._files.isdisjoint(files)
        folders = [self._config.invocation_params.dir / path for path in self._config.args]
        return any(f.resolve().is_relative_to(p.resolve()) for f in files for p in folders)

    def is_of_this_project(self, benchmark: str) -> bool:
        return any(file.exists() for file in self._files_of(benchmark))

    def _as_text(self) -> str | None:
        """The paths and the filters, unless earlier failures or a plug-in chose the tests."""
        if self._given("lf") or (self.deselected and not self._given(*_OF_TESTS)):
            return None
        folder = self._config.invocation_params.dir
        root = min(self._roots, default=folder)
        paths = [relpath(folder / path, root) for path in self._config.args]
        return shlex.join([*paths, *self._given(*_OF_TESTS, *_OF_FILES)])

    def _given(self, *options: str) -> list[str]:
        """Those of pytest's options that were given, such as `markexpr=gpu`."""
        values = {name: self._config.getoption(name, None) for name in options}
        return [f"{name}={value}" for name, value in values.items() if value]

    def _files_of(self, benchmark: str) -> list[Path]:
        file, is_test, _ = benchmark.partition("::")
        return [root / file for root in self._roots] if is_test else []
