"""The flags of the commands that do without Typer."""

from argparse import Action, ArgumentParser
from typing import NoReturn

from gpudyno.errors import UsageError


class Parser(ArgumentParser):
    def __init__(self, name: str, usage: str, description: str) -> None:
        super().__init__(f"gpudyno {name}", f"%(prog)s {usage}", description, allow_abbrev=False)

    @property
    def options(self) -> list[Action]:
        return [one for one in self._actions if one.option_strings and one.dest != "help"]

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}: see {self.prog} --help")
