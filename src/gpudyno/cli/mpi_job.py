"""What `gpudyno mpi` was asked for, in the form that each rank gets."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from gpudyno.errors import UsageError
from gpudyno.orphans import ending_descendants
from gpudyno.results.text import printable
from gpudyno.runner.process import Child, ChildError, Parent
from gpudyno.runner.sink import kept_current
from gpudyno.suites.mpi.options import Options

if TYPE_CHECKING:
    from gpudyno.suites.mpi.catalog import Choice


class Job(Struct, kw_only=True):
    """`folder` is set where we started the ranks ourselves. They leave their run there."""

    targets: list[str]
    only: list[str]
    options: Options
    ranks: int | None
    outputs: dict[str, str]
    hang_timeout: float
    quiet: bool
    command: list[str]
    folder: str | None = None

    @property
    def inputs(self) -> list[Path]:
        return [Path(target) for target in self.targets if target.endswith(".py")]

    @property
    def files(self) -> dict[str, str]:
        return kept_current(self.outputs)

    @property
    def streams(self) -> dict[str, str]:
        files = self.files
        return {kind: target for kind, target in self.outputs.items() if kind not in files}

    def choices(self) -> "list[Choice]":
        """It loads the MPI library and the users' files."""
        from gpudyno.suites.mpi.catalog import choose

        return choose(self.targets, self.options, only=self.only)

    @ending_descendants()
    def listing(self) -> str:
        """The chosen benchmarks. A child imports the users' files, since they may hang or crash."""
        child = Child(self._tell_listing, self.hang_timeout)
        try:
            for message in child.messages():
                match message:
                    case str():
                        return message
            raise ChildError("exited early")
        except ChildError as error:
            raise UsageError(f"cannot import {', '.join(self.targets)}: {error}") from None
        finally:
            child.kill()

    def _tell_listing(self, parent: Parent) -> None:
        parent.tell(self._table())

    def _table(self) -> str:
        from gpudyno.suites.mpi.benchmark import has_param
        from gpudyno.suites.mpi.catalog import SUITES

        suite_of = {kind: name for name, suite in SUITES.items() for kind in suite}
        rows = [
            (
                kind.name,
                suite_of.get(kind, ""),
                kind.param_label if has_param(kind) else "",
                kind.timing.value,
                (kind.__doc__ or "").strip().partition("\n")[0],
            )
            for kind, _ in self.choices()
        ]
        rows.insert(0, ("Name", "Suite", "Parameter", "Time", "One iteration"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "".join(f"{printable(line)}\n" for line in lines)
