"""Giving flags from the table to the commands that Typer parses."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_origin

import typer

from gpudyno.cli.flags import HELP_AXES, Flag, values_of

Command = Callable[..., int | None]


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
