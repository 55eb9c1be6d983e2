"""The files that a side of --against must not read, since both sides would then be the same."""

import filecmp
import json
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from itertools import product
from os.path import realpath
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpudyno.runner.trees import BUILD_ADVICE, OUR_PACKAGE, Side, Trees

_CODE = re.compile(r"\.(pyx?|sh|c|cc|cpp|h|hpp|cuh?|ptx|cubin|fatbin|a|o|so(\.[0-9.]+)?)$")
_NOT_OF_A_TREE = {"pyvenv.cfg", "conda-meta"}  # by which an environment's folder is known
# Python reads a project's metadata without using it, and bytecode is watched with its source.
_NOT_INSTALLED_CODE = re.compile(r"-info/|\.pth$|__pycache__/")
_NOT_EDITABLE_CODE = re.compile(_NOT_INSTALLED_CODE.pattern + "|editable|/bin/")  # hooks, commands
_NAME_IN_SETUP = re.compile(r"""\bname\s*=\s*["']?([\w.-]+)""")

_CHANGED = (
    "the other side's version. Name such a file relative to __file__ or the working folder, "
    "and let a Python subprocess inherit PYTHONPATH"
)
_UNMATCHED = (
    "code that only the other side has. If both sides are to share it, move it out of the tree. "
    f"If it is built, name it relative to __file__, {BUILD_ADVICE}"
)
_INSTALLED = (
    "in an installed copy of the project, the same for both sides. Install it with "
    f"pip install -e. If it is compiled, also {BUILD_ADVICE}"
)


def forbidden_files(side: Side) -> dict[Path, str]:
    """Each such file, with what it is and what to do about it."""
    trees, others = side.trees, dict(_other_sides(side))
    changed = [file for file, what in others.items() if what is _CHANGED]
    # A dependency that lies in the tree may be installed, as long as it has not changed.
    folders = {at for file in changed for at in file.parents if trees.root_of(at)}
    installed = _installed_copies(trees, {trees.new, trees.old, *folders})
    return others | dict.fromkeys(installed, _INSTALLED)


def _other_sides(side: Side) -> Iterator[tuple[Path, str]]:
    """Data that only the other tree has, such as an untracked data set, is for both to read."""
    roots = {side.other, side.trees.project} - {side.own} if side.is_old else {side.other}
    for root in roots:
        for file in _files_of(side.trees, root):
            twin = side.own / file.relative_to(root)
            if root == side.other and twin.is_file():
                if _differ(file, twin):
                    yield file, _CHANGED
            elif _CODE.search(file.name) or (not file.suffix and os.access(file, os.X_OK)):
                yield file, _UNMATCHED


def _files_of(trees: Trees, root: Path) -> Iterator[Path]:
    """A tree's files, without links, bytecode, and those of git and of environments."""
    for at, folders, names in os.walk(root):
        is_environment = Path(at) != root and not _NOT_OF_A_TREE.isdisjoint([*folders, *names])
        is_no_code = is_environment or Path(at).name in (".git", "__pycache__")
        if is_no_code or trees.root_of(Path(at)) != root:
            folders.clear()
        else:
            yield from (file for name in names if not (file := Path(at, name)).is_symlink())


@cache
def _differ(file: Path, twin: Path) -> bool:
    with suppress(OSError):
        return not filecmp.cmp(file, twin, shallow=False)
    return True


def _installed_copies(trees: Trees, folders: set[Path]) -> list[Path]:
    """What pip has installed from these folders, and any other namesake of a tree's module."""
    names = {_normalized(name) for folder in folders for name in _project_names(folder)}
    files = []
    for installed in distributions():
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        url = urlsplit(origin.get("url", ""))
        is_from_folder = url.scheme == "file" and Path(realpath(unquote(url.path))) in folders
        if is_from_folder or _normalized(installed.name or "") in names:
            is_editable = origin.get("dir_info", {}).get("editable")
            no_code = _NOT_EDITABLE_CODE if is_editable else _NOT_INSTALLED_CODE
            files += [one.locate() for one in installed.files or () if not no_code.search(str(one))]
    for name, entry in product(trees.top_names(), sys.path):
        files += [Path(entry, f"{name}.py"), Path(entry, name, "__init__.py")]
    found = (Path(realpath(file)) for file in files if os.access(file, os.R_OK))
    return [file for file in found if not (trees.root_of(file) or file.is_relative_to(OUR_PACKAGE))]


def _project_names(folder: Path) -> Iterator[str]:
    """The names that pip may give to what it builds from this folder."""
    with suppress(OSError, ValueError, KeyError):
        settings = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
        yield (settings.get("project") or settings["tool"]["poetry"])["name"]
    for name in "setup.py", "setup.cfg":
        with suppress(OSError, ValueError):
            yield from _NAME_IN_SETUP.findall((folder / name).read_text("utf-8"))


def _normalized(project: str) -> str:
    return re.sub(r"[-_.]+", "-", project).lower()
