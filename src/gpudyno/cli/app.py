"""The list of commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gpudyno.cli import bind, energy
from gpudyno.cli.affinity import affinity
from gpudyno.cli.check import check
from gpudyno.cli.compare import compare
from gpudyno.cli.hash import hash
from gpudyno.cli.mpi import mpi
from gpudyno.cli.nccl import nccl
from gpudyno.cli.run import run
from gpudyno.cli.show import show
from gpudyno.cli.topo import topo
from gpudyno.cli.transfer import transfer
from gpudyno.cli.typer_parser import PlainHelp, with_flags
from gpudyno.errors import UsageError
from gpudyno.version import VERSION

# Click's UsageError, which Typer does not export.
_BadUsage: Any = typer.BadParameter.__base__

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in check, run, topo, transfer, affinity, hash, mpi, nccl, show, compare:
    # Without short_help, the list of commands cuts the text short.
    app.command(cls=PlainHelp, short_help=command.__doc__)(command)


def _listed_only(**_: object) -> None:
    raise UsageError("the command's name must come first")


# These parse their own flags, and are here for the help and the shell's completion.
for name, module in ("energy", energy), ("bind", bind):
    app.command(name, short_help=module.SUMMARY)(with_flags(*module.FLAGS)(_listed_only))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpudyno {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """gpudyno measures the time, energy, placement and health of GPU systems."""


def main(arguments: list[str]) -> int:
    """Run a command, and give its exit status."""
    if arguments[:1] in (["check"], ["mpi"]):
        Path.cwd()  # raises if it was deleted, where mpiexec would fail as on a faulty node
    try:
        return app(arguments or ["--help"], prog_name="gpudyno", standalone_mode=False) or 0
    except _BadUsage as error:
        program = error.ctx.command_path if error.ctx else "gpudyno"
        raise UsageError(f"{error.format_message().rstrip('.')}: see {program} --help") from None
