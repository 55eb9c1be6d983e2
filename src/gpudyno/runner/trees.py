"""Leading each side of --against to its own tree of code, inside the worker.

An editable install or PYTHONPATH names one tree for both sides, which would then compare as the
same. So imports are redirected. `forbidden.py` lists the files that a side must still not read.
"""

import os
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

OUR_PACKAGE = Path(__file__).parents[1]  # which measures both sides, wherever it lies
_SOURCE_FOLDERS = ("", "src", "python", "lib")  # in which projects keep their packages
BUILD_ADVICE = "build the old revision in place in a folder of its own, and give --against that"


class Trees(NamedTuple):
    """The roots of the old and the new code, as real paths."""

    old: Path
    new: Path
    project: Path  # the repository around `new`, all of which counts as new code
    is_export: bool  # `old` is our own copy of a revision, in which nothing has been built

    def root_of(self, path: Path) -> Path | None:
        """The innermost tree around this path. Environments and caches are no part of one."""
        caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("HOME", "") + "/.cache"
        shared = [sys.prefix, sys.base_prefix, site.getusersitepackages(), caches, str(OUR_PACKAGE)]
        roots = [self.old, self.new, self.project]
        around = [root for root in (*roots, *map(_real, shared)) if path.is_relative_to(root)]
        root = max(around, key=lambda root: len(root.parts), default=None)
        if root in roots and "site-packages" not in path.relative_to(root).parts:
            return root
        return None

    def top_names(self) -> list[str]:
        """The modules and packages that the new tree has in the usual places."""
        folders = [self.new / name for name in _SOURCE_FOLDERS]
        modules = {file.stem for at in folders for file in at.glob("*.py")}
        packages = {file.parent.name for at in folders for file in at.glob("*/__init__.py")}
        return sorted((modules | packages) - sys.stdlib_module_names - {OUR_PACKAGE.name})


class Side(NamedTuple):
    """The old or the new side. In its worker it is also the first finder of modules."""

    trees: Trees
    is_old: bool
    bytecode: Path  # the folder in which Python subprocesses keep theirs
    borrowed: Sequence[Path] = ()  # the new benchmark files, where the old side runs copies

    @property
    def own(self) -> Path:
        return self.trees.old if self.is_old else self.trees.new

    @property
    def other(self) -> Path:
        return self.trees.new if self.is_old else self.trees.old

    def enter(self) -> None:
        """Lead this process, and those that it starts, from the other tree to its own."""
        if not (self.is_old and self.trees.is_export):  # the user's folders stay as they are
            sys.dont_write_bytecode = True
        sys.path[:] = map(self._moved, sys.path)
        sys.meta_path.insert(0, self)
        self._lead_subprocesses()
        if self.is_old:  # for files that a benchmark opens by a relative path
            folder = Path(self._moved(str(Path.cwd())))
            os.chdir(next(one for one in (folder, *folder.parents) if one.is_dir()))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """What the other finders find, but in this side's tree."""
        finders = [one for one in sys.meta_path if one is not self and hasattr(one, "find_spec")]
        spec = next(filter(None, (one.find_spec(name, path, target) for one in finders)), None)
        if not spec:
            return None
        folders = spec.submodule_search_locations
        moved = None if folders is None else list(map(self._moved, folders))
        if spec.origin and spec.has_location and (file := self._moved(spec.origin)) != spec.origin:
            if not Path(file).is_file():
                raise ModuleNotFoundError(f"{name} is only in {self.other}", name=name)
            return spec_from_file_location(name, file, submodule_search_locations=moved)
        if folders and moved != list(folders):  # a namespace package
            spec.submodule_search_locations = moved
        return spec

    def refusal(self) -> str:
        """Why the modules that this process has imported allow no fair comparison, or nothing."""
        modules = list(_imported())
        for file in modules:
            if self._is_built_only_here(file):
                return f"it imports {file}, which git does not hold: {BUILD_ADVICE}"
        if self.borrowed and not any(map(self._is_old_module, modules)):
            return (
                f"{self.borrowed[0].name} is new and imports nothing from the repository, so both "
                "sides would be the same code: commit it before you change it"
            )
        return ""

    def _lead_subprocesses(self) -> None:
        """They lack this finder, but look in PYTHONPATH before they ask an editable install."""
        given = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        folders = [*sys.path, *self._import_folders()]
        own = [folder for folder in folders if self.trees.root_of(_real(folder)) == self.own]
        if entries := dict.fromkeys([*map(self._moved, given), *own]):
            os.environ["PYTHONPATH"] = os.pathsep.join(entries)
        # A side whose tree happens to hold bytecode would start them sooner.
        os.environ["PYTHONPYCACHEPREFIX"] = str(self.bytecode)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    def _import_folders(self) -> Iterator[str]:
        """The folders from which this process would import the project's modules."""
        for name in self.trees.top_names():
            with suppress(ImportError):
                if (spec := self.find_spec(name, None)) and spec.origin:
                    folder = Path(spec.origin).parent
                    yield str(folder.parent if spec.submodule_search_locations else folder)

    def _moved(self, path: str) -> str:
        real = Path(os.path.realpath(path))
        if self.trees.root_of(real) != self.other:
            return path
        return str(self.own / real.relative_to(self.other))

    def _is_old_module(self, file: Path) -> bool:
        return file not in self.borrowed and file.is_relative_to(self.trees.old)

    def _is_built_only_here(self, file: Path) -> bool:
        """Without a compiled module, the old code might fall back on slower Python."""
        if not (self.trees.is_export and file.name.endswith(tuple(EXTENSION_SUFFIXES))):
            return False
        is_new = self.trees.root_of(file) == self.trees.new
        return is_new and not (self.trees.old / file.relative_to(self.trees.new)).exists()


def _imported() -> Iterator[Path]:
    """Each module's file."""
    for module in list(sys.modules.values()):
        # Asking in the usual way would make a lazy module load.
        is_module = issubclass(type(module), ModuleType)
        names = object.__getattribute__(module, "__dict__") if is_module else {}
        if isinstance(file := names.get("__file__"), str) and Path(file).is_absolute():
            yield _real(file)


@cache
def _real(path: str) -> Path:
    return Path(os.path.realpath(path))
