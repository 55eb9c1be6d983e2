"""The tables of `gpudyno compare`: short enough for a pull request, with the worst first."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from gpudyno.output.table import Table, tidy_table
from gpudyno.results.model import Finding, Metric, Result, Run
from gpudyno.results.text import clipped, quantity

_STILL_FAILED = "still failed"
# The verdicts in order, and the characters of Markdown that the rows of each may take.
# With the run's notes that stays under 50,000, and GitHub takes 65,536.
_ROOM = {
    "failed": 5000,
    "slower": 12000,
    "missing": 2000,
    "unsure": 4000,
    "faster": 4000,
    "fixed": 1500,
    _STILL_FAILED: 1500,
    "new": 2000,
    "same": 4000,
}
_HEADER = ["Verdict", "Case", "Metric", "Old", "New", "Ratio", "Interval", "Notes"]
_LONGEST_NAME, _LONGEST_REMARK, _MOST_REMARKS = 200, 240, 4


def comparison_tables(run: Run, results: list[Result]) -> Iterator[Table]:
    """One table, whose title is the summary."""
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        groups[_label(result)].append(result)
    by_host = len({result.where.host for result in results}) > 1
    rows, left_out, numbers = [], Counter[str](), dict[str, int]()
    for label, room in _ROOM.items():
        for result in sorted(groups[label], key=_size_of_change, reverse=True):
            if room > 0:
                row, remarks = [label, *_cells(result, by_host)], _remarks(result)
                room -= _length([*row, "[99]" * len(remarks), *remarks.keys() - numbers.keys()])
            if room <= 0:
                left_out[label] += 1
                continue
            marks = (numbers.setdefault(remark, len(numbers) + 1) for remark in remarks)
            rows.append([*row, "".join(f"[{mark}]" for mark in marks)])
    footnotes = [f"[{number}] {remark}" for remark, number in numbers.items()]
    if left_out:
        footnotes.append(
            f"Left out, with the smallest changes: {_tally(left_out)}. "
            "The outputs --csv and --json have them all."
        )
    title = _summary(Counter({label: len(groups[label]) for label in _ROOM}), results[0])
    yield tidy_table(title, _HEADER, rows, footnotes, prose=["Verdict", "Case", "Metric", "Notes"])


def _label(result: Result) -> str:
    return _STILL_FAILED if result.settings.get("failed_before") else str(result.verdict)


def _summary(counts: Counter[str], first: Result) -> str:
    outcome = "Regression" if counts["failed"] or counts["slower"] else "No regression found"
    threshold = first.settings.get("threshold")
    basis = f" (threshold {100 * threshold:g}%)" if isinstance(threshold, float) else ""
    return f"{outcome}: {_tally(counts)}{basis}"


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def _size_of_change(result: Result) -> float:
    ratio = result.metrics.get("ratio")
    return abs(math.log(ratio.value)) if ratio and ratio.value > 0 else math.inf


def _cells(result: Result, by_host: bool) -> list[str]:
    old, new, ratio = map(result.metrics.get, ("old", "new", "ratio"))
    return [
        clipped(result.title() + f" of {result.where.host}" * by_host, _LONGEST_NAME),
        clipped((result.finding or Finding()).metric or "", _LONGEST_NAME),
        *(clipped(_value(metric), _LONGEST_NAME) if metric else "" for metric in (old, new, ratio)),
        _interval(ratio) if ratio else "",
    ]


def _value(metric: Metric) -> str:
    return quantity(metric.value, metric.unit)


def _interval(ratio: Metric) -> str:
    if ratio.high is None:
        return f"over {quantity(ratio.low, 'x')}" if ratio.low else "unbounded"
    high = quantity(ratio.high, "x")
    return f"{quantity(ratio.low, 'x')} to {high}" if ratio.low else f"under {high}"


def _remarks(result: Result) -> dict[str, None]:
    found = [result.reason, (result.finding or Finding()).advice, *result.notes]
    return dict.fromkeys([clipped(text, _LONGEST_REMARK) for text in found if text][:_MOST_REMARKS])


def _length(texts: list[str]) -> int:
    """At most, in Markdown, which may escape any sign."""
    return sum(8 + len(text) + sum(not (c.isalnum() or c in " .") for c in text) for text in texts)
