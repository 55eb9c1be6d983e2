"""The command line. Each command imports its machinery when it runs, to keep `--help` quick."""

import sys
from importlib import import_module

from gpudyno.errors import UsageError
from gpudyno.results.text import printable

# These start in every rank of a job, so they do without Typer's 0.2 s and 20 MB.
_LEAN_COMMANDS = ("energy", "bind")


def main() -> None:
    """Run a command. Bad usage or input ends with one message and status 2."""
    name, *arguments = sys.argv[1:] or [""]
    try:
        if name in _LEAN_COMMANDS:
            sys.exit(import_module(f"gpudyno.cli.{name}").main(arguments))
        import_module("gpudyno.cli.app").app(prog_name="gpudyno")
    except UsageError as error:
        print(f"gpudyno: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def gpu_energy() -> None:
    """`gpudyno energy`, under the name that batch scripts know."""
    sys.argv.insert(1, "energy")
    main()
