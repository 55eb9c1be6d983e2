"""gpudyno energy, also installed as gpu-energy"""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpudyno.cli.flags import PLAIN_OUTPUTS, with_flags
from gpudyno.errors import UsageError


@with_flags(outputs=PLAIN_OUTPUTS)
def energy(
    words: Annotated[
        list[str] | None, Argument(help="The state FILE of --save or --diff, or -- and a command.")
    ] = None,
    *,
    save: Annotated[bool, Option("-s", "--save", help="Save the counters.")] = False,
    diff: Annotated[bool, Option("-p", "--diff", help="Print the change since the save.")] = False,
    whole_node: Annotated[bool, Option("--all", help="Count other jobs' GPUs too.")] = False,
    carbon_intensity: Annotated[
        float | None, Option(metavar="G_PER_KWH", help="Add the CO2 that this gives.")
    ] = None,
    shared_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where ranks meet. [the submit folder, else the current one]"),
    ] = None,
    wait: Annotated[float, Option(metavar="SECONDS", help="How long to wait for a rank.")] = 30,
    outputs: dict[str, str],
) -> None:
    """The energy of a job: between --save and --diff, or of a command.

    Without either it prints what the counters hold.
    """
    from gpudyno.cli.energy_call import EnergyCall

    words = words or []
    if (save and diff) or ((save or diff) and (len(words) > 1 or "--" in sys.argv)):
        raise UsageError("give one of --save [FILE], --diff [FILE] and -- CMD")
    if words and not (save or diff) and sys.argv[-len(words) - 1 :] != ["--", *words]:
        raise UsageError("put -- between the options and the command")
    if words[:1] == [""] or (not words and "--" in sys.argv):
        raise UsageError("the FILE or the command is empty")
    if save and outputs:
        raise UsageError("--save gives no results to write: give outputs to --diff")
    if not 2 <= wait < 1e6:
        raise UsageError("--wait must be 2 seconds or more")
    file = Path(words[0]) if words and (save or diff) else None
    call = EnergyCall(
        outputs,
        file,
        whole_node=whole_node,
        carbon_intensity=carbon_intensity,
        shared=shared_dir,
        wait=wait,
    )
    if save or diff:
        raise typer.Exit(call.save() if save else call.diff())
    raise typer.Exit(call.wrap(words) if words else call.counters())
