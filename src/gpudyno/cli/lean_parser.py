"""Parsing flags from the table with argparse, for the commands that start in every rank."""

from argparse import ArgumentParser, Namespace
from typing import NoReturn

from gpudyno.cli.flags import Flag, values_of
from gpudyno.errors import UsageError


class Parser(ArgumentParser):
    """A command adds its own positional arguments, and then calls `parse`."""

    def __init__(self, name: str, usage: str, description: str, flags: list[Flag]) -> None:
        super().__init__(f"gpudyno {name}", f"%(prog)s {usage}", description, allow_abbrev=False)
        self._flags = flags
        for flag in flags:
            names, key, text = flag.names.split(), flag.key, flag.full_help
            if flag.kind is bool:
                self.add_argument(*names, dest=key, help=text, action="store_true")
            else:
                self.add_argument(*names, dest=key, help=text, type=flag.kind, metavar=flag.metavar)

    def parse(self, arguments: list[str]) -> Namespace:
        parsed = vars(self.parse_args(arguments))
        return Namespace(**parsed | values_of(self._flags, parsed))

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}: see {self.prog} --help")
