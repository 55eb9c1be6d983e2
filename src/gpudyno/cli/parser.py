"""The flags of the commands that do without Typer."""

from argparse import ArgumentParser
from typing import NoReturn

from gpudyno.errors import UsageError


class Parser(ArgumentParser):
    def __init__(self, name: str, usage: str, description: str) -> None:
        super().__init__(f"gpudyno {name}", f"%(prog)s {usage}", description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}: see {self.prog} --help")
