"""Which cases the user left out of a run. Any other that it lacks has been lost."""

from collections.abc import Callable

from gpudyno.results.model import Result, Run


def left_out_of(run: Run, old: Run, *, by_host: bool) -> Callable[[Result], bool]:
    """A function that says whether the user's choices explain why the run lacks a case."""
    subset = run.subset
    may_lack_any = subset.cases and not subset.is_selected_like(old.subset)
    benchmarks = {result.benchmark for result in run}
    hosts = {result.where.host for result in run} | {host.name for host in run.hosts}
    devices = {result.where.device for result in run}
    values = {(r.benchmark, axis, r.params.get(axis)) for r in run for axis in subset.axes}

    def is_by_axis(case: Result) -> bool:
        return any(
            (case.benchmark, axis, case.params[axis]) not in values
            for axis in subset.axes
            if axis in case.params
        )

    def is_by_place(case: Result) -> bool:
        """The user chooses a job's nodes and its number of ranks, but a GPU can go missing."""
        host, device = case.where.host, case.where.device
        if by_host and host not in hosts:
            return True
        return device not in devices and (subset.devices or device.startswith("ranks:"))

    def is_left_out(case: Result) -> bool:
        if may_lack_any or case.benchmark in run.left_out:
            return True
        if subset.benchmarks and case.benchmark not in benchmarks:
            return True
        return (case.benchmark in benchmarks and is_by_axis(case)) or is_by_place(case)

    return is_left_out
