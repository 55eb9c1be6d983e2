"""The list of commands."""

from typing import Annotated

import typer

from gpudyno.cli import bind, energy
from gpudyno.cli.affinity import affinity
from gpudyno.cli.check import check
from gpudyno.cli.compare import compare
from gpudyno.cli.flags import Flag, with_flags
from gpudyno.cli.hash import hash
from gpudyno.cli.mpi import mpi
from gpudyno.cli.run import run
from gpudyno.cli.show import show
from gpudyno.cli.topo import topo
from gpudyno.cli.transfer import transfer
from gpudyno.errors import UsageError
from gpudyno.version import VERSION

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in check, run, topo, transfer, affinity, hash, mpi, show, compare:
    app.command()(command)


def _listed_only(flags: object) -> None:
    raise UsageError("the command's name must come first")


# These parse their own flags, and are here for the help and the shell's completion.
for name, module in ("energy", energy), ("bind", bind):
    flags = [
        Flag(option.dest, " ".join(option.option_strings), str if option.nargs != 0 else bool, text)
        for option in module.new_parser().options
        if (text := option.help)
    ]
    app.command(name, help=module.SUMMARY)(with_flags(flags=flags)(_listed_only))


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
    """A dynamometer for GPU systems."""
