"""Importing users' files. Each can import its neighbours, as a script can.

Two folders may each have an `impl.py`, and Python knows one module of a name. So only one folder's
modules and additions to `sys.path` are in place at a time. A module that both find in the same
file is still imported once.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from os.path import realpath
from pathlib import Path
from types import ModuleType
from typing import Any

from gpudyno.api.failure import describe_error
from gpudyno.errors import UsageError


@dataclass
class _Imports:
    """What the files of one folder have added to `sys.path`, and imported from there."""

    entries: list[str] = field(default_factory=list)
    modules: dict[str, ModuleType] = field(default_factory=dict)


_imports: defaultdict[Path, _Imports] = defaultdict(_Imports)
_current: Path | None = None
_common_entries: list[str] = []


def load_file(path: Path) -> dict[str, Any]:
    """The file's top-level names. It raises UsageError for a file that cannot be imported."""
    use_neighbours_of(path)
    source = realpath(path)
    taken = sys.modules.get(path.stem)
    if taken and getattr(taken, "__file__", None) == source:  # a neighbour has imported it
        return vars(taken)
    name = f"{path.stem}_{len(sys.modules)}" if taken else path.stem
    loader = SourceFileLoader(name, source)
    spec = spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    sys.argv = [source]
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {path}: {describe_error(error)}") from None
    return vars(module)


def use_neighbours_of(path: Path) -> None:
    """Call this before running a file's code again, since that may import more."""
    global _current
    folder = Path(realpath(path)).parent
    if folder == _current:
        return
    if _current:
        _imports[_current] = _take_out(_current)
        if _Reuse not in sys.meta_path:
            sys.meta_path.insert(0, _Reuse)
    else:
        _common_entries[:] = sys.path
    _current = folder
    sys.path[:] = [*(_imports[folder].entries or [str(folder)]), *_common_entries]
    sys.modules.update(_imports[folder].modules)


class _Reuse(Loader):
    """Finds and puts back a module that was taken out, since a second import may break it."""

    def __init__(self, modules: dict[str, ModuleType]) -> None:
        self._modules = modules

    @classmethod
    def find_spec(cls, name: str, path: object, target: object = None) -> ModuleSpec | None:
        for imports in _imports.values():
            file = getattr(imports.modules.get(name), "__file__", None)
            found = PathFinder.find_spec(name) if file and not path else None
            if found and realpath(str(found.origin)) == realpath(str(file)):
                return ModuleSpec(name, cls(imports.modules))
        return None

    def exec_module(self, module: ModuleType) -> None:
        top = module.__name__
        sys.modules.update({n: m for n, m in self._modules.items() if n.partition(".")[0] == top})


def _take_out(folder: Path) -> _Imports:
    added = [entry for entry in sys.path if entry not in _common_entries]
    entries = list(dict.fromkeys([*added, str(folder)]))
    roots = set(map(realpath, entries))
    tops = {name for name in list(sys.modules) if "." not in name and _roots_of(name) & roots}
    names = [name for name in sys.modules if name.partition(".")[0] in tops - {"gpudyno"}]
    return _Imports(entries, {name: sys.modules.pop(name) for name in names})


def _roots_of(name: str) -> set[str]:
    """The entries of `sys.path` in which this top-level module or package was found."""
    spec = getattr(sys.modules[name], "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin or "/"]) if spec else []
    return {realpath(Path(place).parent) for place in places if Path(place).is_absolute()}
