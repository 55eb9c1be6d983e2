"""The command line. Each command imports its machinery when it runs, to keep `--help` quick."""

import sys
from typing import Annotated

import typer

from gpudyno.cli.affinity import affinity
from gpudyno.cli.bind import bind
from gpudyno.cli.energy import energy
from gpudyno.cli.hash import hash
from gpudyno.cli.mpi import mpi
from gpudyno.cli.run import run
from gpudyno.cli.show import show
from gpudyno.cli.topo import topo
from gpudyno.cli.transfer import transfer
from gpudyno.errors import UsageError
from gpudyno.results.text import printable
from gpudyno.version import VERSION

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in run, energy, topo, transfer, affinity, bind, hash, mpi, show:
    # What follows the name of bind's command is that command's own.
    app.command(context_settings={"allow_interspersed_args": command is not bind})(command)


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


def main() -> None:
    """Run a command. Bad usage or input ends with one message and status 2."""
    try:
        app(prog_name="gpudyno")
    except UsageError as error:
        print(f"gpudyno: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)


def gpu_energy() -> None:
    """`gpudyno energy`, under the name that batch scripts know."""
    sys.argv.insert(1, "energy")
    main()
