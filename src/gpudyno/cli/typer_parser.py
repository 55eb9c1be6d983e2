"""Giving flags from the table to the commands that Typer parses."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_origin

import typer
from typer.core import TyperArgument, TyperCommand

from gpudyno.cli.flags import HELP_AXES, Flag, values_of

Command = Callable[..., int | None]


class PlainHelp(TyperCommand):
    """A command whose help names each argument by its metavar, without its Python type."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = (one for one in self.get_params(ctx) if not isinstance(one, TyperArgument))
        records = [record for one in options if (record := one.get_help_record(ctx))]
        for heading, rows in ("Arguments", self._arguments()), ("Options", records):
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        arguments = (one for one in self.params if isinstance(one, TyperArgument))
        return [(str(one.metavar), str(one.help)) for one in arguments]


def with_flags(*flags: Flag, **groups: list[Flag]) -> Callable[[Command], Command]:
    """Add flags to a command, beside its own `Annotated` arguments. It returns its exit status.

    It gets each single flag by its key, and each group as a dict of the flags that were given.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command).parameters.values()
        own = [one for one in signature if get_origin(one.annotation) is Annotated]

        @functools.wraps(command)
        def wrapper(**parsed: Any) -> int | None:
            values = {one.name: parsed[one.name] for one in own}
            values |= {f.key: False if f.kind is bool else None for f in flags if f != HELP_AXES}
            values |= values_of(flags, parsed)
            return command(**values, **{name: values_of(groups[name], parsed) for name in groups})

        grouped = (flag for group in groups.values() for flag in group)
        parameters = [*own, *map(_parameter, [*flags, *grouped])]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _parameter(flag: Flag) -> inspect.Parameter:
    option = typer.Option(
        None,
        *flag.names.split(),
        help=flag.full_help,
        metavar=flag.metavar,
        hidden=not flag.help,
        callback=_print_axis_help if flag == HELP_AXES else None,
    )
    return inspect.Parameter(
        flag.key, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=flag.kind | None
    )


def _print_axis_help(asked: bool) -> None:
    if asked:
        from gpudyno.engine.axis_syntax import HELP

        print(HELP)
        raise typer.Exit
