"""gpudyno transfer"""

from dataclasses import replace
from functools import partial

from gpudyno.cli.sweeps import with_sweep_flags
from gpudyno.runner.request import Request


@with_sweep_flags()
def transfer(*, request: Request) -> int:
    """Measure host, device and peer bandwidth and latency, on every GPU."""
    from gpudyno.devices.select import await_driver, device_labels
    from gpudyno.runner.each_node import for_this_node
    from gpudyno.runner.sweep import run_sweep
    from gpudyno.suites.transfer import plan
    from gpudyno.suites.transfer.sites import usable_gpus

    await_driver(request.devices, request.hang_timeout)
    pool = device_labels(request.devices) if request.devices else usable_gpus()[0] or ["cpu"]
    request = replace(for_this_node(request), devices=",".join(pool))
    vet, conclude = partial(plan.vet, pool=pool), partial(plan.conclude, pool=pool)
    return run_sweep([plan.MODULE], request, vet=vet, conclude=conclude).status
