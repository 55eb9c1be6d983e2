"""Finding the old code for --against: in a folder, or in a copy of a git revision."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os.path import realpath
from pathlib import Path

from gpudyno.api.git import git, record_commit
from gpudyno.errors import UsageError
from gpudyno.results.model import Run
from gpudyno.runner.trees import Trees

_SUBMODULE = "160000"  # its mode in git's index
# With these and an index of our own, git writes nothing to the repository and runs no hook.
_READ_ONLY = (
    *("-c", "core.splitIndex=false"),
    *("-c", "core.sparseCheckout=false"),
    *("-c", "core.hooksPath=/dev/null"),
)


@contextmanager
def old_code(against: str, files: Sequence[Path], header: Run) -> Iterator[Trees]:
    """The two trees, which last as long as the block. The old one's commit goes to the header."""
    repository = _repository_of(files[0].parent)
    commit = repository and _commit_of(repository, against)
    is_folder = bool(against) and Path(against).is_dir()
    if is_folder and commit:
        raise UsageError(
            f"{against} is both a folder and a git revision: write ./{against} or {against}~0"
        )
    if is_folder:
        record_commit(header, Path(against))
        yield _beside_folder(Path(realpath(against)), files, repository)
    elif repository and commit:
        header.commit = commit
        with tempfile.TemporaryDirectory(prefix="gpudyno-old-", ignore_cleanup_errors=True) as name:
            old = Path(realpath(name), "tree", repository.name)
            _export(repository, commit, old, Path(realpath(name), "index"))
            yield Trees(old, repository, repository, is_export=True)
    elif repository:
        raise UsageError(
            f"{against} is neither a folder nor a git revision. A shallow clone must first fetch "
            "it, as with git fetch origin main:main, or git fetch --deepen 1 for a parent"
        )
    else:
        raise UsageError(f"{against} is no folder, and git finds no repository around {files[0]}")


def old_files(files: Sequence[Path], trees: Trees) -> tuple[list[Path], bool]:
    """The old side's benchmark files, and whether those are copies of the new ones.

    A file that the old tree lacks is left out, so that its cases count as new. If it lacks all,
    the new files run on the old code.
    """
    for file in files:
        if not file.is_relative_to(trees.new):
            raise UsageError(f"{file} is outside {trees.new}, so it has no old version")
    paths = [trees.old / file.relative_to(trees.new) for file in files]
    if found := [path for path in paths if path.is_file()]:
        return found, False
    for file, path in zip(files, paths, strict=True):
        if not Path(realpath(path)).is_relative_to(trees.old):  # through a link in the revision
            raise UsageError(f"{file} has no old version")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, path)
    return paths, True


def _repository_of(folder: Path) -> Path | None:
    with suppress(UsageError):
        return Path(realpath(git(folder, "rev-parse", "--show-toplevel")))
    return None


def _commit_of(repository: Path, revision: str) -> str | None:
    with suppress(UsageError):
        return git(
            repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )
    return None


def _beside_folder(old: Path, files: Sequence[Path], repository: Path | None) -> Trees:
    """The new tree is the outermost folder from which a file's path leads to one in `old` too."""
    for file in files:
        for new in reversed(file.parents):
            twin = old / file.relative_to(new)
            if twin.is_file() and realpath(twin) != str(file):
                return Trees(old, new, repository or new, is_export=False)
    raise UsageError(
        f"{old} has no other version of {files[0].name}, under the same path. "
        "If the benchmark is new or renamed, copy it there"
    )


def _export(repository: Path, commit: str, target: Path, index: Path) -> None:
    """Write the files as a checkout does. `git archive` would obey export-ignore."""
    own_index = {"GIT_INDEX_FILE": str(index)}
    target.mkdir(parents=True, exist_ok=True)
    git(repository, *_READ_ONLY, "read-tree", commit, env=own_index)
    git(repository, *_READ_ONLY, "checkout-index", "--all", f"--prefix={target}/", env=own_index)
    for entry in git(repository, "ls-tree", "-r", "-z", commit).split("\0"):
        if entry.startswith(_SUBMODULE):
            _, _, own_commit, path = entry.replace("\t", " ", 1).split(" ", 3)
            if not (repository / path / ".git").exists():  # the new side does without it too
                continue
            if not _commit_of(repository / path, own_commit):
                raise UsageError(f"the submodule {path} lacks the commit {own_commit}: fetch it")
            _export(repository / path, own_commit, target / path, index)
