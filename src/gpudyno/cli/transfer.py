"""gpudyno transfer"""

from dataclasses import replace
from functools import partial

from typer import Exit

from gpudyno.cli.sweeps import SweepFlags, run_sweep, with_sweep_flags


@with_sweep_flags()
def transfer(*, flags: SweepFlags) -> None:
    """Measure host, device and peer bandwidth and latency, on every GPU."""
    from gpudyno.devices.select import await_driver, device_labels
    from gpudyno.suites.transfer import plan
    from gpudyno.suites.transfer.sites import usable_gpus

    await_driver(flags.devices, flags.hang_timeout)
    pool = device_labels(flags.devices) if flags.devices else usable_gpus()[0] or ["cpu"]
    outcome = run_sweep(
        [plan.MODULE],
        replace(flags, devices=",".join(pool)),
        vet=partial(plan.vet, pool=pool),
        conclude=partial(plan.conclude, pool=pool),
    )
    raise Exit(outcome.status)
