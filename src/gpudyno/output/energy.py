"""A job's energy, as tables and charts show it."""

from msgspec.structs import replace

from gpudyno.results.kinds import ENERGY, Kind
from gpudyno.results.model import Result, Run
from gpudyno.results.text import abridged

JOULES_PER_WH = 3600


def is_total(result: Result) -> bool:
    """Whether it is a total of energy, and not a comparison of two."""
    return result.kind is Kind.TOTAL_ENERGY and not result.verdict


def in_watt_hours(result: Result) -> Result:
    """A copy to show, whose `energy` is in the unit of a job's bill, beside its `joules`."""
    if result.kind not in ENERGY or not (joules := result.metrics.get("energy")):
        return result
    both = {"energy": joules.scaled(1 / JOULES_PER_WH, "Wh"), "joules": joules}
    return replace(result, metrics=result.metrics | both)


def job_names(run: Run) -> list[str]:
    """`job 12` or `jobs 12, 13`, as a list that is empty if the totals name no job."""
    totals = [result for result in run.results if is_total(result) and "job" in result.params]
    jobs = list(dict.fromkeys(total.param_text("job") for total in totals))
    return [f"{'job' if len(jobs) == 1 else 'jobs'} {abridged(jobs, ', ')}"] if jobs else []
