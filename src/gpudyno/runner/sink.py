"""Where a command's results go: checked before measuring, written after."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from os.path import realpath  # Path.resolve raises at a loop of links
from pathlib import Path

from gpudyno.errors import UsageError
from gpudyno.files import is_stream
from gpudyno.output.formats import render, require_destination, write_file
from gpudyno.output.terminal import to_text
from gpudyno.results.limit import within_limit
from gpudyno.results.model import Run
from gpudyno.results.text import printable

_STANDARD_OUTPUT = {"-", "stdout", "/dev/stdout"}
_STREAMS = {*_STANDARD_OUTPUT, "stderr"}


class Outputs:
    """The table goes to standard output, unless another format does."""

    def __init__(
        self,
        targets: Mapping[str, str],
        inputs: Sequence[Path],
        *,
        table: bool = True,
        kernels: bool = False,
    ) -> None:
        on_stdout = sum(target in _STANDARD_OUTPUT for target in targets.values())
        if on_stdout > 1:
            raise UsageError("only one output can go to standard output")
        _check_paths({k: t for k, t in targets.items() if t not in _STREAMS}, inputs)
        if targets.get("jsonbin") in _STREAMS:
            raise UsageError("--jsonbin needs a path, since it writes folders beside it")
        self._next_checkpoint = 0.0
        self._kernels = kernels
        self.uses_stdout = bool(on_stdout)
        self._targets = dict(targets) if on_stdout or not table else {**targets, "table": "-"}

    def checkpoint(self, so_far: Callable[[], Run]) -> None:
        """Keep the result file up to date, against SIGKILL, in at most a twentieth of the time."""
        target, began = self._targets.get("json", "-"), time.monotonic()
        if began < self._next_checkpoint or not is_file(target):
            return
        with suppress(OSError, UsageError):  # the final write reports it
            _write("json", target, so_far())
        self._next_checkpoint = began + 20 * (time.monotonic() - began)

    def write(self, run: Run, *, spare: str = "") -> bool:
        """Write every output that can be written. False if one could not.

        With `spare`, a file that exists stays, and its output gets that suffix.
        """
        written = True
        for kind, target in sorted(self._targets.items(), key=_urgency):
            is_taken = target not in _STREAMS and Path(target).is_file()
            try:
                _write(kind, target + spare * is_taken, run, kernels=self._kernels)
            except BrokenPipeError:  # its reader, such as head, has all that it wants
                continue
            except Exception as error:  # whatever goes wrong with one must not cost the others
                print(printable(f"gpudyno: {_complaint(target, error)}"), file=sys.stderr)
                written = False
        return written


def _complaint(target: str, error: Exception) -> str:
    if isinstance(error, UsageError):
        return str(error)
    name = "standard output" if target in _STANDARD_OUTPUT else target
    return f"cannot write {name}: {error.strerror if isinstance(error, OSError) else repr(error)}"


def _urgency(output: tuple[str, str]) -> tuple[bool, bool]:
    """A closed or full pipe must not cost the files, nor a kill during the drawing the data."""
    kind, target = output
    return target in _STREAMS, kind == "html"


def is_file(target: str) -> bool:
    """Whether an output can be written again and again, as a stream or a pipe cannot."""
    return target not in _STREAMS and not is_stream(Path(target))


def kept_current(targets: Mapping[str, str]) -> dict[str, str]:
    """The outputs to write again and again while measuring. A report takes too long to draw."""
    return {kind: target for kind, target in targets.items() if is_file(target) and kind != "html"}


def refuse_files_of(command: Sequence[str], targets: Mapping[str, str]) -> None:
    """A wrapped command reads or writes the files that it names, even those of our own form."""
    named = [Path(word.rpartition("=")[2]) for word in command]
    for output in map(Path, filter(is_file, targets.values())):
        # The names come first, since a glob may have given thousands of paths on a slow disk.
        if any(path.name == output.name and realpath(path) == realpath(output) for path in named):
            raise UsageError(f"cannot write {output}: the command uses it too")


def _check_paths(targets: Mapping[str, str], inputs: Sequence[Path]) -> None:
    taken = {realpath(path): "an input" for path in inputs}
    for kind, target in targets.items():
        if target.endswith("/"):
            raise UsageError(f"cannot write {target}: it is a folder")
        path = Path(target)
        if (use := taken.get(realpath(path))) and not path.is_char_device():
            raise UsageError(f"cannot write {path}: it is {use}")
        require_destination(path, kind)
        taken[realpath(path)] = "given for two outputs"


def _write(kind: str, target: str, run: Run, *, kernels: bool = False) -> None:
    if kind == "json":
        run = within_limit(run)
    if target not in _STREAMS:
        write_file(run, Path(target), kind, kernels=kernels)
        return
    text = to_text(run, kernels=kernels) if kind == "table" else render(run, kind, kernels=kernels)
    stream = sys.stderr if target == "stderr" else sys.stdout
    stream.flush()
    # With a buffer of its own, or a closed pipe would fail again at the exit.
    with open(stream.fileno(), "wb", closefd=False) as file:
        file.write(text.encode())
