"""Where a command's results go: checked before measuring, written after."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gpudyno.errors import UsageError
from gpudyno.files import require_writable, write_atomically
from gpudyno.output.csv import to_csv
from gpudyno.output.markdown import to_markdown
from gpudyno.output.terminal import to_text
from gpudyno.results.model import Run
from gpudyno.results.nvbench.write import to_nvbench
from gpudyno.results.text import printable

_WRITERS: dict[str, Callable[[Run], str]] = {
    "json": Run.to_json,
    "csv": to_csv,
    "md": to_markdown,
    "nvbench_json": to_nvbench,
    "table": to_text,
}
_STANDARD_OUTPUT = {"-", "stdout", "/dev/stdout"}
_STREAMS = {*_STANDARD_OUTPUT, "stderr"}


class Outputs:
    """The table goes to standard output, unless another format does."""

    def __init__(self, targets: Mapping[str, str], inputs: Sequence[Path]) -> None:
        on_stdout = sum(target in _STANDARD_OUTPUT for target in targets.values())
        if on_stdout > 1:
            raise UsageError("only one output can go to standard output")
        if targets.get("jsonbin") in _STREAMS:
            raise UsageError("--jsonbin needs a path, since it writes folders beside it")
        taken = {path.resolve(): "an input" for path in inputs}
        for path in (Path(target) for target in targets.values() if target not in _STREAMS):
            require_writable(path)
            # Forgetting the path, as in `run --json a.py b.py`, must not cost a source file.
            use = "Python source" if path.suffix == ".py" else taken.get(path.resolve())
            if use and not path.is_char_device():
                raise UsageError(f"cannot write {path}: it is {use}")
            taken[path.resolve()] = "given for two outputs"
        self._targets = dict(targets) if on_stdout else {**targets, "table": "-"}

    def write(self, run: Run) -> bool:
        """Write every output that can be written. False if one could not."""
        written = True
        # Files come first: a closed or full pipe must not cost them.
        for kind, target in sorted(self._targets.items(), key=lambda item: item[1] in _STREAMS):
            try:
                _write(kind, target, run)
            except BrokenPipeError:
                raise
            except OSError as error:
                print(
                    printable(f"gpudyno: cannot write {target}: {error.strerror}"), file=sys.stderr
                )
                written = False
        return written


def _write(kind: str, target: str, run: Run) -> None:
    text = (
        to_nvbench(run, samples_beside=Path(target)) if kind == "jsonbin" else _WRITERS[kind](run)
    )
    if target in _STREAMS:
        stream = sys.stderr if target == "stderr" else sys.stdout
        stream.buffer.write(text.encode())
        stream.flush()
    else:
        write_atomically(Path(target), text.encode())
