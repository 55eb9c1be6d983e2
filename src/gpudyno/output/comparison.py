"""The tables of `gpudyno compare`."""

from collections.abc import Iterator

from gpudyno.output.table import Table, tidy_table
from gpudyno.results.model import Result, Run


def comparison_tables(run: Run, results: list[Result]) -> Iterator[Table]:
    rows = [[result.verdict or "", result.title()] for result in results]
    yield tidy_table("Verdicts", ["Verdict", "Case"], rows, [], prose=["Verdict", "Case"])
