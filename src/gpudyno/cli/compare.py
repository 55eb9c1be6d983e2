"""gpudyno compare"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gpudyno.cli.flags import PLAIN_OUTPUTS, with_flags


@with_flags(outputs=PLAIN_OUTPUTS)
def compare(
    old: Annotated[Path, Argument(help="The result file from before, of gpudyno or nvbench.")],
    new: Annotated[Path, Argument(help="The one from after.")],
    *,
    threshold: Annotated[
        float, Option(help="A change within this is no change.", metavar="PERCENT")
    ] = 2,
    spread: Annotated[
        float | None,
        Option(
            help="How much single runs of the same CPU code, MPI or job may differ. "
            "[60; MPI 100, or 400 under 5 us]",
            metavar="PERCENT",
        ),
    ] = None,
    outputs: dict[str, str],
) -> None:
    """Say what is faster, slower, the same or unsure. Exit 1 on a regression."""
    from gpudyno.comparison import compare as comparing
    from gpudyno.runner.sink import Outputs

    destinations = Outputs(outputs, [old, new])
    run = comparing.compare_runs(
        old, new, threshold=threshold / 100, spread=spread and spread / 100
    )
    is_written = destinations.write(run)
    if any(map(comparing.is_regression, run.results)):
        raise Exit(1)
    if not is_written:  # which a gate must not take for a regression
        raise Exit(2)
