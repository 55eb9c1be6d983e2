"""The name and the parameters under which a test is stored.

pytest's own node ids will not do. They start at its root folder, which moves with the working
folder, and even with the path after `--dyno-json`.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import pytest

from gpudyno.engine.axes import Axis, Case
from gpudyno.errors import UsageError
from gpudyno.results.model import RIVAL, Param
from gpudyno.sequences import grouped

_PROJECT_FILES = (
    *("pyproject.toml", "setup.py", "setup.cfg", "tox.ini"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
)


class Name(NamedTuple):
    """A test's case. `benchmark` is such as `tests/test_a.py::TestB::test_c`."""

    benchmark: str
    params: Case
    pytest_test: str  # what pytest, and so pytest-benchmark, calls the test's function
    pytest_id: str  # what pytest puts in brackets after the test's name

    @property
    def key(self) -> Hashable:
        return key_of(self.benchmark, self.params)


def key_of(benchmark: str, params: Mapping[str, Param]) -> Hashable:
    """A key that is equal for all results of one test, in any run."""
    return benchmark, frozenset((n, repr(value)) for n, value in params.items() if n != RIVAL)


def names_of(tests: Iterable[pytest.Function]) -> dict[pytest.Function, Name]:
    """A name for each test, and no two alike."""
    tests = list(tests)
    files: dict[Path, str] = {}
    for short, paths in grouped({test.path for test in tests}, _from_root).items():
        files |= {path: short if len(paths) == 1 else str(path) for path in paths}
    names = {test: _name(test, files[test.path]) for test in tests}
    uses = Counter(name.key for name in names.values())
    for name in names.values():
        if uses[name.key] > 1:
            name.params["[id]"] = name.pytest_id  # no argument of a function can have this name
    return names


def root_of(file: Path) -> Path:
    """The file's git repository, or else its project, or else the folder around its package."""
    for markers in (".git",), _PROJECT_FILES:
        for folder in file.parents:
            if any((folder / marker).exists() for marker in markers):
                return folder
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


def _name(test: pytest.Function, file: str) -> Name:
    config, function, pytests_file = test.config, _within_file(test), file
    # Only a configuration file holds pytest's root folder still.
    if config.inipath and test.path.is_relative_to(config.rootpath):
        pytests_file = str(test.path.relative_to(config.rootpath))
    return Name(f"{file}::{function}", _params(test), f"{pytests_file}::{function}", _id(test))


def _from_root(file: Path) -> str:
    return str(file.relative_to(root_of(file)))


def _within_file(test: pytest.Function) -> str:
    classes = [node.name for node in test.listchain() if isinstance(node, pytest.Class)]
    return "::".join([*classes, test.originalname])


def _id(test: pytest.Function) -> str:
    return test.callspec.id if hasattr(test, "callspec") else ""


def _params(test: pytest.Function) -> Case:
    params: Case = {}
    for name, value in test.callspec.params.items() if hasattr(test, "callspec") else ():
        try:
            params[name] = Axis.of(name, [value]).values[0]
        except UsageError:
            params[name] = _ids(test).get(name, _id(test))
    return params


def _ids(test: pytest.Function) -> dict[str, str]:
    """Each parameter's own part of the test's id. It is empty where the parts cannot be told."""
    together: dict[str, tuple[str, ...]] = {}
    for mark in test.iter_markers("parametrize"):
        listed = mark.args[0] if mark.args else mark.kwargs["argnames"]
        names = listed.replace(",", " ").split() if isinstance(listed, str) else listed
        together |= dict.fromkeys(names, tuple(names))
    # pytest keeps a part for each mark or fixture, in the order of the parameters.
    groups = dict.fromkeys(together.get(name, (name,)) for name in test.callspec.params)
    parts = getattr(test.callspec, "_idlist", ())
    if len(parts) != len(groups):
        return {}
    ids: dict[str, str] = {}
    for group, part in zip(groups, parts, strict=True):
        pieces = part.split("-")
        own = pieces if len(pieces) == len(group) else [part] * len(group)
        ids |= zip(group, own, strict=True)
    return ids
