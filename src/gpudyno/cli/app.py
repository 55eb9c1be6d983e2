"""The list of commands."""

from typing import Annotated

import typer

from gpudyno.cli import bind, energy
from gpudyno.cli.affinity import affinity
from gpudyno.cli.compare import compare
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
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in run, topo, transfer, affinity, hash, mpi, show, compare:
    app.command()(command)


@app.command("energy", help=energy.SUMMARY)
@app.command("bind", help=bind.SUMMARY)
def _listed_only() -> None:
    raise UsageError("the command's name must come first")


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
